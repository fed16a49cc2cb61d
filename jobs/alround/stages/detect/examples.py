"""Decides which examples train the spec's detector, and which classes are left to the matcher."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from alround.arrays import Array
from alround.compute.runner import Runner
from alround.compute.tile_set import TileSet
from alround.core.detector_record import MATCHER_TYPE
from alround.core.log import LogEntry
from alround.detectors.interface import ExampleTiles, TrainingData, list_example_classes
from alround.detectors.registry import DetectorRegistry
from alround.errors import format_truncated_list
from alround.labels.ledger import Ledger
from alround.selection.tile_state import TileState
from alround.stages.detect.training import DetectResult, hash_training_data, train_detector


def train_with_examples(
    detector_type: str,
    registry: DetectorRegistry,
    tiles: TileSet,
    state: TileState,
    data: TrainingData,
    ledger: Ledger,
    runner: Runner,
    *,
    is_geometry_known: bool,
) -> DetectResult:
    """Return what `train_detector` does, with a matcher for the classes that it cannot learn."""
    train = partial(train_detector, runner=runner, is_geometry_known=is_geometry_known)
    if not data.examples or detector_type == "predictions":
        return train(detector_type, registry, tiles, state, data)
    # A class that no tile was searched for has no negatives, so a probe would find it everywhere.
    # Other detectors learn from entire images, and so not from examples.
    learnable_mask = np.asarray(data.compute_presence_mask().any(axis=0))
    if detector_type == "probe":
        learnable_mask = np.any(
            [learnable_mask, *(x.searched_mask for x in data.labels.values())], 0
        )
    examples = [_select_for_training(group, learnable_mask, ledger) for group in data.examples]
    trained, notes = train(detector_type, registry, tiles, state, data._replace(examples=examples))
    if trained is None:
        return train(MATCHER_TYPE, registry, tiles, state, data)
    record = trained.record
    if class_indices := [i for i in list_example_classes(data.examples) if not learnable_mask[i]]:
        matcher_file = registry.matcher.fit_classes(tiles, data, class_indices)
        record = record.model_copy(update={"matcher_file": matcher_file})
    return DetectResult(
        trained._replace(record=record, training_digest=hash_training_data(data)), notes
    )


def describe_unused_examples(
    examples: Sequence[ExampleTiles], used_examples: Sequence[ExampleTiles], log: list[LogEntry]
) -> list[str]:
    """Return notes on the examples in the holdout area, or on those of the previous round."""
    if not examples and log and log[-1].spec.get("examples"):
        return [f"This round has no spec.examples, so those of '{log[-1].round}' are not used."]
    used_ids = {tiles.table.get_id(index) for tiles, objects in used_examples for index in objects}
    scene_names = [
        tiles.table.get_scene(index).name
        for tiles, objects in examples
        for index, instances in objects.items()
        if tiles.table.get_id(index) not in used_ids
        for _ in instances.xyxy
    ]
    if not scene_names:
        return []
    return [
        f"{len(scene_names):,} example(s) are not used, because they are in the holdout area or "
        f"its buffer: on {format_truncated_list(dict.fromkeys(scene_names))}."
    ]


def _select_for_training(
    group: ExampleTiles, learnable_mask: Array, ledger: Ledger
) -> ExampleTiles:
    """A tile's labels replace its examples, which would otherwise be in every fold."""
    selected = {}
    for index, objects in group.objects.items():
        table, class_mask = group.tiles.table, learnable_mask
        region = ledger.find_region(table.get_scene(index).name, table.get_view(index).window)
        if region and not ledger.is_held(region):
            class_mask = class_mask & ~ledger.get_searched_mask(region)
        if (object_mask := class_mask[objects.classes]).any():
            selected[index] = objects.take(object_mask)
    return group._replace(objects=selected)
