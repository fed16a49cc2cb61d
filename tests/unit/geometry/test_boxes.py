import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask

from alround.geometry.boxes import (
    compute_areas,
    compute_giou,
    compute_intersections,
    compute_iou,
    compute_paired_iou,
    match_pairs,
    suppress_conflicts,
)


def make_random_xyxy(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 60, (12, 2))
    return np.hstack([corners, corners + rng.uniform(20, 40, (12, 2))])


def to_xywh(xyxy):
    return np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])


RANDOM_XYXY = st.builds(make_random_xyxy, st.integers(0, 2**32 - 1))


@given(RANDOM_XYXY, RANDOM_XYXY)
def test_iou_matches_pycocotools(xyxy_a, xyxy_b):
    expected = mask.iou(to_xywh(xyxy_a), to_xywh(xyxy_b), [0] * len(xyxy_b))
    assert compute_iou(xyxy_a, xyxy_b) == pytest.approx(expected)


@given(RANDOM_XYXY, RANDOM_XYXY)
def test_paired_iou_equals_diagonal_of_iou_matrix(xyxy_a, xyxy_b):
    expected = compute_iou(xyxy_a, xyxy_b).diagonal()
    assert compute_paired_iou(xyxy_a, xyxy_b) == pytest.approx(expected)


@given(st.integers(0, 2**32 - 1), st.integers(0, 9), st.integers(0, 9))
def test_iou_of_touching_empty_and_inverted_boxes_equals_dense_formula(seed, count_a, count_b):
    xyxy_a, xyxy_b = np.split(
        np.random.default_rng(seed).integers(5, size=(count_a + count_b, 4)), [count_a]
    )
    intersections = compute_intersections(xyxy_a, xyxy_b)
    unions = compute_areas(xyxy_a)[:, None] + compute_areas(xyxy_b) - intersections
    np.testing.assert_allclose(compute_iou(xyxy_a, xyxy_b), intersections / unions.clip(min=1))


def test_giou_matches_worked_examples():
    xyxy = np.array([[0, 0, 2, 2], [1, 1, 3, 3], [4, 0, 6, 2]], float)
    assert compute_giou(xyxy[:1], xyxy)[0] == pytest.approx([1, 1 / 7 - 2 / 9, -4 / 12])


def test_match_pairs_maximises_total_score():
    # Greedy matching would take 0.9 and leave the second row unmatched.
    assert np.array_equal(match_pairs(np.array([[0.9, 0.8], [0.7, 0.1]]), 0.5), [[0, 1], [1, 0]])


def test_match_pairs_ignores_scores_below_threshold():
    assert np.array_equal(match_pairs(np.array([[0.6, 0.49], [0.49, 0]]), 0.5), [[0], [0]])


def test_suppress_conflicts_ignores_conflicts_with_suppressed_items():
    conflict_mask = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1]], bool)
    assert suppress_conflicts(conflict_mask).tolist() == [0, 2]
