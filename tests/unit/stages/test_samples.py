"""Evaluation counts a class only on the tiles that were searched for it."""

import numpy as np
import pytest

from alround.detectors.interface import TileLabels
from alround.evaluation.average_precision import compute_class_aps
from alround.stages.detect.samples import TileSample, to_evaluation_samples
from testkit.factories import make_boxes

NO_BOXES = np.zeros((0, 4))
XYXY = [[0, 0, 10, 10], [20, 20, 30, 30]]
LABELS = make_boxes(XYXY, classes=[0, 1])
DETECTIONS = make_boxes(XYXY, [0.5, 0.5], [0, 1])


def compute_aps(labels, detections, searched_mask):
    """Return the AP by class of this tile, and of a fully searched one with no errors."""
    samples = [
        TileSample(TileLabels(labels, NO_BOXES, np.array(searched_mask)), detections, NO_BOXES),
        TileSample(TileLabels(LABELS, NO_BOXES, np.ones(2, bool)), DETECTIONS, NO_BOXES),
    ]
    return compute_class_aps(to_evaluation_samples(samples))


@pytest.mark.parametrize(
    ("searched_mask", "expected"),
    [([True, True], {0: 50, 1: 50}), ([True, False], {0: 50, 1: 100})],
)
def test_unmatched_detection_is_false_positive_only_if_class_was_searched(searched_mask, expected):
    detections = make_boxes(XYXY, [0.9, 0.9], [0, 1])
    assert compute_aps(make_boxes([]), detections, searched_mask) == expected


def test_undetected_label_of_unsearched_class_is_not_counted():
    class_aps = compute_aps(LABELS, make_boxes([]), [True, False])
    assert class_aps == pytest.approx({0: 50, 1: 100}, abs=1)
