"""A spec's rounds and tiles."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from alround.api.boxes import Boxes
from alround.arrays import Array
from alround.compute.runner import LoadedTile, Runner
from alround.core.log import find_round_entry
from alround.core.proposals import Proposals
from alround.detectors.interface import Predictor
from alround.executor.local_executor import LocalExecutor
from alround.geometry.windows import Window
from alround.stages.batch_plan import plan_batch
from alround.stages.precompute import embed_tiles
from alround.workflows.campaign import iter_due_rounds
from alround.workflows.context import RoundContext, open_resources, open_rounds
from alround.workflows.detection import validate_probe_models
from alround.workflows.examples import locate_examples
from alround.workflows.labels import collect_label_notes
from alround.workflows.preconditions import read_validated_log
from alround.workflows.project_state import create_tile_set, load_project_state, run_precompute
from alround.workflows.restart import retry_on_stale_input
from alround.workflows.round import run_round


class Tile(NamedTuple):
    """A tile with its proposals and detections, whose boxes are in the tile's pixels."""

    id: str
    scene: str
    window: Window
    proposals: Proposals
    detections: Boxes | None  # of the spec's round, if that has run and has a detector
    covered: bool  # labelled, or assigned for training
    free: bool  # selectable: neither covered nor in the holdout or its buffer
    shapes: Array | None  # a shapely polygon for each of `detections`


def run(spec: str | os.PathLike[str], address: str | None = None) -> list[dict[str, Any]]:
    """Do what `alround run` does. Return the manifest of each round that is not suspended."""
    with open_resources(Path(spec), address) as resources:
        return [
            run_round(context).manifest.model_dump(mode="json")
            for resource in resources
            for context in iter_due_rounds(resource)
            if not context.spec.suspend
        ]


def tiles(spec: str | os.PathLike[str], address: str | None = None) -> list[Tile]:
    """Return the usable tiles of the file's last round, computing what the cache lacks.

    The result takes 0.5 MB of memory per tile.
    """
    with open_rounds(Path(spec), address) as (*_, context):
        return retry_on_stale_input(lambda: _load_tiles(context))


def _load_tiles(context: RoundContext) -> list[Tile]:
    log, catalogue, labels = load_project_state(
        context, read_validated_log(context), cache_headers=True
    )
    collect_label_notes(context, labels)  # raises for a missing path
    tile_set, models = create_tile_set(context, catalogue, log), context.pin_models()
    if entry := find_round_entry(log, context.name):
        validate_probe_models(context, entry, models)
    else:  # a new holdout avoids them
        labels = locate_examples(context, tile_set, labels, log)
    tile_set = run_precompute(context, tile_set, np.arange(tile_set.grid.number_count), models)
    tile_set = embed_tiles(tile_set, tile_set.usable_indices, models, context.cache, context.runner)
    predictor = None
    if entry and entry.detector:
        predictor, tile_set = context.detectors.prepare_predictor(
            entry.detector, tile_set, tile_set.usable_indices
        )
    # In this process, since receiving the embeddings from workers takes longer than reading them.
    runner = Runner(LocalExecutor(), context.progress)
    plan = plan_batch(context.spec, tile_set, labels.ledger, log, runner, labels.examples)
    state = plan.compute_state(tile_set)
    task = _TileTask(predictor, state.covered_mask, state.free_mask)
    results = dict(runner.map_tiles("read", task, tile_set, dict.fromkeys(tile_set.usable_indices)))
    return [results[index] for index in sorted(results)]


@dataclass(frozen=True)
class _TileTask:
    predictor: Predictor | None
    covered_mask: Array
    free_mask: Array

    def __call__(self, batch: Sequence[LoadedTile[object]]) -> list[Tile]:
        detections = self.predictor.predict(batch) if self.predictor else [None] * len(batch)
        return [
            Tile(
                id=item.tile.id,
                scene=item.tile.scene.name,
                window=item.tile.view.window,
                proposals=item.proposals,
                detections=boxes and Boxes(boxes.xyxy, boxes.scores, boxes.classes),
                shapes=boxes and boxes.to_polygons(),
                covered=bool(self.covered_mask[item.index]),
                free=bool(self.free_mask[item.index]),
            )
            for item, boxes in zip(batch, detections, strict=True)
        ]
