"""Reduces the pool's score files to the tiles that the driver loads as candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alround.arrays import Array, find_sorted
from alround.compute.runner import LoadedTile, Runner
from alround.compute.tile_set import TileSet
from alround.core.log import Histogram
from alround.filesystem.location import Location
from alround.iteration import batched
from alround.selection.greedi import (
    MAX_COVERED_SIGNATURES,
    GreedyNode,
    Signatures,
    compute_signature,
)
from alround.selection.pool import rank_within_groups
from alround.selection.pool_scores import PoolScores, build_shortlist, rank_by_uncertainty
from alround.selection.strategies import compute_shortlist_size
from alround.selection.tile_summary import summarise_tile
from alround.stages.score import ScoreFile, ScoreResult
from alround.store.work_files import read_columns, write_columns

HISTOGRAM_BINS = 24
FILES_PER_TASK = 64


class _Scores(NamedTuple):
    numbers: Array  # increasing
    uncertainty: Array
    classes: Array  # each tile's most uncertain one

    def take(self, indices: Array) -> "_Scores":
        return _Scores(*(column[indices] for column in self))

    def keep_top(self, count_per_class: int, kept_numbers: Array) -> "_Scores":
        """Return each class's most uncertain tiles, and those of the increasing `kept_numbers`."""
        order = np.argsort(-self.uncertainty, kind="stable")
        kept_mask, _ = find_sorted(kept_numbers, self.numbers)
        kept_mask[order[rank_within_groups(self.classes[order]) < count_per_class]] = True
        return self.take(kept_mask)


def select_winners(
    scored: ScoreResult,
    covered_indices: Array,
    batch_size: int,
    seed: int,
    work_directory: Location,
    runner: Runner,
) -> Array:
    """Return the numbers of the tiles that win distributed greedy coverage of the entire pool."""
    if scored.mean_signature is None:
        return np.arange(0)
    payloads = dict.fromkeys(covered_indices[:MAX_COVERED_SIGNATURES].tolist())
    signatures = dict(runner.map_tiles("covered", _compute_signatures, scored.tiles, payloads))
    covered = np.array([signatures[index] for index in sorted(signatures)], np.float16)
    covered = covered.reshape(len(signatures), len(scored.mean_signature))
    node = GreedyNode.create(batch_size, scored.mean_signature, covered, seed)
    task, files = _GreedyTask(node, work_directory / "winners"), scored.files
    while True:
        groups = node.group_inputs(files, [file.tile_count for file in files])
        tile_counts = [sum(file.tile_count for file in group) for group in groups]
        files = list(runner.map_inputs("greedy", task, groups, tile_counts))
        if len(files) == 1:
            return read_columns(files[0].location, ["number"])["number"]


def load_shortlist(
    scored: ScoreResult, tiles: TileSet, batch_size: int, expansion: float, runner: Runner
) -> tuple[TileSet, PoolScores | None, Histogram | None]:
    """Return `tiles` with the most uncertain ones loaded, their scores and the histogram of all."""
    if scored.predictor is None:
        return tiles, None, None
    loaded_numbers = tiles.table.numbers
    shortlist_size = compute_shortlist_size(batch_size, expansion)
    task = _ShortlistTask(shortlist_size, loaded_numbers, scored.max_uncertainty or 1)
    groups = list(batched(scored.files, FILES_PER_TASK))
    tile_counts = [sum(file.tile_count for file in group) for group in groups]
    runner = runner.select_for_metadata(tiles)
    top, bin_counts = _Scores(*np.zeros((3, 0), int)), np.zeros(HISTOGRAM_BINS, int)
    for group_top, group_bin_counts in runner.map_inputs("shortlist", task, groups, tile_counts):
        top = _concatenate([top, group_top]).keep_top(shortlist_size, loaded_numbers)
        bin_counts += group_bin_counts
    # The loaded tiles that `keep_top` added rank below every tile of the shortlist.
    rows = np.arange(len(top.numbers))
    shortlist = build_shortlist(rows, top.uncertainty, top.classes, shortlist_size)
    most_uncertain = rank_by_uncertainty(rows, top.uncertainty)[:batch_size]
    tiles = tiles.load_tiles(top.numbers[np.append(shortlist, most_uncertain)])
    scored_mask, rows = find_sorted(top.numbers, tiles.table.numbers)
    uncertainty, classes = np.zeros(len(tiles.table)), np.zeros(len(tiles.table), int)
    uncertainty[scored_mask], classes[scored_mask] = top.uncertainty[rows], top.classes[rows]
    histogram = Histogram(counts=bin_counts.tolist(), top=task.max_uncertainty)
    return tiles, PoolScores(uncertainty, classes, scored.class_weights), histogram


@dataclass(frozen=True)
class _GreedyTask:
    node: GreedyNode
    directory: Location

    def __call__(self, files: Sequence[ScoreFile]) -> ScoreFile:
        parts = [read_columns(file.location, list(Signatures._fields)) for file in files]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        winners = self.node.select_winners(Signatures(**columns))
        return ScoreFile(write_columns(self.directory, winners._asdict()), len(winners.number))


@dataclass(frozen=True)
class _ShortlistTask:
    shortlist_size: int
    loaded_numbers: Array
    max_uncertainty: float

    def __call__(self, files: Sequence[ScoreFile]) -> tuple[_Scores, Array]:
        scores = _concatenate(list(map(_read_scores, files)))
        bin_counts, _ = np.histogram(scores.uncertainty, HISTOGRAM_BINS, (0, self.max_uncertainty))
        return scores.keep_top(self.shortlist_size, self.loaded_numbers), bin_counts


def _read_scores(file: ScoreFile) -> _Scores:
    columns = read_columns(file.location, ["number", "uncertainty", "class_totals"])
    classes = columns["class_totals"][:, :-1].argmax(axis=1)
    return _Scores(columns["number"], columns["uncertainty"], classes)


def _concatenate(parts: Sequence[_Scores]) -> _Scores:
    return _Scores(*map(np.concatenate, zip(*parts, strict=True)))


def _compute_signatures(batch: Sequence[LoadedTile[None]]) -> list[Array]:
    return [compute_signature(summarise_tile(item.proposals))[0] for item in batch]
