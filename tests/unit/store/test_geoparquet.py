"""GeoParquet of boxes, as GeoPandas reads it."""

import geopandas
import pytest

from alround.store.geoparquet import build_box_frame, to_geoparquet
from testkit.factories import make_boxes, make_north_up_transform, make_scene

HEADER = make_scene("a.tif", 100, 100, "EPSG:4326", make_north_up_transform(10, 50, 0.01)).header


@pytest.fixture
def path(tmp_path):
    scene_boxes = [
        ("a.tif", HEADER, make_boxes([[0, 0, 10, 20], [80, 80, 90, 90]], [0.5, 0.25], [1, 0])),
        ("b.png", None, make_boxes([[1, 2, 3, 4]])),
    ]
    path = tmp_path / "boxes.parquet"
    path.write_bytes(to_geoparquet(build_box_frame(scene_boxes, ["ship", "crane"])))
    return path


def test_box_file_has_values_and_lonlat_geometry(path):
    frame = geopandas.read_parquet(path)
    assert frame.crs.to_epsg() == 4326
    assert frame.iloc[0].drop("geometry").tolist() == ["a.tif", "crane", 0.5, 0, 0, 10, 20]
    assert frame.geometry[0].bounds == pytest.approx((10, 49.8, 10.1, 50))
    assert frame.geometry.isna().tolist() == [False, False, True]


def test_box_file_can_be_filtered_by_bbox(path):
    frame = geopandas.read_parquet(path, bbox=(10.7, 49, 11, 49.3))
    assert frame["score"].tolist() == [0.25]
