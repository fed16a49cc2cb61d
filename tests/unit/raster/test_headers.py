import numpy as np
import pytest
from PIL import Image
from rasterio.control import GroundControlPoint

from testkit.factories import GEOREFERENCING, make_noise, write_raster
from tests.support.archives import load_catalogue


@pytest.fixture
def expected_bounds(tmp_path):
    path = write_raster(tmp_path / "reference.tif", make_noise(), **GEOREFERENCING)
    return load_catalogue(path).grid.build_table().bounds


@pytest.fixture
def png_with_world_file(tmp_path):
    Image.fromarray(make_noise().transpose(1, 2, 0)).save(tmp_path / "a.PNG")
    (tmp_path / "a.PGW").write_text("0.5\n0\n0\n-0.5\n500000.25\n3799999.75\n")
    return tmp_path / "a.PNG"


def test_control_points_georeference_scene(tmp_path, expected_bounds):
    points = [
        GroundControlPoint(row, column, *GEOREFERENCING["transform"] @ (column, row))
        for row, column in [(0, 0), (0, 120), (100, 0), (100, 120)]
    ]
    path = write_raster(tmp_path / "a.tif", make_noise(), gcps=points, crs=GEOREFERENCING["crs"])
    assert np.allclose(
        load_catalogue(path).grid.build_table().bounds, expected_bounds, rtol=0, atol=1e-8
    )


def test_world_file_georeferences_scene_with_spec_crs(png_with_world_file, expected_bounds):
    bounds = load_catalogue(png_with_world_file, crs="EPSG:32611").grid.build_table().bounds
    assert np.allclose(bounds, expected_bounds, rtol=0, atol=1e-8)


def test_world_file_without_crs_gives_no_bounds(png_with_world_file):
    assert np.isnan(load_catalogue(png_with_world_file).grid.build_table().bounds).all()
