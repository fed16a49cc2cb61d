"""What a round can select, and how many tiles: the input of detect, score and select."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from alround.arrays import Array
from alround.compute.runner import Runner
from alround.compute.tile_set import TileSet
from alround.core.holdout import Holdout
from alround.core.log import LogEntry, Role, TileAssignment, get_assignments, get_frozen_holdout
from alround.detectors.interface import ExampleTiles, list_example_classes
from alround.labels.ledger import Ledger
from alround.selection.pool import Pool
from alround.selection.sampling import compute_priorities, compute_thresholds
from alround.selection.strategies import compute_sample_sizes, compute_uniform_sample_size
from alround.selection.tile_state import (
    StateRules,
    TileCounts,
    TileState,
    compute_assigned_mask,
    compute_labelled_mask,
    find_assigned_numbers,
    find_labelled_numbers,
)
from alround.stages.examples.tiles import exclude_holdout_examples
from alround.stages.labels import (
    find_released_assignments,
)
from alround.stages.reassignment import sample_review_tiles, select_relabel_tiles
from alround.stages.survey import count_tiles, create_holdout, sample_tiles
from alround_specs.round import Selection, Spec

# The free tiles that selection by geography chooses among, in a larger pool.
GEOGRAPHY_SAMPLE_SIZE = 100_000


@dataclass(frozen=True)
class BatchPlan:
    rules: StateRules  # its holdout is None until a round selects or trains
    counts: TileCounts  # of the entire archive
    is_holdout_new: bool  # this round sampled it, and freezes it
    batch_size: int  # training tiles
    evaluation_size: int
    evaluated_classes: list[str]  # with new examples: search finds evaluation tiles for them
    review_numbers: Array  # tiles to assign for a second opinion
    relabel_numbers: Array  # tiles to assign again, for new labels
    released: list[TileAssignment]
    notes: list[str]

    def compute_state(self, tiles: TileSet) -> TileState:
        return self.rules.compute_state(tiles.table, tiles.usable_mask)

    def build_pool(self, selection: Selection, tiles: TileSet) -> Pool:
        """Return the pool of `tiles`, which has every covered tile."""
        state, stratum_indices = self.compute_state(tiles), tiles.stratum_indices
        loaded_counts = np.bincount(
            stratum_indices[state.free_mask], minlength=len(self.counts.free)
        )
        pool = Pool.from_masks(
            state.free_mask,
            state.covered_mask,
            stratum_indices,
            selection.evenness,
            selection.seed,
            self.counts.free - loaded_counts,
        )
        if pool.unloaded_counts.any():
            return pool.sort_free_tiles(compute_priorities(tiles.table, selection.seed))
        return pool


def load_sample(selection: Selection, tiles: TileSet, plan: BatchPlan, runner: Runner) -> TileSet:
    """Return `tiles` with seeded samples of the free and evaluable tiles, or with all of a few."""
    pool, counts = plan.build_pool(selection, tiles), plan.counts
    uniform_size = compute_uniform_sample_size(plan.batch_size)
    if selection.metadata_only:
        uniform_size = GEOGRAPHY_SAMPLE_SIZE
    stratum_sizes = compute_sample_sizes(pool, plan.batch_size)[pool.renumbering]
    free_thresholds = np.maximum(
        compute_thresholds(stratum_sizes, counts.free),
        compute_thresholds(uniform_size, counts.free.sum()),
    )
    evaluable_size = plan.evaluation_size and compute_uniform_sample_size(plan.evaluation_size)
    evaluable_threshold = float(compute_thresholds(evaluable_size, counts.evaluable.sum()))
    return tiles.load_tiles(
        sample_tiles(
            tiles, plan.rules, selection.seed, free_thresholds, evaluable_threshold, runner
        )
    )


def load_used_tiles(tiles: TileSet, ledger: Ledger, log: list[LogEntry]) -> TileSet:
    """Return `tiles` with every tile that is labelled, or has been assigned."""
    labelled_numbers = find_labelled_numbers(tiles.grid, ledger.iter_regions())
    assignments = get_assignments(log, *get_args(Role))
    return tiles.load_tiles(
        np.append(labelled_numbers, find_assigned_numbers(tiles.grid, assignments))
    )


def plan_batch(
    spec: Spec,
    tiles: TileSet,
    ledger: Ledger,
    log: list[LogEntry],
    runner: Runner,
    examples: Sequence[ExampleTiles] = (),
) -> BatchPlan:
    """Return the plan of the round that follows `log`. `tiles` is from `load_used_tiles`."""
    table, usable_mask = tiles.table, tiles.usable_mask
    released = find_released_assignments(spec.release, ledger, log)
    released_ids = {assignment.tile_id for assignment in released}
    assignments = [
        assignment for assignment in get_assignments(log) if assignment.tile_id not in released_ids
    ]
    remaining_budget = spec.budget.tiles
    if spec.budget.total is not None:
        used_budget = sum(assignment.role == "train" for assignment in assignments)
        remaining_budget = max(0, spec.budget.total - used_budget)
    batch_size = min(spec.budget.tiles, remaining_budget)

    holdout = frozen_holdout = get_frozen_holdout(log)
    rules = StateRules(
        table.numbers[compute_labelled_mask(table, ledger.iter_regions())],
        table.numbers[compute_assigned_mask(table, assignments)],
        holdout,
    )
    if holdout is None and (batch_size or len(rules.labelled_numbers)):
        example_tables = [group.tiles.table for group in examples]
        holdout = create_holdout(tiles, spec.holdout, rules, batch_size, runner, example_tables)
        rules = rules._replace(holdout=holdout)
    is_holdout_new = holdout is not frozen_holdout
    counts = count_tiles(tiles, rules, runner)
    batch_size = min(batch_size, int(counts.free.sum()))

    notes = []
    if batch_size < spec.budget.tiles:
        notes.append(
            f"The budget of {spec.budget.total} tiles is spent: {batch_size} left for this round."
            if batch_size == remaining_budget
            else f"The pool is empty: it had {batch_size} tile(s) left for this round."
        )
    evaluation_size = 0
    is_first_batch = bool(batch_size) and not any(entry.picks for entry in log)
    new_classes = []
    if batch_size and spec.selection.strategy == "auto":
        new_classes = _list_unevaluated_classes(examples, ledger, holdout, log)
    if holdout and (holdout.ground or holdout.images) and (is_first_batch or new_classes):
        requested_size = holdout.settings["tiles"]
        requested_size = batch_size if requested_size is None else requested_size
        evaluation_size = min(requested_size, int(counts.evaluable.sum()))
        if evaluation_size < requested_size:
            notes.append(
                f"The holdout had {evaluation_size} free tile(s), of {requested_size} requested."
            )
    elif is_holdout_new and spec.holdout.share and not counts.reserved.any():
        notes.append(
            f"This project has no holdout: its {counts.usable.sum()} tile(s) are too few, or too "
            f"close together, to reserve an area and still train on {batch_size or 'most'}. "
            "To have one, start a project with more imagery or a smaller batch."
        )
    if batch_size and not ledger.classes:
        notes.append("spec.classes is empty, so the tasks offer annotators no class. List them.")
    if released:
        notes.append(f"{len(released):,} tile(s) were released to the pool.")
    state = rules.compute_state(table, usable_mask)
    relabel_indices = select_relabel_tiles(spec, table, state, ledger, log)
    reviewable_mask = usable_mask & ~np.isin(np.arange(len(table)), relabel_indices)
    review_indices = sample_review_tiles(spec, table, reviewable_mask, ledger, log)
    return BatchPlan(
        rules,
        counts,
        is_holdout_new,
        batch_size,
        evaluation_size,
        new_classes if evaluation_size else [],
        table.numbers[review_indices],
        table.numbers[relabel_indices],
        released,
        notes,
    )


def _list_unevaluated_classes(
    examples: Sequence[ExampleTiles], ledger: Ledger, holdout: Holdout | None, log: list[LogEntry]
) -> list[str]:
    """Return the classes with examples for which no round has assigned evaluation tiles."""
    evaluated_keys = {ledger.get_class_key(c) for entry in log for c in entry.evaluated_classes}
    class_indices = list_example_classes(exclude_holdout_examples(examples, holdout))
    classes = [ledger.classes[index] for index in class_indices]
    return [name for name in classes if ledger.get_class_key(name) not in evaluated_keys]
