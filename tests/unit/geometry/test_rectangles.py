import numpy as np
import pytest
import shapely

from alround.geometry import rectangles


def make_rectangles(seed, count=60):
    """Half are on a grid of positions and angles, so that many edges and corners coincide."""
    rng = np.random.default_rng(seed)
    free = rng.uniform([0, 0, 1, 1, -4], [40, 40, 50, 20, 4], (count // 2, 5))
    gridded = rng.integers([0, 0, 1, 1, -4], 5, (count // 2, 5)) * [5, 5, 10, 10, np.pi / 4]
    return np.vstack([free, gridded])


@pytest.mark.parametrize("seed", range(5))
def test_rectangle_iou_equals_that_of_shapely(seed):
    boxes = make_rectangles(seed)
    shapes = rectangles.to_rectangle_shapes(boxes)
    intersections = shapely.area(shapely.intersection(shapes[:, None], shapes, grid_size=1e-7))
    areas = shapely.area(shapes)
    expected = intersections / (areas[:, None] + areas - intersections)
    assert np.allclose(rectangles.compute_rectangle_iou(boxes, boxes), expected, atol=1e-5)


def test_fitted_rectangle_of_a_rectangle_is_itself():
    boxes = make_rectangles(0)
    fitted = rectangles.fit_rectangles(rectangles.to_rectangle_shapes(boxes))
    assert np.allclose(rectangles.compute_rectangle_iou(boxes, fitted).diagonal(), 1)
    assert (fitted[:, 2] >= fitted[:, 3]).all()


def test_aligned_rectangle_is_the_same_shape_within_45_degrees():
    boxes, angles = make_rectangles(0), make_rectangles(1)[:, 4]
    aligned = rectangles.align_rectangles(boxes, angles)
    assert np.allclose(rectangles.compute_rectangle_iou(boxes, aligned).diagonal(), 1)
    assert np.abs(aligned[:, 4] - angles).max() <= np.pi / 4 + 1e-9


def test_rectangle_bounds_equal_those_of_shapely():
    boxes = make_rectangles(0)
    expected = shapely.bounds(rectangles.to_rectangle_shapes(boxes))
    assert np.allclose(rectangles.compute_rectangle_bounds(boxes), expected)


def test_rectangle_iou_of_no_rectangles_is_empty():
    assert rectangles.compute_rectangle_iou(np.zeros((0, 5)), make_rectangles(0)).shape == (0, 60)
