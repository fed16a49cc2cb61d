"""Selection of the blocks and images that form the holdout, subject to what training requires."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from alround.arrays import Array

# A unit also excludes the tiles that touch it. The excluded fraction may reach this multiple of
# the holdout fraction or, as small archives need, the second value, whichever is larger.
MAX_EXCLUDED_FACTOR = 2
MAX_EXCLUDED_FRACTION = 1 / 3
# With fewer units, an evaluation depends more on their locations than on the detector.
MIN_UNIT_COUNT = 4


class HoldoutUnit(NamedTuple):
    """A geographic block, or an image with no georeferencing."""

    unit_index: int
    evaluation_tile_count: int
    excluded_indices: Array  # tiles that could no longer train, including the evaluation tiles


class HoldoutSelection(NamedTuple):
    partition_index: int
    unit_indices: list[int]
    evaluation_tile_count: int


class TrainingConstraints(NamedTuple):
    """What must remain for training after the holdout is excluded."""

    free_mask: Array  # one element per tile
    min_free_count: int
    # One per tile. If there are at most `min_free_count` strata, each keeps a free tile.
    stratum_indices: Array


def select_holdout_units(
    candidate_partitions: Sequence[Callable[[], Iterator[HoldoutUnit]]],
    usable_mask: Array,
    holdout_fraction: float,
    constraints: TrainingConstraints,
) -> HoldoutSelection:
    """Return units from the first partition that reaches `holdout_fraction` in enough units.

    If none does, use the closest. Each partition yields its units in the order of a salted hash.
    """
    usable_count = int(usable_mask.sum())
    target_count = max(1, round(holdout_fraction * usable_count))
    max_excluded_fraction = max(MAX_EXCLUDED_FACTOR * holdout_fraction, MAX_EXCLUDED_FRACTION)
    max_excluded_count = usable_count * max_excluded_fraction
    unstratified = constraints._replace(stratum_indices=np.zeros_like(constraints.stratum_indices))
    free_strata = np.unique(constraints.stratum_indices[constraints.free_mask])
    if len(free_strata) > constraints.min_free_count:
        constraints = unstratified

    selections = []
    for partition_index, iter_units in enumerate(candidate_partitions):
        unit_indices, tile_count = _take_units(
            iter_units(), usable_mask, target_count, max_excluded_count, constraints
        )
        selection = HoldoutSelection(partition_index, unit_indices, tile_count)
        if tile_count >= target_count and len(unit_indices) >= MIN_UNIT_COUNT:
            return selection
        selections.append(selection)

    def rank_selection(selection: HoldoutSelection) -> tuple[int, int]:
        return min(selection.evaluation_tile_count, target_count), len(selection.unit_indices)

    closest = max(selections, key=rank_selection)
    if closest.unit_indices or not constraints.stratum_indices.any():
        return closest
    return select_holdout_units(candidate_partitions, usable_mask, holdout_fraction, unstratified)


def _take_units(
    units: Iterator[HoldoutUnit],
    usable_mask: Array,
    target_count: int,
    exclusion_budget: float,
    constraints: TrainingConstraints,
) -> tuple[list[int], int]:
    """Return the first units that fit the limits, by index, and their evaluation tile count."""
    free_mask, min_free_count, stratum_indices = constraints
    remaining_mask = usable_mask.copy()
    free_counts = np.bincount(stratum_indices, free_mask)
    unit_indices = []
    evaluation_tile_count = 0
    for unit in units:
        newly_excluded = unit.excluded_indices[remaining_mask[unit.excluded_indices]]
        remaining_counts = free_counts - np.bincount(
            stratum_indices[newly_excluded], free_mask[newly_excluded], len(free_counts)
        )
        if len(newly_excluded) > exclusion_budget or remaining_counts.sum() < min_free_count:
            continue
        if min_free_count and not remaining_counts[free_counts > 0].all():
            continue  # the unit would empty a stratum
        remaining_mask[newly_excluded] = False
        exclusion_budget -= len(newly_excluded)
        free_counts = remaining_counts
        unit_indices.append(unit.unit_index)
        evaluation_tile_count += unit.evaluation_tile_count
        if evaluation_tile_count >= target_count:
            break
    return unit_indices, evaluation_tile_count
