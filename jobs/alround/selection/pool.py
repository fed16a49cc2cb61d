"""The tiles that a strategy selects from, identified by their index in a tile table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.selection.allocation import allocate_quotas


class SelectedTile(NamedTuple):
    tile_index: int
    reason: str
    coverage_gain: float | None = None
    weight: float = 1  # as in `TileAssignment`


@dataclass(frozen=True)
class Pool:
    """Free and covered tile indices are shuffled, so a prefix is a seeded random sample.

    The table has every covered tile, but may have only some of the free ones.
    """

    free_indices: Array  # selectable tiles
    covered_indices: Array  # labelled or assigned tiles
    stratum_indices: Array  # one per tile in the table
    evenness: float
    unloaded_counts: Array  # by stratum: the free tiles that the table lacks
    renumbering: Array  # each of the catalogue's strata, as this pool numbers it

    @classmethod
    def from_masks(
        cls,
        free_mask: Array,
        covered_mask: Array,
        stratum_indices: Array,
        evenness: float,
        seed: int,
        unloaded_counts: Array | None = None,
    ) -> "Pool":
        """Build a pool from arrays with one element per tile, and counts with one per stratum."""
        if unloaded_counts is None:
            unloaded_counts = np.zeros(stratum_indices.max(initial=0) + 1, int)
        rng = np.random.default_rng(seed)
        free_indices = rng.permutation(np.flatnonzero(free_mask))
        covered_indices = rng.permutation(np.flatnonzero(covered_mask))
        # Strata are renumbered, so that a tie between them does not always favour the same one.
        # With a new generator, that does not depend on how many tiles are loaded.
        renumbering = np.random.default_rng(seed).permutation(len(unloaded_counts))
        return cls(
            free_indices,
            covered_indices,
            renumbering[stratum_indices],
            evenness,
            unloaded_counts[np.argsort(renumbering)],
            renumbering,
        )

    @property
    def free_counts(self) -> Array:
        """By stratum, whether or not the tiles are loaded."""
        return np.asarray(self.count_by_stratum(self.free_indices) + self.unloaded_counts)

    def sort_free_tiles(self, priorities: Array) -> "Pool":
        """Return a pool whose free tiles are in the order by which they were sampled."""
        order = np.argsort(priorities[self.free_indices], kind="stable")
        return replace(self, free_indices=self.free_indices[order])

    def with_covered(self, tile_indices: Sequence[int]) -> "Pool":
        """Return a pool in which `tile_indices` are covered and no longer free."""
        new_indices = np.array(tile_indices, int)
        covered_indices = np.concatenate([self.covered_indices, new_indices])
        return replace(self.exclude(new_indices), covered_indices=covered_indices)

    def exclude(self, tile_indices: Array) -> "Pool":
        """Return a pool in which `tile_indices` are no longer free."""
        excluded_mask = np.isin(self.free_indices, tile_indices)
        return replace(self, free_indices=self.free_indices[~excluded_mask])

    def compute_quotas(self, batch_size: int, candidate_indices: Array | None = None) -> Array:
        """Return a tile count per stratum, limited to what `candidate_indices` can supply."""
        free_counts = self.free_counts
        covered_counts = self.count_by_stratum(self.covered_indices)
        available_counts = (
            free_counts if candidate_indices is None else self.count_by_stratum(candidate_indices)
        )
        stratum_sizes = free_counts + covered_counts
        return allocate_quotas(
            stratum_sizes, available_counts, covered_counts, batch_size, self.evenness
        )

    def count_by_stratum(self, tile_indices: Array) -> Array:
        """Return how many of `tile_indices` are in each stratum."""
        return np.bincount(self.stratum_indices[tile_indices], minlength=len(self.renumbering))

    def iter_strata(self, stratum_indices: Array) -> Iterator[tuple[int, Array]]:
        """Yield each of `stratum_indices` with its free tile indices, in shuffled order."""
        order = np.argsort(self.stratum_indices[self.free_indices], kind="stable")
        end_offsets = np.cumsum(self.count_by_stratum(self.free_indices))
        tiles_by_stratum = np.split(self.free_indices[order], end_offsets[:-1])
        return ((index, tiles_by_stratum[index]) for index in stratum_indices.tolist())


def interleave_groups(tile_indices: Array, group_indices: Array) -> Array:
    """Return `tile_indices` in round-robin order of group. `group_indices` is indexed by tile."""
    ranks = rank_within_groups(group_indices[tile_indices])
    return np.asarray(tile_indices[np.argsort(ranks, kind="stable")])


def rank_within_groups(groups: Array) -> Array:
    """Return, for each element of `groups`, how many earlier ones are equal to it."""
    order = np.argsort(groups, kind="stable")
    sorted_groups = groups[order]
    ranks = np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(sorted_groups, sorted_groups)
    return ranks
