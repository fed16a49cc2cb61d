"""Finds the archive's objects that most resemble each class, for `alround search`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.compute.runner import Runner
from alround.compute.tile_set import TileSet
from alround.core.matches import Match
from alround.core.scenes import Tile
from alround.detectors.interface import TrainingData
from alround.geometry.georeferencing import project_to_lonlat
from alround.selection.matcher import Matcher, compute_confidences, select_distinct_boxes
from alround.selection.tile_state import StateRules
from alround.stages.search.top_matches import (
    NO_GROUP,
    Matches,
    MatchQuery,
    collect_known_boxes,
    find_top_matches,
)

# Overlapping tiles repeat an object, so the pass returns this many times the requested matches.
DUPLICATE_FACTOR = 2
# A tile's distinct objects are taken from this many times as many of its best proposals.
CANDIDATES_PER_MATCH = 6


class SearchLimits(NamedTuple):
    top_count: int  # for each class
    matches_per_tile: int


class _Candidate(NamedTuple):
    score: float
    tile_index: int
    tile: Tile
    xyxy: Array  # in scene pixels


def find_objects(
    matcher: Matcher,
    tiles: TileSet,
    rules: StateRules,
    data: TrainingData,
    limits: SearchLimits,
    runner: Runner,
) -> list[tuple[Match, Tile]]:
    """Return the best matches on tiles that are not labelled, by class and then by rank."""
    query = MatchQuery(
        matcher,
        _UnlabelledGroup(rules.labelled_numbers),
        [DUPLICATE_FACTOR * limits.top_count],
        collect_known_boxes(data.examples),
        CANDIDATES_PER_MATCH * limits.matches_per_tile,
    )
    top = find_top_matches(query, tiles, None, runner)
    tiles = tiles.load_tiles(top.number)
    reserved_mask = rules.compute_state(tiles.table, tiles.usable_mask).reserved_mask
    results = []
    for column, class_index in enumerate(matcher.classes.tolist()):
        matches = top.take(top.column == column)
        candidates = sorted(
            _iter_candidates(matches, tiles, limits.matches_per_tile), key=lambda each: -each.score
        )[: DUPLICATE_FACTOR * limits.top_count]
        rows = sorted(_iter_distinct_rows(candidates))[: limits.top_count]
        for rank, (score, tile_index, tile, xyxy) in enumerate((candidates[i] for i in rows), 1):
            match = Match(
                data.classes[class_index],
                rank,
                round(float(compute_confidences(np.array(score))), 6),
                tile.scene.name,
                tile.id,
                tuple(xyxy.round(2).tolist()),
                bool(reserved_mask[tile_index]),
                project_to_lonlat(tile.scene.header, [shapely.box(*xyxy)])[0],
            )
            results.append((match, tile))
    return results


def _iter_candidates(matches: Matches, tiles: TileSet, max_count: int) -> Iterator[_Candidate]:
    """Yield up to `max_count` distinct objects of each row's tile."""
    tile_indices = tiles.table.find_numbers(matches.number).tolist()
    for index, scores, coordinates in zip(tile_indices, matches.scores, matches.xyxy, strict=True):
        tile = tiles.get_tile(index)
        xyxy = tile.view.to_scene(coordinates.reshape(-1, 4).astype(float))
        for offset in select_distinct_boxes(xyxy, scores, np.isfinite(scores).sum())[:max_count]:
            yield _Candidate(float(scores[offset]), index, tile, xyxy[offset])


def _iter_distinct_rows(candidates: Sequence[_Candidate]) -> Iterator[int]:
    scene_xyxy = np.array([candidate.xyxy for candidate in candidates])
    scores = np.array([candidate.score for candidate in candidates])
    rows_by_scene = defaultdict(list)
    for row, candidate in enumerate(candidates):
        rows_by_scene[candidate.tile.scene.name].append(row)
    for rows in rows_by_scene.values():
        offsets = select_distinct_boxes(scene_xyxy[rows], scores[rows], len(rows))
        yield from (rows[offset] for offset in offsets.tolist())


@dataclass(frozen=True)
class _UnlabelledGroup:
    labelled_numbers: Array

    def __call__(self, tiles: TileSet) -> Array:
        unlabelled_mask = ~np.isin(tiles.table.numbers, self.labelled_numbers)
        return np.where(tiles.usable_mask & unlabelled_mask, 0, NO_GROUP)
