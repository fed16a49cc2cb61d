"""Comparing the boxes of two regions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alround.core.labels import LabelledRegion
from alround.geometry.windows import Window

WINDOW = Window(0, 0, 100, 100)


def make_region(left_edges, classes=None, window=WINDOW):
    xyxy = np.array([[left, 10, left + 9, 19] for left in left_edges], float).reshape(-1, 4)
    classes = list(classes or "a" * len(xyxy))
    return LabelledRegion("a.tif", window, xyxy, classes, np.zeros(len(xyxy), bool))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (make_region([]), make_region([]), True),
        (make_region([10]), make_region([]), False),
        (make_region([10]), make_region([11]), True),
        (make_region([10]), make_region([11.5]), False),
        (make_region([10, 50], "ab"), make_region([50, 10], "BA"), True),
        (make_region([10, 50], "ab"), make_region([50, 10], "ab"), False),
        # Every box has a counterpart, but two must share one.
        (make_region([10, 10, 50]), make_region([10, 50, 50]), False),
        # Pairing the nearest boxes first would leave 10 and 12 unmatched.
        (make_region([11, 10]), make_region([11, 12]), True),
        (make_region([10, 80]), make_region([10], window=Window(0, 0, 50, 50)), True),
    ],
)
def test_has_same_boxes_matches_one_to_one_within_tolerance(first, second, expected):
    assert first.has_same_boxes(second, tolerance_px=1) == expected
    assert second.has_same_boxes(first, tolerance_px=1) == expected


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), max_size=5))
def test_has_same_boxes_agrees_with_sorted_pairing(edge_pairs):
    # Boxes that differ along one axis have a matching exactly if they match in sorted order.
    left_edges = np.reshape(edge_pairs, (-1, 2)).T
    expected = (np.abs(np.subtract(*np.sort(left_edges))) <= 1).all()
    first, second = map(make_region, left_edges)
    assert first.has_same_boxes(second, tolerance_px=1) == expected
