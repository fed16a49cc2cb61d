"""Selects the part of a round's batch that search gives, and its evaluation tiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from alround.arrays import Array, Floats
from alround.compute.runner import LoadedTile, Runner
from alround.compute.tile_set import TileSet
from alround.detectors.interface import TrainingData, list_example_classes
from alround.detectors.matcher import train_matcher
from alround.filesystem.location import Location
from alround.selection.matcher_training import Whitening
from alround.selection.pool import interleave_groups
from alround.selection.sampling import compute_priorities
from alround.selection.search import (
    EXPANSION,
    Ranking,
    count_ranked_evaluation_tiles,
    divide_among_classes,
    plan_search,
    sample_by_rank,
    select_diverse_matches,
)
from alround.selection.tile_state import StateRules
from alround.stages.batch_plan import BatchPlan
from alround.stages.search.top_matches import (
    NO_GROUP,
    Matches,
    MatchQuery,
    collect_known_boxes,
    find_top_matches,
)
from alround_specs.round import Selection, Spec

FREE_GROUP, EVALUABLE_GROUP = 0, 1
# Bounds the time and memory of OCDS for one class.
MAX_CANDIDATES = 10_000


class SearchResult(NamedTuple):
    """Tiles are identified by number, since later stages load others."""

    classes: Sequence[str] = ()
    gain_by_number: Mapping[int, float | None] = MappingProxyType({})  # for training, best first
    weight_by_number: Mapping[int, float] = MappingProxyType({})  # for evaluation

    @property
    def numbers(self) -> Array:
        return np.array([*self.gain_by_number, *self.weight_by_number], int)


def search_pool(
    spec: Spec,
    tiles: TileSet,
    plan: BatchPlan,
    training_tiles: TileSet,
    data: TrainingData,
    work_directory: Location,
    runner: Runner,
) -> SearchResult:
    """Return the tiles likeliest to hold a class that has examples or few labels.

    `tiles` is from `load_sample`, and `data` indexes `training_tiles`.
    """
    if spec.selection.strategy != "auto" or not spec.embeds_archive:
        return SearchResult()
    class_indices, tile_count = plan_search(
        data.compute_presence_mask(),
        list_example_classes(data.examples),
        plan.batch_size,
    )
    fitted = train_matcher(training_tiles, data, class_indices, runner) if tile_count else None
    if fitted is None:
        return SearchResult()
    classes = [data.classes[index] for index in fitted.matcher.classes.tolist()]
    evaluated_mask = np.isin(classes, plan.evaluated_classes)
    evaluation_size = plan.evaluation_size if evaluated_mask.any() else 0
    # Each class has extra candidates, since another class may select its best tiles first.
    candidate_count = tile_count + EXPANSION * divide_among_classes(tile_count, len(classes))[0]
    query = MatchQuery(
        fitted.matcher,
        _GroupAssigner(plan.rules, has_evaluation=evaluation_size > 0),
        [min(candidate_count, MAX_CANDIDATES), count_ranked_evaluation_tiles(evaluation_size)],
        collect_known_boxes(data.examples),
    )
    matches = find_top_matches(query, tiles, work_directory, runner)
    free_matches = matches.take(matches.group == FREE_GROUP)
    gains = _select_training_tiles(free_matches, tiles, fitted.whitening, tile_count, runner)
    if not evaluation_size:
        return SearchResult(classes, gains)
    matches = matches.take((matches.group == EVALUABLE_GROUP) & evaluated_mask[matches.column])
    return SearchResult(
        classes, gains, _sample_evaluation_tiles(matches, tiles, plan, spec.selection)
    )


def _select_training_tiles(
    matches: Matches, tiles: TileSet, whitening: Whitening, tile_count: int, runner: Runner
) -> dict[int, float | None]:
    if not len(matches.number):
        return {}
    tiles = tiles.load_tiles(matches.number)
    tile_indices = tiles.table.find_numbers(matches.number)
    rows_by_tile: dict[int, list[int]] = {}
    for row, index in enumerate(tile_indices.tolist()):
        rows_by_tile.setdefault(index, []).append(row)
    payloads = {index: matches.proposals[rows, 0] for index, rows in rows_by_tile.items()}
    vectors = np.zeros((len(tile_indices), len(whitening.centre)), np.float32)
    for index, rows in runner.map_tiles("candidates", _DirectionTask(whitening), tiles, payloads):
        vectors[rows_by_tile[index]] = rows
    class_masks = [matches.column == column for column in np.unique(matches.column)]
    rankings = [
        Ranking(tile_indices[mask], matches.scores[mask, 0], vectors[mask]) for mask in class_masks
    ]
    task = partial(select_diverse_matches, tile_count=tile_count)
    (selected,) = runner.map_inputs("diversify", task, [rankings], [tile_count])
    return {int(tiles.table.numbers[tile.tile_index]): tile.coverage_gain for tile in selected}


def _sample_evaluation_tiles(
    matches: Matches, tiles: TileSet, plan: BatchPlan, selection: Selection
) -> dict[int, float]:
    rows = interleave_groups(np.arange(len(matches.number)), matches.column)
    ranked_numbers = np.array(list(dict.fromkeys(matches.number[rows].tolist())), int)
    indices = np.flatnonzero(plan.compute_state(tiles).evaluable_mask)
    priorities = compute_priorities(tiles.table, selection.seed)[indices]
    return sample_by_rank(
        ranked_numbers,
        tiles.table.numbers[indices[np.argsort(priorities, kind="stable")]],
        int(plan.counts.evaluable.sum()),
        plan.evaluation_size,
        selection.seed,
    )


@dataclass(frozen=True)
class _GroupAssigner:
    rules: StateRules
    has_evaluation: bool

    def __call__(self, tiles: TileSet) -> Array:
        state = self.rules.compute_state(tiles.table, tiles.usable_mask)
        masks = [state.free_mask, state.evaluable_mask & self.has_evaluation]
        return np.select(masks, [FREE_GROUP, EVALUABLE_GROUP], NO_GROUP)


@dataclass(frozen=True)
class _DirectionTask:
    """Each tile's payload is the indices of its matches."""

    whitening: Whitening

    def __call__(self, batch: Sequence[LoadedTile[Array]]) -> list[Floats]:
        return [
            self.whitening.compute_unit_vectors(item.proposals.take(item.payload)) for item in batch
        ]
