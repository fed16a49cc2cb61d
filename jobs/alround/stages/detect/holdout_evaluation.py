"""Scores this round's detector and earlier ones on the current evaluation labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alround.arrays import Array
from alround.compute.runner import Runner
from alround.compute.tile_set import TileSet
from alround.core.detector_record import DetectorFile, HoldoutScore
from alround.core.log import LogEntry, get_assignments
from alround.detectors.interface import TileLabels
from alround.detectors.registry import DetectorRegistry
from alround.evaluation.average_precision import EvaluationSamples, compute_ap50, compute_class_aps
from alround.labels.classes import build_class_index
from alround.stages.detect.samples import get_tile_labels, predict_samples, to_evaluation_samples
from alround.stages.detect.training import TrainedDetector
from alround.stages.labels import ProjectLabels

MAX_EARLIER_DETECTORS = 11
ERROR_GROUP_COUNT = 5


@dataclass(frozen=True)
class HoldoutEvaluator:
    log: list[LogEntry]
    tiles: TileSet
    labels: ProjectLabels
    registry: DetectorRegistry
    runner: Runner

    def score_detector(
        self, round_name: str, detector: TrainedDetector, earlier_entries: Sequence[LogEntry]
    ) -> HoldoutScore | None:
        """Return the detector's AP50 and learning curve, or None if no evaluation object exists.

        `earlier_entries` are the rounds whose detectors can run on `tiles`, oldest first.
        """
        tile_indices = self.tiles.filter_usable(sorted(self._class_weights))
        geometry = detector.record.geometry
        labels = get_tile_labels(self.tiles.table, self.labels.ledger, tile_indices, geometry)
        samples, weights = self._predict_samples(detector.record, detector.classes, labels)
        if (ap50 := compute_ap50(samples, weights)) is None:
            return None

        entry_by_size = {
            entry.counts["trained_on"]: (entry, entry.detector)
            for entry in earlier_entries
            if entry.detector and entry.counts["trained_on"] < detector.training_tile_count
        }
        history, previous_samples = [], None
        for size in sorted(entry_by_size)[-MAX_EARLIER_DETECTORS:]:
            entry, stored = entry_by_size[size]
            stored = stored.model_copy(update={"geometry": geometry})
            previous_samples, previous_weights = self._predict_samples(
                stored, entry.classes, labels
            )
            history.append(
                (entry.round, size, compute_ap50(previous_samples, previous_weights) or 0)
            )
        class_aps = compute_class_aps(samples, weights=weights)
        return HoldoutScore(
            version=self.labels.holdout_version,
            tiles=len(labels),
            ap50=ap50,
            by_class={detector.classes[index]: round(ap, 1) for index, ap in class_aps.items()},
            history=[*history, (round_name, detector.training_tile_count, ap50)],
            gain_error=estimate_gain_error(previous_samples, samples, weights)
            if previous_samples
            else None,
        )

    @cached_property
    def _class_weights(self) -> dict[int, Array]:
        """By evaluation tile index: its weight in each class's AP.

        A class is measured on one round's sample. The tiles of earlier samples could not be drawn
        again, and so each represents itself.
        """
        ledger = self.labels.ledger
        entries = [entry for entry in self.log if get_assignments([entry], "evaluation")]
        sample_by_key = {
            ledger.get_class_key(name): sample_index
            for sample_index, entry in enumerate(entries)
            for name in entry.evaluated_classes
        }
        samples = np.array([sample_by_key.get(ledger.get_class_key(c), 0) for c in ledger.classes])
        return {
            index: np.where(samples == sample_index, assignment.weight, samples > sample_index)
            for sample_index, entry in enumerate(entries)
            for assignment in get_assignments([entry], "evaluation")
            for index in self.tiles.table.find_within(
                assignment.scene, assignment.view.window
            ).tolist()
        }

    def _predict_samples(
        self, stored: DetectorFile, detector_classes: list[str], labels: dict[int, TileLabels]
    ) -> tuple[EvaluationSamples, Array]:
        """Return the samples, and their (samples, classes) weights."""
        predictor, tiles = self.registry.prepare_predictor(stored, self.tiles, list(labels))
        ledger = self.labels.ledger
        class_index = build_class_index(ledger.classes)
        lookup = np.array([class_index.get(ledger.get_class_key(c), -1) for c in detector_classes])
        weights = [self._class_weights[index] for index in tiles.filter_usable(list(labels))]
        samples = to_evaluation_samples(
            sample._replace(
                detections=sample.detections._replace(classes=lookup[sample.detections.classes])
            )
            for sample in predict_samples(predictor, tiles, labels, self.runner)
        )
        return samples, np.array(weights)


def estimate_gain_error(
    before: EvaluationSamples, after: EvaluationSamples, weights: Array | None = None
) -> float | None:
    """Return the standard error of the AP50 gain over groups of tiles, if each has an object."""
    if len(before) != len(after):  # one detector could not read a scene
        return None
    order = sorted(range(len(after)), key=lambda index: -len(after[index][0].xyxy))
    gains = []
    for start in range(ERROR_GROUP_COUNT):
        group = order[start::ERROR_GROUP_COUNT]
        group_weights = None if weights is None else weights[group]
        ap_before = compute_ap50([before[index] for index in group], group_weights)
        ap_after = compute_ap50([after[index] for index in group], group_weights)
        if ap_before is None or ap_after is None:
            return None
        gains.append(ap_after - ap_before)
    return round(float(np.std(gains, ddof=1) / np.sqrt(len(gains))), 2)
