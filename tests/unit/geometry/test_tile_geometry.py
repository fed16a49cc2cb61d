"""Mapping a tile to its scene's pixels, and to longitude and latitude."""

import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from alround.geometry.georeferencing import GLOBAL_BOUNDS, project_to_lonlat
from alround.geometry.raster_header import RasterHeader
from alround.geometry.windows import TileView, Window
from testkit.factories import make_north_up_transform, make_scene


@given(st.integers(1, 900), st.integers(1, 900), st.booleans())
def test_tile_view_maps_boxes_to_scene_and_back(width, height, flipped):
    view = TileView(Window(30, 70, 400, 200), width, height, flipped)
    boxes = np.array([[0, 0, width, height], [0, 0, width / 2, height / 4]])
    corner_box = [30, 220, 230, 270] if flipped else [30, 70, 230, 120]
    assert view.to_scene(boxes) == pytest.approx(np.array([view.window.xyxy, corner_box]))
    assert view.from_scene(view.to_scene(boxes)) == pytest.approx(boxes, abs=1e-9)


def test_project_to_lonlat_splits_footprint_at_antimeridian():
    transform = make_north_up_transform(650_000, 5_800_000, 100)
    header = make_scene("a", 1000, 1000, "EPSG:32660", transform).header
    (footprint,) = project_to_lonlat(header, [shapely.box(0, 0, 1000, 1000)])
    assert len(footprint.geoms) == 2
    area_m2, _ = pyproj.Geod(ellps="WGS84").geometry_area_perimeter(footprint)
    assert area_m2 == pytest.approx(1e10, rel=0.002)


def make_skewed_antimeridian_header(rng):
    """Return a scene of 1000 x 1000 pixels in degrees, with its centre at longitude 180."""
    linear_part = (np.diag([1, -1]) + rng.uniform(-0.4, 0.4, (2, 2))) * rng.uniform(1e-4, 1e-2)
    origin = [180, rng.uniform(-60, 60)] - linear_part @ [500, 500]
    transform = np.column_stack([linear_part, origin]).ravel()
    return RasterHeader(1000, 1000, "EPSG:4326", tuple(transform))


def test_project_to_lonlat_returns_valid_shapes_for_skewed_scenes_at_antimeridian():
    # Rounding error that leaves a ring unclosed occurs in only a fraction of such scenes.
    rng = np.random.default_rng(0)
    for _ in range(200):
        header = make_skewed_antimeridian_header(rng)
        (footprint,) = project_to_lonlat(header, [shapely.box(0, 0, 1000, 1000)])
        assert footprint.is_valid
        assert shapely.box(*GLOBAL_BOUNDS).covers(footprint)
        pixel_area = abs(np.linalg.det(np.reshape(header.transform, (2, 3))[:, :2]))
        assert footprint.area == pytest.approx(pixel_area * 1000**2)
