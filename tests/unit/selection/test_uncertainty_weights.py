import numpy as np
import pytest

from alround.selection.uncertainty_weights import (
    compute_class_weights,
    score_tile,
    summarise_with_uncertainty,
)
from testkit.factories import make_boxes, make_proposals

BOX_A = [0, 0, 10, 10]
BOX_B = [20, 0, 30, 10]
PROPOSALS = make_proposals([BOX_A, BOX_B])
# Both detections have IoU q = 1 with a proposal, so u = (1 - c) / (1 + c).
DETECTIONS = make_boxes([BOX_B, BOX_B], [0.25, 0.04], [0, 1])


def test_summary_adds_class_weighted_uncertainty_to_overlapping_proposal():
    summary = summarise_with_uncertainty(DETECTIONS, PROPOSALS, np.array([1, 10]))
    assert summary.weights[1:] == pytest.approx([1 + 0.5 * 0.6 + 10 * 0.2 * 0.96 / 1.04, 1])


def test_score_tile_returns_fixed_point_totals():
    _, totals = score_tile(DETECTIONS, PROPOSALS, 2)
    assert totals.tolist() == [300_000, 184_615, 2_000_000]


def test_class_weights_equalise_total_uncertainty():
    # Uncertainties are 8 and 0, each plus 1, and objectness is 10: each class gets 4 x 10 / 2.
    assert compute_class_weights(np.array([8e6, 0, 10e6])) == pytest.approx([20 / 9, 20])
