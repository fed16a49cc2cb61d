"""Splits a labelled archive into pool and test tiles, and runs each strategy with each seed."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.core.progress import Progress
from alround.detectors.interface import ExampleTiles, TileLabels
from alround.errors import InputError, SpecFieldError, format_truncated_list
from alround.evaluation.learning_curves import CurvePoint
from alround.executor.local_executor import LocalExecutor
from alround.hashing import hash_values
from alround.labels.classes import find_class_indices
from alround.selection.holdout import assign_holdout, sample_holdout
from alround.selection.holdout_units import TrainingConstraints
from alround.selection.tile_state import find_labelled_numbers
from alround.stages.detect.samples import get_tile_labels
from alround.stages.examples.tiles import embed_examples
from alround.workflows.context import RoundContext
from alround.workflows.examples import locate_examples, precompute_examples
from alround.workflows.labels import collect_label_notes
from alround.workflows.project_state import create_tile_set, load_project_state, run_precompute
from alround.workflows.simulation.run import VARIANTS, SimulationRun, Simulator
from alround.workflows.simulation.sparse_pool import (
    ENTIRE_POOL,
    PoolSettings,
    draw_examples,
    thin_pool,
)
from alround_specs.round import Holdout, LabelSource

TEST_FRACTION = 0.35
MAX_BUDGET = 10_000


class Split(NamedTuple):
    pool_indices: Array
    test_indices: Array
    examples: Sequence[ExampleTiles]


class SimulationResult(NamedTuple):
    points: list[CurvePoint]
    notes: list[str]


@dataclass(frozen=True)
class Simulation:
    """Writes to the spec's cache, and to nothing else of its project."""

    simulator: Simulator
    labels: dict[int, TileLabels]  # the ground truth, by tile index
    notes: list[str]
    examples: Sequence[ExampleTiles] = ()  # of the spec

    def split_train_test(self, seed: int) -> tuple[Array, Array]:
        """Return the indices of pool and test tiles, separated as training and holdout are."""
        table = self.simulator.tiles.table
        labelled_mask = np.isin(np.arange(len(table)), list(self.labels))
        settings = Holdout(share=TEST_FRACTION, salt=str(seed))
        constraints = TrainingConstraints(labelled_mask, 1, np.zeros(len(table), int))
        example_tables = [group.tiles.table for group in self.examples]
        reserved = sample_holdout(
            table, settings, labelled_mask, constraints, example_tables=example_tables
        )
        holdout = assign_holdout(table, reserved)
        test_indices = np.flatnonzero(labelled_mask & (holdout.unit_indices >= 0))
        if not any(len(self.labels[index].boxes.xyxy) for index in test_indices.tolist()):
            raise InputError(
                f"--truth: its {len(self.labels):,} labelled tile(s) give no test split with an "
                "object in it. Label more scenes."
            )
        return np.flatnonzero(labelled_mask & ~holdout.excluded_mask), test_indices

    def prepare_split(self, seed: int, settings: PoolSettings) -> Split:
        """Return the seed's split. The tiles of the examples that it draws leave the pool."""
        pool_indices, test_indices = self.split_train_test(seed)
        rng, simulator = np.random.default_rng(seed), self.simulator
        if settings.example_count and not simulator.context.spec.embeds_archive:
            raise SpecFieldError("--examples: omit selection.metadataOnly and embedding.onDemand.")
        objects = {index: self.labels[index].boxes for index in pool_indices.tolist()}
        examples = list(self.examples)
        if drawn := draw_examples(objects, settings.example_count, rng):
            tiles, context = simulator.tiles.take(np.array(list(drawn))), simulator.context
            located = ExampleTiles(tiles, dict(enumerate(drawn.values())))
            examples += embed_examples(
                located, simulator.models.proposal, context.cache, context.runner
            )
        objects = {index: objects[index] for index in objects if index not in drawn}
        pool_indices = np.array(list(objects), int)
        if settings.positive_count:
            pool_indices = thin_pool(objects, settings.positive_count, rng)
        if not len(pool_indices):
            raise InputError("--examples: their tiles are the entire pool. Request fewer.")
        return Split(pool_indices, test_indices, examples)

    def run_variants(
        self,
        budgets_by_variant: Mapping[str, Sequence[int]],
        seed_count: int,
        settings: PoolSettings = ENTIRE_POOL,
    ) -> SimulationResult:
        """Return a point for each variant, seed and budget. Budgets are cumulative tile counts."""
        splits = [self.prepare_split(seed, settings) for seed in range(seed_count)]
        pool_size = min(len(split.pool_indices) for split in splits)
        notes = list(self.notes)
        if max(map(max, budgets_by_variant.values())) > pool_size:
            notes.append(
                f"The pool has {pool_size:,} tiles, so larger budgets are reduced to that."
            )
        runs = [
            SimulationRun(
                variant, seed, sorted({min(b, pool_size) for b in budgets}), *splits[seed]
            )
            for variant, budgets in budgets_by_variant.items()
            for seed in range(seed_count)
        ]
        is_search = bool(self.examples) or settings != ENTIRE_POOL
        pool_totals = [
            self.simulator.count_pool_objects(split.pool_indices) if is_search else {}
            for split in splits
        ]
        points = []
        with self.simulator.context.progress.track_step("simulate", len(runs), "runs") as advance:
            for curve in self._iter_curves(runs):
                points += [point._replace(**pool_totals[point.seed]) for point in curve]
                advance(1)
        return SimulationResult(points, notes)

    def _iter_curves(self, runs: list[SimulationRun]) -> Iterator[list[CurvePoint]]:
        context = self.simulator.context
        if context.spec.detector.type == "transformers" or context.spec.embedding.on_demand:
            # These need the cluster's actors, and a project in storage that all of them can reach.
            truth_hash = self._hash_truth()
            for run in runs:
                boxes = [x.xyxy.tolist() for group in run.examples for x in group.objects.values()]
                inputs = run[:3], run.pool_indices.tolist(), boxes, truth_hash
                name = hash_values(inputs, context.spec.model_dump())
                project = context.cache.simulation_directory / name
                yield list(self.simulator.iter_points(run, project.uri))
        else:
            local_context = replace(context, executor=LocalExecutor(), progress=Progress())
            task = _RunTask(replace(self.simulator, context=local_context))
            yield from context.executor.map(task, runs)

    def _hash_truth(self) -> str:
        values = [
            (self.simulator.tiles.get_tile(index).key, boxes.xyxy.tolist(), boxes.classes.tolist())
            for index, (boxes, _, _) in self.labels.items()
        ]
        return hash_values(values)


def prepare_simulation(
    context: RoundContext, truth_uri: str, classes: Sequence[str] = ()
) -> Simulation:
    """Return a simulation of the tiles that `truth_uri` labels, computing what the cache lacks.

    With `classes`, objects of other classes are background.
    """
    if context.spec.detector.type == "predictions":
        raise SpecFieldError(
            "spec.detector: a file of predictions cannot be trained. Omit it to simulate."
        )
    # A separate project, so that the real project's labels do not count as ground truth.
    accepted_codes = [code for source in context.spec.labels for code in source.accept]
    truth_source = {"uri": truth_uri, "finished": True, "accept": accepted_codes}
    changes = {
        "project": context.cache.simulation_directory.uri,
        "cache": context.cache.root.uri,
        "labels": [LabelSource.model_validate(truth_source)],
        "after": None,
        "withdraw_imports": [],
    }
    context = replace(context, spec=context.spec.model_copy(update=changes))
    _, catalogue, labels = load_project_state(context, [], cache_headers=True)
    notes, truth = collect_label_notes(context, labels), labels.ledger
    if class_indices := find_class_indices(classes, truth.classes):
        truth = truth.with_classes([truth.classes[index] for index in class_indices])
    context = replace(context, spec=context.spec.model_copy(update={"classes": truth.classes}))
    tiles, models = create_tile_set(context, catalogue, []), context.pin_models()
    labels = labels._replace(
        ledger=truth, class_names=labels.class_names.with_classes(truth.classes)
    )
    labels = precompute_examples(context, locate_examples(context, tiles, labels, []), models)
    numbers = find_labelled_numbers(tiles.grid, truth.iter_regions())
    tiles = run_precompute(context, tiles, numbers, models)
    geometry = truth.resolve_geometry(context.spec.geometry)
    tile_labels = get_tile_labels(tiles.table, truth, tiles.usable_indices, geometry)
    return Simulation(Simulator(context, tiles, models, truth), tile_labels, notes, labels.examples)


def parse_budgets(strategies: str, budgets: str) -> dict[str, list[int]]:
    """Return the budgets of each variant, from the two comma-separated options."""
    names = strategies.lower().replace(",", " ").split() or [""]
    sizes = budgets.replace(",", " ").split() or [""]
    if not all(size.isdecimal() and 0 < int(size) <= MAX_BUDGET for size in sizes):
        raise InputError(f"--budgets: list numbers from 1 to {MAX_BUDGET:,}, as in 10,20,30.")
    if unknown_names := format_truncated_list(repr(name) for name in names if name not in VARIANTS):
        raise InputError(f"--strategies: {unknown_names} is not one of {', '.join(VARIANTS)}.")
    return {name: list(map(int, sizes)) for name in names}


@dataclass(frozen=True)
class _RunTask:
    simulator: Simulator

    def __call__(self, run: SimulationRun) -> list[CurvePoint]:
        with tempfile.TemporaryDirectory(prefix="alround-") as project_directory:
            return list(self.simulator.iter_points(run, project_directory))
