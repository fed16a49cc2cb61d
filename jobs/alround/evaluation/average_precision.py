"""Matching of detections to labels, and average precision."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.geometry.boxes import compute_areas, compute_intersections
from alround.geometry.instances import Instances, compute_iou

# COCO's limit of 100 per image would count a dense tile's other objects as missed.
MAX_DETECTIONS = 2000
COCO_IOUS = tuple(np.linspace(0.5, 0.95, 10))
RECALL_THRESHOLDS = np.linspace(0, 1, 101)

# Per image: its labels, (N, 4) ignored regions, and its detections in descending confidence.
EvaluationSamples = Sequence[tuple[Instances, Array, Instances]]


class MatchResults(NamedTuple):
    """Arrays with one element per detection, without false positives in ignored regions."""

    confidence: Array
    correct: Array  # true-positive mask
    classes: Array
    sample_indices: Array


def match_detections(samples: EvaluationSamples, min_iou: float = 0.5) -> MatchResults:
    """Match detections greedily by confidence. The first on a label of its class is correct."""
    return _match_at_thresholds(samples, [min_iou])[0]


def _match_at_thresholds(
    samples: EvaluationSamples, min_ious: Sequence[float]
) -> list[MatchResults]:
    """Return `match_detections` for each of `min_ious`, with each IoU computed once."""
    rows_by_threshold = [
        [(np.zeros(0), np.zeros(0, bool), *np.zeros((2, 0), int))] for _ in min_ious
    ]
    for sample_index, (labels, ignored_xyxy, detections) in enumerate(samples):
        detections = detections.take(np.arange(min(len(detections.xyxy), MAX_DETECTIONS)))
        same_class_mask = detections.classes[:, None] == labels.classes
        ious = compute_iou(detections, labels, min(min_ious)) * same_class_mask
        ignored_areas = compute_intersections(detections.xyxy, ignored_xyxy).max(axis=1, initial=0)
        box_areas = compute_areas(detections.xyxy)
        for rows, min_iou in zip(rows_by_threshold, min_ious, strict=True):
            correct_mask = _compute_correct_mask(ious.copy(), min_iou)
            mask = correct_mask | (ignored_areas <= min_iou * box_areas)
            columns = detections.scores[mask], correct_mask[mask], detections.classes[mask]
            rows.append((*columns, np.full(mask.sum(), sample_index)))
    return [
        MatchResults(*map(np.concatenate, zip(*rows, strict=True))) for rows in rows_by_threshold
    ]


def compute_class_aps(
    samples: EvaluationSamples, min_iou: float = 0.5, weights: Array | None = None
) -> dict[int, float]:
    """Return COCO average precision, from 0 to 100, by class index, for classes with labels.

    With (samples, classes) `weights`, each sample counts as that many copies of itself.
    """
    return _integrate_precision(samples, match_detections(samples, min_iou), weights)


def _integrate_precision(
    samples: EvaluationSamples, matches: MatchResults, weights: Array | None
) -> dict[int, float]:
    order = np.argsort(-matches.confidence, kind="stable")
    label_classes = np.concatenate([np.arange(0), *(labels.classes for labels, _, _ in samples)])
    label_samples = np.repeat(np.arange(len(samples)), [len(each[0].xyxy) for each in samples])
    class_aps = {}
    for class_index in np.unique(label_classes).tolist():
        sample_weights = np.ones(len(samples)) if weights is None else weights[:, class_index]
        if not (label_count := sample_weights[label_samples[label_classes == class_index]].sum()):
            continue
        class_order = order[matches.classes[order] == class_index]
        class_order = class_order[sample_weights[matches.sample_indices[class_order]] > 0]
        detection_weights = sample_weights[matches.sample_indices[class_order]]
        true_positive_counts = (matches.correct[class_order] * detection_weights).cumsum()
        precisions = np.append(true_positive_counts / detection_weights.cumsum(), 0)
        interpolated_precisions = np.maximum.accumulate(precisions[::-1])[::-1]
        recalls = (true_positive_counts / label_count).round(12)  # sums of weights are inexact
        recall_indices = np.searchsorted(recalls, RECALL_THRESHOLDS)
        class_aps[class_index] = float(100 * interpolated_precisions[recall_indices].mean())
    return class_aps


def compute_ap50(samples: EvaluationSamples, weights: Array | None = None) -> float | None:
    """Return `compute_mean_ap` at IoU 0.5."""
    return compute_mean_ap(samples, [0.5], weights)


def compute_mean_ap(
    samples: EvaluationSamples, ious: Sequence[float] = COCO_IOUS, weights: Array | None = None
) -> float | None:
    """Return AP from 0 to 100, averaged over classes and `ious`, or None without labels."""
    aps = [
        ap
        for matches in _match_at_thresholds(samples, ious)
        for ap in _integrate_precision(samples, matches, weights).values()
    ]
    return round(float(np.mean(aps)), 1) if aps else None


def _compute_correct_mask(ious: Array, min_iou: float) -> Array:
    """`ious` is (detections, labels), and is overwritten."""
    correct_mask = np.zeros(len(ious), bool)
    for detection_index in np.flatnonzero((ious >= min_iou).any(axis=1)):
        label_index = ious[detection_index].argmax()
        if ious[detection_index, label_index] >= min_iou:
            correct_mask[detection_index] = True
            ious[:, label_index] = 0
    return correct_mask
