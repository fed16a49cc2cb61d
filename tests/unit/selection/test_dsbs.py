import numpy as np
import pytest

from alround.selection.dsbs import (
    compute_fitted_mask,
    select_classes_to_switch,
    select_distinct_proposals,
    suppress_duplicates,
    switch_boxes,
)
from testkit.factories import make_boxes, make_proposals

BOX_A = [0, 0, 10, 10]
BOX_B = [20, 0, 30, 10]
BOX_C = [40, 0, 50, 10]
# GIoU is 0.8 and 0.9 with BOX_A, which matches once, and 0.4 with BOX_B, below the threshold.
DETECTIONS = make_boxes([[0, 0, 10, 8], [0, 0, 10, 9], [20, 0, 30, 4]], [0.9, 0.8, 0.7], [2, 1, 0])


def test_switch_boxes_replaces_only_best_match_above_threshold():
    switched = switch_boxes(DETECTIONS, make_proposals([BOX_B, BOX_A]))
    assert switched.xyxy.tolist() == [[0, 0, 10, 8], BOX_A, [20, 0, 30, 4]]


def test_switch_boxes_keeps_classes_and_scores():
    switched = switch_boxes(DETECTIONS, make_proposals([BOX_B, BOX_A]))
    assert switched.classes.tolist() == [2, 1, 0]
    assert switched.scores.tolist() == [0.9, 0.8, 0.7]


def test_switch_boxes_skips_unlisted_classes():
    switched = switch_boxes(DETECTIONS, make_proposals([BOX_A]), [0, 2])
    assert switched.xyxy.tolist() == DETECTIONS.xyxy.tolist()


@pytest.mark.parametrize(("default", "expected"), [(False, [0]), (True, [0, 3])])
def test_adaptive_schedule_decides_per_class(default, expected):
    # The classes have a large gain, a small gain, a loss, and matches in only one tile.
    fitted_counts = np.array([[[3, 9, 5, 9], [5, 10, 2, 1]], [[4, 9, 5, 0], [5, 10, 5, 0]]])
    assert select_classes_to_switch(fitted_counts, switch_by_default=default) == expected


@pytest.mark.parametrize(("classes", "expected"), [((), [0, 1, 0]), (None, [1, 1, 0])])
def test_fitted_mask_follows_the_switched_classes(classes, expected):
    detections = make_boxes([[0, 0, 10, 7], BOX_B])
    labels = make_boxes([BOX_A, BOX_B, BOX_C], classes=[1, 0, 0])
    fitted_mask = compute_fitted_mask(detections, make_proposals([BOX_A]), labels, classes)
    assert fitted_mask.tolist() == expected


def test_suppress_duplicates_keeps_one_class_per_object():
    detections = make_boxes([BOX_A, BOX_A, BOX_B], [0.5, 0.45, 0.4], [0, 1, 1])
    assert suppress_duplicates(detections).scores.tolist() == [0.5, 0.4]


@pytest.mark.parametrize(
    ("allowed_mask", "max_count", "expected"),
    [
        pytest.param([True] * 4, 10, [0, 2], id="drops nested and low-scoring"),
        pytest.param([True] * 4, 1, [0], id="stops at max_count"),
        pytest.param([False, False, True, True], 10, [2, 3], id="compares allowed scores only"),
    ],
)
def test_select_distinct_proposals_filters_prelabels(allowed_mask, max_count, expected):
    proposals = make_proposals([BOX_A, [1, 1, 5, 5], BOX_B, BOX_C], scores=[0.8, 0.7, 0.6, 0.3])
    indices = select_distinct_proposals(proposals, np.array(allowed_mask), max_count)
    assert indices.tolist() == expected
