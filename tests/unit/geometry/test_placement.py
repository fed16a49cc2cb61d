"""Areas and geometries, beside pyproj's geodesic areas."""

import numpy as np
import pyproj
import pytest
import shapely

from alround.geometry.instances import Instances
from alround.geometry.placement import place_instances
from alround.geometry.raster_header import RasterHeader

HEADERS = {
    "utm": RasterHeader(1000, 1000, "EPSG:32611", (0.5, 0, 3e5, 0, -0.5, 4e6)),
    "web mercator": RasterHeader(1000, 1000, "EPSG:3857", (1, 0, 1e6, 0, -1, 1e7)),
    "degrees, south up": RasterHeader(1000, 1000, "EPSG:4326", (1e-5, 0, 10, 0, 1e-5, 60)),
    "feet, rotated": RasterHeader(1000, 1000, "EPSG:2229", (1.6, 1.2, 6.5e6, 1.2, -1.6, 1.8e6)),
    "antimeridian": RasterHeader(1000, 1000, "EPSG:4326", (1e-5, 0, 179.9998, 0, -1e-5, -17)),
}
RING = shapely.Point(30, 30).buffer(20).difference(shapely.Point(30, 30).buffer(10))
SHAPES = [None, shapely.Polygon([(20, 10), (60, 50), (50, 60), (10, 20)]), RING]


@pytest.mark.parametrize("header", HEADERS.values(), ids=HEADERS)
def test_area_is_that_of_the_true_shape_on_the_ellipsoid(header):
    xyxy = np.array([[10.0, 10, 50, 30], [10, 10, 60, 60], [10, 10, 50, 50]])
    boxes = Instances.from_xyxy(xyxy, np.array(SHAPES))
    placed = place_instances([header], np.zeros(3, int), boxes)
    shapes = shapely.from_wkb(placed.wkb)
    # A clockwise shell would have a negative area.
    expected = [pyproj.Geod(ellps="WGS84").geometry_area_perimeter(shape)[0] for shape in shapes]
    assert placed.areas_m2 == pytest.approx(expected, rel=1e-4)
    assert placed.areas_m2 / boxes.compute_areas() == pytest.approx([expected[0] / 800] * 3, 1e-3)
    assert placed.bounds == pytest.approx(shapely.bounds(shapes))
