"""Fits a detector, and calibrates it on its cross-validation folds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.compute.runner import Runner
from alround.compute.tile_set import TileSet
from alround.core.detector_record import DetectorRecord
from alround.core.log import LogEntry
from alround.core.tile_table import TileTable
from alround.detectors.interface import ExampleTiles, TileLabels, TrainingData
from alround.detectors.registry import DetectorRegistry
from alround.detectors.shapes import adapt_predictor
from alround.evaluation.average_precision import compute_ap50, match_detections
from alround.evaluation.calibration import calibrate
from alround.geometry.polygons import Geometry
from alround.hashing import hash_bytes, hash_values
from alround.selection.dsbs import select_classes_to_switch
from alround.selection.tile_state import TileState
from alround.stages.detect.samples import get_tile_labels, predict_samples, to_evaluation_samples
from alround.stages.labels import ProjectLabels
from alround_specs.round import Selection

# Bounds the driver's memory for any number of labelled tiles.
MAX_TRAINING_TILES = 10_000


class TrainedDetector(NamedTuple):
    record: DetectorRecord
    classes: list[str]
    training_tile_count: int
    switchable_classes: list[int]  # those that SAM2's boxes fit better than the detector's
    training_digest: str

    @classmethod
    def from_entry(cls, entry: LogEntry, geometry: Geometry) -> "TrainedDetector":
        assert entry.detector
        tile_count = entry.counts["trained_on"]
        record = entry.detector
        if geometry != record.geometry:  # its APs are of other shapes
            changes = {"geometry": geometry, "holdout": None, "folds_ap50": None}
            record = record.model_copy(update=changes)
        return cls(record, entry.classes, tile_count, entry.switched, entry.training_digest)


class DetectResult(NamedTuple):
    detector: TrainedDetector | None
    notes: Sequence[str]


def hash_training_data(data: TrainingData) -> str:
    """Return a digest of the classes and labels, which does not depend on tile order or names."""
    tile_digests = [
        hash_bytes(b"".join(array.tobytes() for array in _list_arrays(labels)))
        for group in [data.labels, *(each.to_labels(len(data.classes)) for each in data.examples)]
        for labels in group.values()
    ]
    return hash_values(data.classes, data.geometry, sorted(tile_digests))


def _list_arrays(labels: TileLabels) -> list[Array]:
    xyxy, _, classes, shapes = labels.boxes
    vertices = shapely.get_coordinates(shapes)
    return [xyxy, classes, vertices, labels.ignored_xyxy, labels.searched_mask]


def build_training_data(
    selection: Selection,
    table: TileTable,
    state: TileState,
    labels: ProjectLabels,
    log: list[LogEntry],
    geometry: Geometry,
    examples: Sequence[ExampleTiles] = (),
) -> TrainingData:
    """Return the labels outside the holdout area, and the unlabelled tiles that are computed."""
    random = np.random.default_rng(selection.seed)
    labelled_indices = random.permutation(
        np.flatnonzero(state.labelled_mask & state.trainable_mask)
    )
    tile_labels = get_tile_labels(
        table, labels.ledger, labelled_indices[:MAX_TRAINING_TILES], geometry
    )
    is_pool_computed = not selection.metadata_only
    unlabelled_mask = state.trainable_mask & ~state.labelled_mask & is_pool_computed
    unlabelled_indices = random.permutation(np.flatnonzero(unlabelled_mask))
    return TrainingData(
        tile_labels,
        labels.ledger.classes,
        labels.class_names,
        unlabelled_indices,
        log,
        geometry,
        examples,
    )


def train_detector(
    detector_type: str,
    registry: DetectorRegistry,
    tiles: TileSet,
    state: TileState,
    data: TrainingData,
    runner: Runner,
    *,
    is_geometry_known: bool = True,
) -> DetectResult:
    """Return a stored, calibrated detector with no holdout score, or None with a note.

    Unless `is_geometry_known` from the spec or the labels, a file of predictions decides it.
    """
    fit = registry.by_type[detector_type].fit(tiles, data)
    if fit is None:
        notes = []
        if data.labels:
            notes.append(
                "Too few labelled objects to train a detector, so selection uses coverage."
            )
        elif state.labelled_mask.any():
            notes.append("No label can be used for training: each is held, or in the holdout area.")
        return DetectResult(None, notes)

    geometry = data.geometry if is_geometry_known else fit.geometry or data.geometry
    samples_by_fold = [
        predict_samples(
            *adapt_predictor(predictor, fold_tiles, geometry),
            {index: data.labels[index] for index in tile_indices},
            runner,
            switchings=[(), None],
            geometry=geometry,
        )
        for predictor, fold_tiles, tile_indices in fit.folds
    ]
    samples = [sample for fold_samples in samples_by_fold for sample in fold_samples]
    matches = map(match_detections, map(to_evaluation_samples, samples_by_fold))
    temperature, gate = calibrate([(match.confidence, match.correct) for match in matches])
    record = DetectorRecord(
        type=detector_type,
        file=fit.file,
        temperature=temperature,
        geometry=geometry,
        folds_ap50=compute_ap50(to_evaluation_samples(samples)),
        holdout=None,
        gate=gate,
    )
    class_count = len(data.classes)
    fitted_counts = [
        np.bincount(labels.boxes.classes[mask], minlength=class_count)
        for labels, _, fitted_masks in samples
        for mask in fitted_masks
    ]
    # For a class with too few samples: the probe already regresses from SAM2's boxes, and a user's
    # detector is trusted, but a newly fine-tuned one starts with worse boxes than SAM2's.
    switchable_classes = select_classes_to_switch(
        np.reshape(fitted_counts, (len(samples), 2, class_count)),
        switch_by_default=detector_type == "transformers",
    )
    detector = TrainedDetector(
        record, data.classes, len(data.labels), switchable_classes, hash_training_data(data)
    )
    return DetectResult(detector, fit.notes)
