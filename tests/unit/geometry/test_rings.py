import numpy as np
import pytest
import shapely
from hypothesis import assume, given
from hypothesis import strategies as st

from alround.geometry.polygons import build_polygons, normalise_shapes
from alround.geometry.rectangles import to_rectangle_shapes
from alround.geometry.rings import compute_quadrilaterals, list_rings
from testkit.factories import make_boxes
from testkit.shapes import make_instances

BOUNDS = 0, 0, 100, 80
COURTYARD = shapely.Point(30, 30).buffer(20).difference(shapely.box(20, 20, 28, 28))
ISLANDS = shapely.MultiPolygon([COURTYARD, shapely.Polygon([(60, 5), (90, 5), (70, 40)])])


def test_list_rings_gives_open_rings_and_none_for_an_upright_box():
    triangle = shapely.Polygon([(0, 0), (4.126, 0), (0, 3)])
    ring = 0, 0, 4.13, 0, 0, 3
    assert list_rings(np.array([None, triangle, None, triangle]), 2) == [(), (ring,), (), (ring,)]


@pytest.mark.parametrize(
    ("shape", "joins_parts", "ring_count"),
    [(COURTYARD, False, 1), (ISLANDS, False, 2), (ISLANDS, True, 1)],
)
def test_list_rings_keeps_holes_and_parts(shape, joins_parts, ring_count):
    (rings,) = list_rings(np.array([shape]), 6, joins_parts=joins_parts)
    restored = shapely.union_all(normalise_shapes(build_polygons(rings)))
    assert len(rings) == ring_count
    assert restored.symmetric_difference(shape).area < 0.01


def test_compute_quadrilaterals_starts_an_upright_box_at_its_top_left():
    corners = compute_quadrilaterals(make_boxes([1, 2, 5, 9]))
    assert corners.tolist() == [[[1, 2], [5, 2], [5, 9], [1, 9]]]


def test_compute_quadrilaterals_keeps_the_first_corner_and_turns_clockwise():
    anticlockwise = shapely.Polygon([(9, 5), (5, 0), (0, 5), (5, 9)])
    corners = compute_quadrilaterals(make_instances([anticlockwise]))
    assert corners.tolist() == [[[9, 5], [5, 9], [0, 5], [5, 0]]]


@given(st.floats(-10, 110), st.floats(-10, 90), st.floats(10, 150), st.floats(0.05, 1.5))
def test_compute_quadrilaterals_covers_most_of_the_visible_part_only(x, y, length, angle):
    shapes = to_rectangle_shapes(np.array([[x, y, length, 12, angle]]))
    visible = shapes[0].intersection(shapely.box(*BOUNDS))
    assume(visible.area > 0.01)
    (corners,) = compute_quadrilaterals(make_instances(shapes), BOUNDS)
    assert ((corners >= 0) & (corners <= BOUNDS[2:])).all()
    assert visible.buffer(1e-6).covers(shapely.Polygon(corners))
    assert shapely.Polygon(corners).area > 0.65 * visible.area
