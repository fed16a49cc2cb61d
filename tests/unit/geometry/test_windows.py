"""Merging windows, and finding the boxes in each."""

import numpy as np
import pytest
import shapely

from alround.geometry.instances import Instances
from alround.geometry.windows import (
    MAX_UNINDEXED_WINDOWS,
    Window,
    iter_window_instances,
    merge_grid_windows,
    to_polygons,
)

TILE_SIZE_PX = 8


def make_grid(stride):
    """Return (42, 4) tiles. As in a scene, the last column and row overlap the previous ones."""
    columns, rows = ([*range(0, count * stride, stride), count * stride - 3] for count in (6, 5))
    return np.array([(x, y, TILE_SIZE_PX, TILE_SIZE_PX) for y in rows for x in columns])


@pytest.fixture(params=range(20))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def tiles(rng):
    """A random subset of a random grid, in random order."""
    grid = make_grid(stride=rng.integers(4, TILE_SIZE_PX + 1))
    return rng.permutation(grid)[: rng.integers(1, len(grid))]


def test_merge_grid_windows_contains_each_tile_in_one_rectangle(tiles):
    rectangles = merge_grid_windows(tiles)
    for tile in tiles.tolist():
        assert any(rectangle.contains(Window(*tile)) for rectangle in rectangles)


def test_merge_grid_windows_covers_no_other_pixel(tiles):
    merged_area = shapely.union_all(to_polygons(np.array(merge_grid_windows(tiles))))
    assert merged_area.equals(shapely.union_all(to_polygons(tiles)))


@pytest.mark.parametrize(("stride", "expected"), [(8, (0, 0, 53, 45)), (6, (0, 0, 41, 35))])
def test_merge_grid_windows_returns_one_rectangle_for_entire_grid(stride, expected):
    assert merge_grid_windows(make_grid(stride)) == [expected]


@pytest.mark.parametrize("window_count", [MAX_UNINDEXED_WINDOWS, MAX_UNINDEXED_WINDOWS + 1])
def test_iter_window_instances_matches_polygon_intersection(rng, window_count):
    windows = [Window(*tile) for tile in rng.permutation(make_grid(6))[:window_count].tolist()]
    # With integer corners, many boxes only touch a window.
    corners = rng.integers(-4, 40, (30, 2))
    xyxy = np.hstack([corners, corners + rng.integers(1, 12, (30, 2))]).astype(float)
    results = list(iter_window_instances(Instances.from_xyxy(xyxy), windows))
    assert [window for window, _, _ in results] == windows
    for window, indices, clipped in results:
        intersections = shapely.intersection(shapely.box(*xyxy.T), shapely.box(*window.xyxy))
        assert indices.tolist() == np.flatnonzero(shapely.area(intersections)).tolist()
        assert clipped.xyxy.tolist() == shapely.bounds(intersections[indices]).tolist()


@pytest.mark.parametrize("window_count", [1, MAX_UNINDEXED_WINDOWS + 1])
def test_iter_window_instances_yields_every_window_without_boxes(window_count):
    results = iter_window_instances(Instances.concatenate(), [Window(0, 0, 8, 8)] * window_count)
    assert [clipped.xyxy.shape for _, _, clipped in results] == [(0, 4)] * window_count
