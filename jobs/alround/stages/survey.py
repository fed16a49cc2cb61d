"""Passes over the archive's metadata: tile counts by state, the holdout and seeded samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alround.arrays import Array
from alround.compute.runner import Runner
from alround.compute.tile_set import TileSet
from alround.core.holdout import Holdout
from alround.core.tile_table import TileTable
from alround.selection.holdout import sample_holdout
from alround.selection.holdout_units import TrainingConstraints
from alround.selection.sampling import compute_priorities
from alround.selection.tile_state import StateRules, TileCounts
from alround_specs.round import Holdout as HoldoutSpec

# A larger archive's holdout is placed by a sample of its tiles. The sample must be denser to find
# blocks of a given size, since otherwise they grow until it does.
MAX_HOLDOUT_TILES, MAX_HOLDOUT_TILES_WITH_BLOCK_SIZE = 250_000, 5_000_000


def count_tiles(tiles: TileSet, rules: StateRules, runner: Runner) -> TileCounts:
    """Return the archive's tile counts, by state and stratum."""
    task = _CountingTask(rules, len(tiles.catalogue.strata.values))
    return TileCounts(*sum(runner.map_metadata("count", task, tiles), np.zeros(1, int)))


def count_usable_tiles(tiles: TileSet, runner: Runner) -> int:
    no_tiles = np.arange(0)
    return int(count_tiles(tiles, StateRules(no_tiles, no_tiles, None), runner).usable.sum())


def sample_tiles(
    tiles: TileSet,
    rules: StateRules,
    seed: int,
    free_thresholds: Array,
    evaluable_threshold: float,
    runner: Runner,
) -> Array:
    """Return the numbers of the tiles with priorities under a threshold: by stratum, if free."""
    task = _SamplingTask(rules, seed, free_thresholds, evaluable_threshold)
    return np.concatenate(list(runner.map_metadata("sample", task, tiles)))


def list_holdout_sample(tiles: TileSet, spec: HoldoutSpec) -> Array:
    """Return the numbers of the tiles by which `create_holdout` decides."""
    max_count = MAX_HOLDOUT_TILES_WITH_BLOCK_SIZE if spec.block_size else MAX_HOLDOUT_TILES
    return tiles.grid.sample_numbers(max_count)


def create_holdout(
    tiles: TileSet,
    spec: HoldoutSpec,
    rules: StateRules,
    batch_size: int,
    runner: Runner,
    example_tables: Sequence[TileTable] = (),
) -> Holdout | None:
    """Return a new holdout, or None if the round has neither tiles to select nor labels."""
    numbers = list_holdout_sample(tiles, spec)
    is_sampled = len(numbers) < tiles.grid.number_count
    task = _HoldoutTask(spec, rules, batch_size, is_sampled, example_tables)
    (holdout,) = runner.select_for_metadata(tiles).map_partitions("holdout", task, tiles, [numbers])
    return holdout


@dataclass(frozen=True)
class FreeTileFilter:
    rules: StateRules

    def __call__(self, tiles: TileSet) -> Array:
        return self.rules.compute_state(tiles.table, tiles.usable_mask).free_mask


@dataclass(frozen=True)
class _CountingTask:
    rules: StateRules
    stratum_count: int

    def __call__(self, tiles: TileSet) -> Array:
        state = self.rules.compute_state(tiles.table, tiles.usable_mask)
        return np.array(state.count_tiles(tiles.stratum_indices, self.stratum_count))


@dataclass(frozen=True)
class _SamplingTask:
    rules: StateRules
    seed: int
    free_thresholds: Array
    evaluable_threshold: float

    def __call__(self, tiles: TileSet) -> Array:
        state = self.rules.compute_state(tiles.table, tiles.usable_mask)
        thresholds = np.select(
            [state.free_mask, state.evaluable_mask],
            [self.free_thresholds[tiles.stratum_indices], self.evaluable_threshold],
        )
        sampled_mask = compute_priorities(tiles.table, self.seed) < thresholds
        return np.asarray(tiles.table.numbers[sampled_mask])


@dataclass(frozen=True)
class _HoldoutTask:
    spec: HoldoutSpec
    rules: StateRules  # with no holdout
    batch_size: int
    is_sampled: bool
    example_tables: Sequence[TileTable]

    def __call__(self, tiles: TileSet) -> Holdout | None:
        free_mask = FreeTileFilter(self.rules)(tiles)
        batch_size = min(self.batch_size, int(free_mask.sum()))
        if not (batch_size or len(self.rules.labelled_numbers)):
            return None
        constraints = TrainingConstraints(free_mask, batch_size, tiles.stratum_indices)
        return sample_holdout(
            tiles.table,
            self.spec,
            tiles.usable_mask,
            constraints,
            is_sampled=self.is_sampled,
            example_tables=self.example_tables,
        )
