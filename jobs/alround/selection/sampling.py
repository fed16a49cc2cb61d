"""Seeded samples that partitions draw independently: the tiles whose priority is low enough."""

import numpy as np

from alround.arrays import Array
from alround.core.tile_table import TileTable
from alround.hashing import hash_values

# A sample's expected size exceeds the requested one by this many standard deviations.
MARGIN_DEVIATIONS = 6
# SplitMix64's finaliser: its shifts and multipliers.
_MIXING_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def compute_priorities(table: TileTable, seed: int) -> Array:
    """Return (len(table),) uniform values from 0 to 1, by the seed, scene name and position."""
    scene_hashes = [int(hash_values(seed, scene.name)[:16], 16) for scene in table.scenes]
    columns, rows = table.windows[:, :2].astype(np.uint64).T
    values = np.array(scene_hashes, np.uint64)[table.scene_indices] + (rows << 32) + columns
    for shift, multiplier in _MIXING_STEPS:
        values = (values ^ (values >> shift)) * np.uint64(multiplier)
    return np.asarray((values >> 11) / 2**53)


def compute_thresholds(sample_sizes: Array | int, population_sizes: Array | int) -> Array:
    """Return the priorities below which each population has at least its sample size.

    The probability that one has fewer is under 1e-8.
    """
    margins = MARGIN_DEVIATIONS * (np.sqrt(sample_sizes) + 2) * np.sign(sample_sizes)
    return np.asarray((sample_sizes + margins) / np.maximum(population_sizes, 1))
