"""OCDS: greedy weighted coverage of the pool's objects.

Follows MaxHerding (arXiv 2407.12212) and UHerding (arXiv 2412.20644), but selects tiles.
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from alround.arrays import Array, Floats
from alround.iteration import batched
from alround.selection.greedy import Picks
from alround.selection.quota_matching import select_within_quotas

# Each thread holds a block's cosines, which are up to 45 MB.
VECTORS_PER_BLOCK, MAX_THREADS = 512, 8


def apply_kernel(cosines: Floats) -> Floats:
    """Return k(a, b) = exp(-|a - b|^2), from the dot product of unit vectors a and b."""
    exponents = 2 * cosines
    exponents -= 2
    return np.exp(exponents, out=exponents)


class Coverage:
    """Each weighted object's highest kernel similarity to the tiles added so far.

    A tile is an (N, D) array of its objects' unit vectors.
    """

    def __init__(self, object_vectors: Floats, object_weights: Floats) -> None:
        self._object_vectors = object_vectors
        self._object_weights = object_weights
        self._max_similarities = np.zeros(len(object_vectors), np.float32)

    def add_tiles(self, tiles: Sequence[Floats]) -> None:
        """Count `tiles` as covered."""
        for similarities in self._iter_similarities(tiles):
            np.maximum(self._max_similarities, similarities, out=self._max_similarities)

    def select_tiles(
        self, tiles: Sequence[Floats], quotas: Array, stratum_indices: Array | None = None
    ) -> Picks:
        """Add and return the tiles with most gain, up to each stratum's quota."""
        if not quotas.any():
            return []
        similarities = list(self._iter_similarities(tiles))
        if stratum_indices is None:
            stratum_indices = np.zeros(len(tiles), int)
        return select_within_quotas(
            similarities, self._object_weights, self._max_similarities, quotas, stratum_indices
        )

    def _iter_similarities(self, tiles: Sequence[Floats]) -> Iterator[Floats]:
        """Yield, per tile, each object's highest kernel value with any of the tile's vectors."""
        tiles_per_block = max(1, VECTORS_PER_BLOCK // max(map(len, tiles), default=1))
        blocks = batched(tiles, tiles_per_block)
        # The round waits for this one task, so it may use its node's other cores.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as threads:
            for similarities in threads.map(self._compute_block_similarities, blocks):
                yield from similarities

    def _compute_block_similarities(self, tiles: Sequence[Floats]) -> list[Floats]:
        cosines = np.concatenate(tiles) @ self._object_vectors.T
        end_offsets = np.cumsum([len(tile) for tile in tiles])
        return [apply_kernel(part.max(axis=0)) for part in np.split(cosines, end_offsets[:-1])]
