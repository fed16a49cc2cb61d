"""Which tiles are labelled, assigned, reserved for evaluation or free."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alround.arrays import Array, find_sorted
from alround.core.holdout import Holdout
from alround.core.labels import LabelledRegion
from alround.core.log import TileAssignment
from alround.core.tile_grid import TileGrid
from alround.core.tile_table import TileTable
from alround.geometry.windows import Window
from alround.selection.holdout import HoldoutAssignment, assign_holdout


class TileCounts(NamedTuple):
    """Usable tiles by stratum. Each field counts the mask of that name in `TileState`."""

    usable: Array
    free: Array
    covered: Array
    evaluable: Array
    reserved: Array


@dataclass(frozen=True)
class TileState:
    """Every mask has shape (tile_count,)."""

    usable_mask: Array
    labelled_mask: Array
    assigned_mask: Array
    holdout: HoldoutAssignment

    @property
    def trainable_mask(self) -> Array:
        return np.asarray(self.usable_mask & ~self.holdout.excluded_mask)

    @property
    def covered_mask(self) -> Array:
        return np.asarray(self.trainable_mask & (self.labelled_mask | self.assigned_mask))

    @property
    def free_mask(self) -> Array:
        """The pool: tiles that can be assigned for training."""
        return np.asarray(self.trainable_mask & ~self.covered_mask)

    @property
    def evaluable_mask(self) -> Array:
        """Tiles that can be assigned for evaluation."""
        unused_mask = self.usable_mask & ~self.labelled_mask & ~self.assigned_mask
        return np.asarray(unused_mask & (self.holdout.unit_indices >= 0))

    @property
    def reserved_mask(self) -> Array:
        """Tiles in the holdout area or its buffer."""
        return np.asarray(self.usable_mask & self.holdout.excluded_mask)

    def count_tiles(self, stratum_indices: Array, stratum_count: int) -> TileCounts:
        masks = (getattr(self, f"{name}_mask") for name in TileCounts._fields)
        return TileCounts(
            *(np.bincount(stratum_indices[mask], minlength=stratum_count) for mask in masks)
        )


class StateRules(NamedTuple):
    """Gives the state of any tile. Its size grows with the labels, and not with the archive."""

    labelled_numbers: Array  # increasing, as is the next
    assigned_numbers: Array
    holdout: Holdout | None

    def compute_state(self, table: TileTable, usable_mask: Array) -> TileState:
        labelled_mask, _ = find_sorted(self.labelled_numbers, table.numbers)
        assigned_mask, _ = find_sorted(self.assigned_numbers, table.numbers)
        holdout = assign_holdout(table, self.holdout)
        return TileState(usable_mask, labelled_mask, assigned_mask, holdout)


def find_labelled_numbers(grid: TileGrid, regions: Iterable[LabelledRegion]) -> Array:
    """Return the increasing numbers of the tiles that lie entirely in one of `regions`."""
    return _find_numbers(grid, ((region.scene, region.window) for region in regions))


def find_assigned_numbers(grid: TileGrid, assignments: Iterable[TileAssignment]) -> Array:
    """Return the increasing numbers of the tiles of `assignments`."""
    return _find_numbers(grid, ((each.scene, each.view.window) for each in assignments))


def _find_numbers(grid: TileGrid, windows: Iterable[tuple[str, Window]]) -> Array:
    numbers = [grid.find_within(scene, window) for scene, window in windows]
    return np.unique(np.concatenate([np.arange(0), *numbers]))


def compute_labelled_mask(table: TileTable, regions: Iterable[LabelledRegion]) -> Array:
    """Return (tile_count,): the tiles that lie entirely in one of `regions`."""
    mask = np.zeros(len(table), bool)
    for region in regions:
        mask[table.find_within(region.scene, region.window)] = True
    return mask


def compute_assigned_mask(table: TileTable, assignments: Iterable[TileAssignment]) -> Array:
    """Return (tile_count,): the tiles of `assignments`."""
    mask = np.zeros(len(table), bool)
    for assignment in assignments:
        mask[table.find_within(assignment.scene, assignment.view.window)] = True
    return mask
