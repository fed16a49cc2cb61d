"""The returned tiles that a round assigns again: for new labels, or for a second opinion."""

import math
from typing import get_args

import numpy as np

from alround.arrays import Array
from alround.core.log import LogEntry, Role, get_assignments
from alround.core.tile_table import TileTable
from alround.hashing import hash_values
from alround.labels.ledger import LabelState, Ledger
from alround.selection.tile_state import (
    TileState,
    compute_assigned_mask,
)
from alround.stages.labels import (
    find_pending_relabels,
    validate_assignment_names,
)
from alround_specs.round import Spec


def select_relabel_tiles(
    spec: Spec, table: TileTable, state: TileState, ledger: Ledger, log: list[LogEntry]
) -> list[int]:
    """Return the labelled tiles that `spec.relabel` names, and then those that lack a class."""
    validate_assignment_names("spec.relabel.tiles", spec.relabel.tiles, log)
    names = set(spec.relabel.tiles)
    named = [a for a in get_assignments(log, *get_args(Role)) if {a.round, a.tile_id} & names]
    labelled_mask = state.labelled_mask & state.usable_mask
    named_mask = compute_assigned_mask(table, named) & labelled_mask
    unsearched_indices: list[int] = []
    if spec.relabel.unsearched:
        evaluation_mask = compute_assigned_mask(table, get_assignments(log, "evaluation"))
        pending_mask = compute_assigned_mask(table, find_pending_relabels(ledger, log))
        eligible_mask = labelled_mask & (state.trainable_mask | evaluation_mask)
        for index in np.flatnonzero(eligible_mask & ~pending_mask & ~named_mask).tolist():
            region = ledger.find_region(table.get_scene(index).name, table.get_view(index).window)
            if region and not ledger.get_searched_mask(region).all():
                unsearched_indices.append(index)
        seed = spec.selection.seed
        unsearched_indices.sort(
            key=lambda index: (not evaluation_mask[index], hash_values(seed, table.get_id(index)))
        )
    return [*np.flatnonzero(named_mask).tolist(), *unsearched_indices[: spec.relabel.unsearched]]


def sample_review_tiles(
    spec: Spec, table: TileTable, usable_mask: Array, ledger: Ledger, log: list[LogEntry]
) -> list[int]:
    """Return enough returned tiles, in a seeded order, to reach `spec.review.share`."""
    returned = [
        assignment
        for assignment in get_assignments(log)
        if ledger.get_state(assignment) in (LabelState.LABELLED, LabelState.EMPTY)
    ]
    reviewed_mask = compute_assigned_mask(table, get_assignments(log, "review"))
    eligible_mask = compute_assigned_mask(table, returned) & usable_mask & ~reviewed_mask
    required_count = math.ceil(round(spec.review.share * len(returned), 6))
    tile_indices: list[int] = np.flatnonzero(eligible_mask).tolist()
    tile_indices.sort(key=lambda index: hash_values(spec.selection.seed, table.get_id(index)))
    return tile_indices[: max(0, required_count - int(reviewed_mask.sum()))]
