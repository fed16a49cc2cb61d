"""One pass over the cache, in which each partition returns only its best matches."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.compute.partitions import list_partitions
from alround.compute.runner import Runner, iter_quantised
from alround.compute.tile_set import TileSet
from alround.detectors.interface import ExampleTiles
from alround.filesystem.location import Location
from alround.hashing import hash_bytes, hash_values
from alround.selection.matcher import Matcher, compute_overlap_mask
from alround.selection.pool import rank_within_groups
from alround.store.work_files import read_columns, write_columns

NO_GROUP = -1


class Matches(NamedTuple):
    """A row for each tile and class, with its K best proposals. Field names are stored keys."""

    group: Array
    column: Array  # of the matcher's scores
    number: Array  # of the tile
    proposals: Array  # (rows, K) indices in the tile, best first
    scores: Array  # (rows, K), padded with -inf
    xyxy: Array  # (rows, 4 K), in tile pixels

    @classmethod
    def create_empty(cls, proposal_count: int) -> "Matches":
        keys, scores = np.zeros(0, int), np.zeros((0, proposal_count), np.float32)
        return cls(keys, keys, keys, scores.astype(int), scores, scores.repeat(4, axis=1))

    def take(self, index: Array) -> "Matches":
        return Matches(*(values[index] for values in self))

    def merge(self, other: "Matches", top_counts: Sequence[int]) -> "Matches":
        """Return the best `top_counts[group]` rows of each group and column, best first."""
        both = Matches(*map(np.concatenate, zip(self, other, strict=True)))
        order = np.lexsort((both.number, -both.scores[:, 0]))
        ranks = rank_within_groups((both.column * len(top_counts) + both.group)[order])
        return both.take(order[ranks < np.array(top_counts)[both.group[order]]])


class MatchQuery(NamedTuple):
    matcher: Matcher
    # Returns each loaded tile's group, or `NO_GROUP` to skip it. It runs on the workers.
    assign_groups: Callable[[TileSet], Array]
    top_counts: Sequence[int]  # by group: the tiles to return for each class
    known_xyxy: Mapping[str, Array]  # from `collect_known_boxes`. They are not matched again
    proposal_count: int = 1  # K


def collect_known_boxes(examples: Sequence[ExampleTiles]) -> dict[str, Array]:
    """Return the examples' (N, 4) boxes in scene pixels, by their scene's fingerprint."""
    boxes = defaultdict(list)
    for tiles, objects in examples:
        for index, instances in objects.items():
            tile = tiles.get_tile(index)
            boxes[tile.raster.fingerprint].append(tile.view.to_scene(instances.xyxy))
    return {fingerprint: np.vstack(parts) for fingerprint, parts in boxes.items()}


def find_top_matches(
    query: MatchQuery, tiles: TileSet, work_directory: Location | None, runner: Runner
) -> Matches:
    """Return the archive's best matches. A rerun reuses the files in `work_directory`, if given."""
    task = _SearchTask(query, work_directory and work_directory / "matches")
    top = Matches.create_empty(query.proposal_count)
    partitions = list_partitions(tiles.grid.number_count)
    for matches in runner.map_partitions("search", task, tiles, partitions):
        top = top.merge(matches, query.top_counts)
    return top


@dataclass(frozen=True)
class _SearchTask:
    query: MatchQuery
    directory: Location | None

    def __call__(self, tiles: TileSet) -> Matches:
        groups = self.query.assign_groups(tiles)
        if self.directory is None:
            return self._search_tiles(tiles, groups)
        location = self.directory / f"{self._hash_inputs(tiles, groups)}.parquet"
        if location.is_file():
            return Matches(**read_columns(location))
        matches = self._search_tiles(tiles, groups)
        if len(matches.number):
            write_columns(self.directory, matches._asdict(), location.name)
        return matches

    def _hash_inputs(self, tiles: TileSet, groups: Array) -> str:
        """A shard's name is a digest of its content, and so covers the models and the pixels."""
        matcher, _, top_counts, known_xyxy, proposal_count = self.query
        table, shards = tiles.table, tiles.shards
        arrays = [*vars(matcher).values(), *known_xyxy.values(), groups, table.numbers]
        arrays += [table.windows, shards.shard_indices]
        return hash_values(
            [hash_bytes(array.tobytes()) for array in arrays],
            [list(top_counts), list(known_xyxy), proposal_count],
            [tiles.opened_scenes[s.name].profile for s in table.take(groups != NO_GROUP).scenes],
            list(map(bytes.hex, shards.uris.tolist())),
        )

    def _search_tiles(self, tiles: TileSet, groups: Array) -> Matches:
        count = self.query.proposal_count
        top = Matches.create_empty(count)
        for indices, offsets, block in iter_quantised(tiles, np.flatnonzero(groups != NO_GROUP)):
            scores = block.pad_tiles(self.query.matcher.score_proposals(block), -np.inf)[offsets]
            xyxy = block.pad_tiles(block.xyxy, 0)[offsets]
            for position, known_xyxy in self._iter_known_boxes(tiles, indices):
                known_mask = compute_overlap_mask(xyxy[position], known_xyxy).any(axis=1)
                scores[position, known_mask] = -np.inf
            positions, columns = np.nonzero(scores.max(axis=1) > -np.inf)
            best, best_scores = _find_best_proposals(scores[positions, :, columns], count)
            matches = Matches(
                groups[indices[positions]],
                columns,
                tiles.table.numbers[indices[positions]],
                best,
                best_scores,
                xyxy[positions[:, None], best].reshape(-1, 4 * count),
            )
            top = top.merge(matches, self.query.top_counts)
        return top

    def _iter_known_boxes(self, tiles: TileSet, indices: Array) -> Iterator[tuple[int, Array]]:
        """Yield the positions in `indices` of tiles whose scene has examples, with those boxes."""
        for position, index in enumerate(indices.tolist()):
            _, profile = tiles.opened_scenes[tiles.table.get_scene(index).name]
            if (xyxy := self.query.known_xyxy.get(profile.fingerprint)) is not None:
                yield position, tiles.table.get_view(index).from_scene(xyxy)


def _find_best_proposals(scores: Array, count: int) -> tuple[Array, Array]:
    """Return the indices and values of each row's `count` highest scores, padded with -inf."""
    if count == 1:
        return scores.argmax(axis=1, keepdims=True), scores.max(axis=1, keepdims=True)
    indices = np.argsort(-scores, axis=1)[:, :count]
    padding = (0, 0), (0, count - indices.shape[1])
    best_scores = np.take_along_axis(scores, indices, axis=1)
    return np.pad(indices, padding), np.pad(best_scores, padding, constant_values=-np.inf)
