"""Combines per-tile uncertainty scores into the pool's."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.core.proposals import Proposals
from alround.geometry.instances import Instances
from alround.selection.pool import interleave_groups
from alround.selection.uncertainty_weights import compute_class_weights

# A tile's uncertainty and its class totals, as `uncertainty_weights.score_tile` returns them.
TileScore = tuple[float, Array]
# Takes a tile's detections, its proposals and the class count.
TileScorer = Callable[[Instances, Proposals, int], TileScore]


class PoolScores(NamedTuple):
    uncertainty: Array  # (tile_count,), 0 for a tile that was not scored
    most_uncertain_classes: Array  # (tile_count,)
    class_weights: Array  # (class_count,)


def aggregate_scores(
    scores: Iterable[tuple[int, TileScore]], tile_count: int, class_count: int
) -> PoolScores:
    """Return the pool's scores from `(tile_index, score)` pairs, in any order."""
    uncertainty = np.zeros(tile_count)
    most_uncertain_classes = np.zeros(tile_count, int)
    pool_totals = np.zeros(class_count + 1, np.int64)
    for tile_index, (tile_uncertainty, tile_totals) in scores:
        uncertainty[tile_index] = tile_uncertainty
        most_uncertain_classes[tile_index] = tile_totals[:-1].argmax()
        pool_totals += tile_totals
    return PoolScores(uncertainty, most_uncertain_classes, compute_class_weights(pool_totals))


def rank_by_uncertainty(tile_indices: Array, uncertainty: Array) -> Array:
    """Return `tile_indices` from the most uncertain. Ties keep their order."""
    return np.asarray(tile_indices[np.argsort(-uncertainty[tile_indices], kind="stable")])


def build_shortlist(tile_indices: Array, uncertainty: Array, classes: Array, size: int) -> Array:
    """Return the most uncertain tiles. Classes alternate, so that the commonest cannot fill it."""
    return interleave_groups(rank_by_uncertainty(tile_indices, uncertainty), classes)[:size]
