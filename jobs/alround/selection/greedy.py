"""Lazy greedy maximisation of weighted coverage, on a matrix of similarities."""

import heapq
from collections.abc import Sequence

import numpy as np

from alround.arrays import Array, Floats

Picks = list[tuple[int, float]]  # each tile's index and gain, in the order of selection


def select_greedily(
    similarities: Sequence[Floats] | Floats,
    weights: Floats,
    max_similarities: Floats,
    quotas: Array,
    stratum_indices: Array | None = None,
) -> Picks:
    """Return the tiles with most gain, up to each stratum's quota.

    `similarities` is (tiles, objects), and `max_similarities` is each object's coverage, which is
    updated. Without `stratum_indices`, all tiles are in stratum 0. Ties go to the lower index.

    This is lazy greedy: gains only fall as coverage grows, so a stale gain is an upper bound, and
    few need recomputing.
    """
    gains = np.empty_like(max_similarities)

    def compute_gain(index: int) -> float:
        np.maximum(similarities[index], max_similarities, out=gains)
        return float(weights @ np.subtract(gains, max_similarities, out=gains))

    heap = [(-compute_gain(index), index) for index in range(len(similarities))]
    heapq.heapify(heap)
    picks: Picks = []
    remaining_quotas, batch_size = quotas.tolist(), int(quotas.sum())
    while heap and len(picks) < batch_size:
        _, index = heapq.heappop(heap)
        stratum_index = 0 if stratum_indices is None else stratum_indices[index]
        if not remaining_quotas[stratum_index]:
            continue
        gain = compute_gain(index)
        if heap and (-gain, index) > heap[0]:
            heapq.heappush(heap, (-gain, index))
        else:
            picks.append((index, gain))
            remaining_quotas[stratum_index] -= 1
            np.maximum(max_similarities, similarities[index], out=max_similarities)
    return picks
