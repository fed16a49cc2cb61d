"""Greedy coverage under strata quotas, which does not spend a stratum on what others can supply.

Plain greedy takes common tiles first, from whichever stratum ranks them highest. That can fill the
only stratum that has a rare tile. So the picks of a greedy with no quotas are also matched to the
quotas, each replaced by its best substitute in the stratum that it is given.
"""

from collections.abc import Sequence

import numpy as np

from alround.arrays import Array, Floats
from alround.selection.greedy import Picks, select_greedily

# The matching takes time cubic in the batch size.
MAX_MATCHED_TILES = 2000
# A smaller relative improvement is rounding error.
MIN_IMPROVEMENT = 1e-6


def select_within_quotas(
    similarities: Sequence[Floats],
    weights: Floats,
    max_similarities: Floats,
    quotas: Array,
    stratum_indices: Array,
) -> Picks:
    """Return what `select_greedily` does or, if they cover more, the matched picks."""
    initial_similarities = max_similarities.copy()
    picks = select_greedily(similarities, weights, max_similarities, quotas, stratum_indices)
    if len(set(stratum_indices.tolist())) == 1 or len(picks) > MAX_MATCHED_TILES:
        return picks
    indices = _match_to_quotas(similarities, weights, initial_similarities, quotas, stratum_indices)
    # Substitutes can coincide, so greedy selection fills what they leave of the quotas.
    rows, matched_similarities = [similarities[index] for index in indices], initial_similarities
    ranked = select_greedily(rows, weights, matched_similarities, np.array([len(rows)]))
    other_indices = np.setdiff1d(np.arange(len(similarities)), indices)
    added = select_greedily(
        [similarities[index] for index in other_indices],
        weights,
        matched_similarities,
        quotas - np.bincount(stratum_indices[indices], minlength=len(quotas)),
        stratum_indices[other_indices],
    )
    improvement = weights @ (matched_similarities - max_similarities)
    if improvement <= MIN_IMPROVEMENT * sum(gain for _, gain in picks):
        return picks
    max_similarities[:] = matched_similarities
    return [(int(indices[offset]), gain) for offset, gain in ranked] + [
        (int(other_indices[offset]), gain) for offset, gain in added
    ]


def _match_to_quotas(
    similarities: Sequence[Floats],
    weights: Floats,
    max_similarities: Floats,
    quotas: Array,
    stratum_indices: Array,
) -> Array:
    """Return the distinct indices of the substitutes, which are within `quotas`."""
    from scipy.optimize import linear_sum_assignment

    picks = select_greedily(
        similarities, weights, max_similarities.copy(), quotas.sum(keepdims=True)
    )
    # An object belongs to the pick that covers it best. Row 0 is the earlier coverage.
    rows = np.array([max_similarities, *(similarities[index] for index, _ in picks)])
    owners, runner_up = rows.argmax(axis=0), np.partition(rows, -2, axis=0)[-2]
    open_strata = np.flatnonzero(quotas)
    best_values = np.zeros((len(open_strata), len(picks)))
    best_indices = np.full(best_values.shape, -1)
    for index in np.flatnonzero(quotas[stratum_indices]).tolist():
        gains = weights * (similarities[index] - runner_up).clip(min=0)
        values = np.bincount(owners, gains, len(rows))[1:]
        row = np.searchsorted(open_strata, stratum_indices[index])
        better_mask = values > best_values[row]
        best_values[row, better_mask], best_indices[row, better_mask] = values[better_mask], index
    slots = np.repeat(np.arange(len(open_strata)), quotas[open_strata])
    slot_indices, pick_indices = linear_sum_assignment(best_values[slots], maximize=True)
    return np.setdiff1d(best_indices[slots[slot_indices], pick_indices], [-1])
