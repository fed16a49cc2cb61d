"""Baseline strategies, for comparison with FDSU and OCDS."""

import numpy as np

from alround.arrays import Array, Floats, normalise_l2
from alround.selection.farthest_point import select_farthest_points


def compute_entropy(confidences: Array) -> float:
    """Return the summed binary entropy, in nats, of one tile's detection confidences."""
    probabilities = np.stack([confidences, 1 - confidences]).clip(min=1e-12)
    return float(-(probabilities * np.log(probabilities)).sum())


def select_core_set(
    candidate_embeddings: Floats, covered_embeddings: Floats, batch_size: int
) -> list[int]:
    """Return candidate indices by greedy k-centre (Sener and Savarese, arXiv 1708.00489)."""
    candidates = normalise_l2(candidate_embeddings)
    max_cosines = (candidates @ normalise_l2(covered_embeddings).T).max(axis=1, initial=-1)
    covered_distances = np.sqrt((2 - 2 * max_cosines).clip(min=0))
    return select_farthest_points(candidates, covered_distances, batch_size, duplicate_distance=0)
