import math

import numpy as np
import pytest

from alround.selection.fdsu import compute_box_uncertainty, compute_fdsu
from testkit.factories import make_boxes, make_proposals

BOX_A = [0, 0, 10, 10]
BOX_B = [20, 0, 30, 10]
BOX_C = [40, 0, 50, 10]


@pytest.mark.parametrize(
    ("confidence", "iou", "expected"),
    [(1, 1, 0), (1, 0, 1), (0, 0, 1), (0.5, 0.5, 0.5), (0.9, 0.6, 0.28)],
)
def test_box_uncertainty_matches_worked_examples(confidence, iou, expected):
    assert compute_box_uncertainty(np.array(confidence), np.array(iou)) == pytest.approx(expected)


def test_fdsu_matches_worked_example():
    # One detection has IoU 0.6 with BOX_A, so u = 0.28. One is unmatched, so u = 1.
    # BOX_B is missed.
    detections = make_boxes([[0, 0, 10, 6], BOX_C], [0.9, 0.2])
    proposals = make_proposals([BOX_A, BOX_B], scores=[0.9, 0.8], weights=[1, 0.5])
    expected = math.log(1 + 0.9 * 0.28 + 0.2) + 0.25 * 0.4 / 10
    assert compute_fdsu(detections, proposals) == pytest.approx(expected)


def test_fdsu_matches_proposal_to_one_detection_only():
    detections = make_boxes([BOX_A, BOX_A], [1, 1])
    assert compute_fdsu(detections, make_proposals([BOX_A])) == pytest.approx(math.log(2))


@pytest.mark.parametrize(("xyxy", "expected"), [([], 0), ([BOX_A], 0.025), ([BOX_A, BOX_B], 0.05)])
def test_fdsu_without_detections_grows_with_missed_proposals(xyxy, expected):
    assert compute_fdsu(make_boxes([]), make_proposals(xyxy)) == pytest.approx(expected)


def test_fdsu_ranks_one_uncertain_detection_above_many_low_confidence_detections():
    proposals = make_proposals([BOX_A])
    low_confidence_score = compute_fdsu(make_boxes([BOX_B] * 50, [0.002] * 50), proposals)
    assert low_confidence_score < compute_fdsu(make_boxes([BOX_A], [0.5]), proposals)
