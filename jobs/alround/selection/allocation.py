"""Allocation of a batch among strata."""

import numpy as np

from alround.arrays import Array

BISECTION_STEPS = 100


def allocate_quotas(
    stratum_sizes: Array,
    available_counts: Array,
    covered_counts: Array,
    batch_size: int,
    evenness: float,
) -> Array:
    """Return a tile count per stratum. They sum to `batch_size`, or to all available tiles.

    A stratum's target, over its covered and new tiles, interpolates from proportional allocation
    (`evenness` 0) to equal allocation (1). A stratum's shortfall is redistributed to the others.
    Ties go to the lower index.
    """
    batch_size = min(batch_size, int(available_counts.sum()))
    if batch_size == 0:
        return np.zeros_like(available_counts)
    nonempty_mask = stratum_sizes > 0
    proportional_fractions = (1 - evenness) * stratum_sizes / stratum_sizes.sum()
    fractions = proportional_fractions + evenness * nonempty_mask / nonempty_mask.sum()

    # Each uncovered stratum gets a tile, as far as the batch size allows.
    uncovered_mask = (covered_counts == 0) & (available_counts > 0) & (evenness > 0)
    min_quotas = uncovered_mask.astype(available_counts.dtype)
    max_quotas = available_counts
    if min_quotas.sum() > batch_size:
        max_quotas = min_quotas
        min_quotas = np.zeros_like(min_quotas)

    def compute_real_quotas(scale: float) -> Array:
        return np.asarray((scale * fractions - covered_counts).clip(min_quotas, max_quotas))

    low_scale = 0.0
    high_scale = float((stratum_sizes.sum() + 1) / fractions[fractions > 0].min())
    for _ in range(BISECTION_STEPS):
        scale = (low_scale + high_scale) / 2
        if compute_real_quotas(scale).sum() >= batch_size:
            high_scale = scale
        else:
            low_scale = scale

    # Round by the largest remainder method.
    real_quotas = compute_real_quotas(low_scale)
    quotas = np.floor(real_quotas).astype(available_counts.dtype)
    remainders = np.where(quotas < max_quotas, (real_quotas - quotas).round(9), -1)
    quotas[np.argsort(-remainders, kind="stable")[: batch_size - quotas.sum()]] += 1
    return np.asarray(quotas)
