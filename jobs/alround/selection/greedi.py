"""One node of distributed greedy coverage, whose winners are merged in a tree.

Follows GreeDi (arXiv 1411.0541) and RandGreeDi (Barbosa et al., ICML 2015). A node compares tiles
by one vector each, their signature. The root's winners then compete by their objects, in OCDS.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from alround.arrays import Array, Floats, normalise_l2
from alround.selection.greedy import select_greedily
from alround.selection.ocds import apply_kernel
from alround.selection.tile_summary import TileSummary

Input = TypeVar("Input")

MIN_WINNERS, MAX_WINNERS = 64, 2048
# A node holds a square matrix of its tiles' similarities, which is 270 MB at most.
MIN_NODE_SIZE, NODE_SIZE_PER_WINNER = 2048, 4
MAX_COVERED_SIGNATURES = 2048


class Signatures(NamedTuple):
    """Field names are columns of a work file."""

    number: Array  # (N,) of each tile
    signature: Array  # (N, D) float16, uncentred
    weight: Array  # (N,) the total of each tile's objects


class GreedyNode(NamedTuple):
    winner_count: int
    capacity: int  # tiles that compete at once; at least twice `winner_count`
    centre: Floats  # (D,) the pool's mean signature
    covered: Array  # (M, D) signatures of tiles that are labelled or assigned
    seed: int

    @classmethod
    def create(cls, batch_size: int, centre: Floats, covered: Array, seed: int) -> "GreedyNode":
        winner_count = min(max(batch_size, MIN_WINNERS), MAX_WINNERS)
        capacity = max(MIN_NODE_SIZE, NODE_SIZE_PER_WINNER * winner_count)
        return cls(winner_count, capacity, centre, covered, seed)

    def group_inputs(self, inputs: Sequence[Input], sizes: Sequence[int]) -> list[list[Input]]:
        """Return the inputs of each node of a level. They are shuffled, as RandGreeDi requires."""
        groups: list[list[Input]] = []
        free_count = 0
        for index in np.random.default_rng(self.seed).permutation(len(inputs)).tolist():
            if sizes[index] > free_count or not groups:
                groups.append([])
                free_count = self.capacity
            groups[-1].append(inputs[index])
            free_count -= sizes[index]
        return groups

    def select_winners(self, tiles: Signatures) -> Signatures:
        """Return up to `winner_count` of `tiles`: those that cover the rest best."""
        indices = np.random.default_rng(self.seed).permutation(len(tiles.number))
        while len(indices) > self.winner_count:
            parts = np.array_split(indices, -(-len(indices) // self.capacity))
            indices = np.concatenate([part[self._run_greedy(tiles, part)] for part in parts])
        return Signatures(*(column[indices] for column in tiles))

    def _run_greedy(self, tiles: Signatures, indices: Array) -> list[int]:
        vectors = normalise_l2(tiles.signature[indices] - self.centre)
        covered_cosines = vectors @ normalise_l2(self.covered - self.centre).T
        max_similarities = apply_kernel(covered_cosines.max(axis=1, initial=-np.inf))
        picks = select_greedily(
            apply_kernel(vectors @ vectors.T),
            tiles.weight[indices],
            max_similarities,
            np.array([self.winner_count]),
        )
        return [index for index, _ in picks]


def compute_signature(summary: TileSummary) -> tuple[Array, float]:
    """Return the (D,) weighted mean of the summary's vectors, and their total weight."""
    total_weight = float(summary.weights.sum())
    if not total_weight:
        return summary.vectors[0], 0
    return summary.weights @ summary.vectors.astype(np.float32) / total_weight, total_weight
