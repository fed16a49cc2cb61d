"""Ground control points and RPCs, from the file to longitude and latitude and back."""

import numpy as np
import pytest
import shapely
from rasterio.control import GroundControlPoint

from alround.geometry.georeferencing import Georeferencer, project_to_lonlat, project_to_pixels
from testkit.factories import GEOREFERENCING, make_noise, open_archive, write_raster
from testkit.servers import get_s3_filesystem
from tests.support.archives import load_catalogue
from tests.support.sensor_models import (
    HEIGHT,
    WIDTH,
    compute_rpc_pixels,
    compute_swath_lonlat,
    make_control_points,
    make_rpcs,
    write_rpc_sidecar,
    write_swath,
)

PIXELS = np.random.default_rng(0).uniform(0, (WIDTH, HEIGHT), (200, 2))


def load_header(uri):
    (scene,) = load_catalogue(uri).scenes.values()
    return scene.header


def convert_to_lonlat(header, pixels):
    return shapely.get_coordinates(project_to_lonlat(header, shapely.points(pixels)))


def convert_to_pixels(header, lonlat):
    return shapely.get_coordinates(project_to_pixels(header, shapely.points(lonlat)))


def assert_has_expected_rpcs(header, **rpc_options):
    lonlat = convert_to_lonlat(header, PIXELS)
    assert np.abs(compute_rpc_pixels(lonlat, **rpc_options) - PIXELS).max() < 0.001
    assert np.abs(convert_to_pixels(header, lonlat) - PIXELS).max() < 0.001


@pytest.mark.parametrize("swath", [{}, {"west": 179.95}, {"pixel_degrees": 1e-6}])
def test_control_points_locate_pixels_in_both_directions(tmp_path, swath):
    header = load_header(write_swath(tmp_path / "a.tif", **swath))
    expected = compute_swath_lonlat(PIXELS, **swath)
    error_px = (convert_to_lonlat(header, PIXELS) - expected) / swath.get("pixel_degrees", 1e-3)
    assert header.error_px > 3
    assert np.abs(error_px).max() < 0.2
    assert np.abs(convert_to_pixels(header, expected) - PIXELS).max() < 0.2


@pytest.mark.parametrize("swath", [{}, {"pixel_degrees": 1e-6}])
def test_control_point_round_trip_returns_same_pixels(tmp_path, swath):
    header = load_header(write_swath(tmp_path / "a.tif", **swath))
    round_trip_pixels = convert_to_pixels(header, convert_to_lonlat(header, PIXELS))
    assert np.abs(round_trip_pixels - PIXELS).max() < 0.05


def test_conflicting_duplicate_control_points_are_dropped(tmp_path):
    points = make_control_points()
    duplicates = [points[3], GroundControlPoint(0, 0, 10.0001, 60.0001)]
    header = load_header(write_swath(tmp_path / "a.tif", points + duplicates))
    assert np.abs(convert_to_pixels(header, compute_swath_lonlat(PIXELS)) - PIXELS).max() < 0.2


def test_control_points_over_limit_are_sampled(tmp_path):
    pixels = np.random.default_rng(1).uniform(0, (WIDTH, HEIGHT), (3000, 2))
    points = np.hstack([pixels[:, ::-1], compute_swath_lonlat(pixels)])
    header = load_header(write_swath(tmp_path / "a.tif", [GroundControlPoint(*p) for p in points]))
    assert len(header.control_points) == 1000
    assert np.abs(convert_to_pixels(header, compute_swath_lonlat(PIXELS)) - PIXELS).max() < 0.2


def test_collinear_control_points_give_no_georeferencing(tmp_path):
    header = load_header(write_swath(tmp_path / "a.tif", make_control_points()[13:26]))
    assert header.transform is None


def test_tile_bounds_contain_distorted_tiles(tmp_path):
    write_swath(tmp_path / "a.tif")
    write_raster(tmp_path / "b.tif", make_noise(), **GEOREFERENCING)
    write_raster(tmp_path / "c.tif", make_noise(), rpcs=make_rpcs())
    tiles = load_catalogue(tmp_path, tileSize=64).grid.build_table()
    for index, bounds in enumerate(tiles.bounds):
        outline = shapely.box(*tiles.get_view(index).window.xyxy).segmentize(2)
        (footprint,) = project_to_lonlat(tiles.get_scene(index).header, [outline])
        assert shapely.box(*bounds).buffer(1e-9).covers(footprint)


@pytest.mark.parametrize("long_off", [-155, 179.9999])
def test_rpc_tags_locate_pixels_in_both_directions(tmp_path, long_off):
    path = write_raster(tmp_path / "a.tif", make_noise(), rpcs=make_rpcs(long_off))
    assert_has_expected_rpcs(load_header(path), long_off=long_off)


def test_distant_point_stays_outside_rpc_scene(tmp_path):
    header = load_header(write_raster(tmp_path / "a.tif", make_noise(), rpcs=make_rpcs()))
    lonlat = np.array([[-155 + 0.00767, 20.0059]])
    assert 0 < compute_rpc_pixels(lonlat)[0, 1] < HEIGHT  # where the polynomial folds back
    assert convert_to_pixels(header, lonlat)[0, 1] < -HEIGHT


def test_rpc_scene_converts_no_shapes(tmp_path):
    header = load_header(write_raster(tmp_path / "a.tif", make_noise(), rpcs=make_rpcs()))
    assert len(project_to_pixels(header, np.array([], object))) == 0


def test_pixel_size_equals_that_of_affine_fit(tmp_path):
    header = load_header(write_swath(tmp_path / "a.tif"))
    pixel_m, expected = Georeferencer([header, header.to_affine_fit()]).pixel_m
    assert np.array_equal(pixel_m, expected)


@pytest.mark.parametrize(
    ("raster_name", "sidecar_name"),
    [
        ("a.tif", "a.RPB"),
        ("A.TIF", "a.Rpb"),
        ("a.jp2", "a_RPC.TXT"),
        ("a.png", "A_Rpc.txt"),
    ],
)
def test_rpc_sidecar_georeferences_scene(tmp_path, raster_name, sidecar_name):
    write_raster(tmp_path / raster_name, make_noise())
    write_rpc_sidecar(tmp_path / sidecar_name)
    assert_has_expected_rpcs(load_header(tmp_path / raster_name))


def test_rpc_text_with_units_and_windows_line_endings_is_read(tmp_path):
    write_raster(tmp_path / "a.tif", make_noise())
    path = write_rpc_sidecar(tmp_path / "a_rpc.txt")
    lines = [line + " pixels" * ("COEFF" not in line) for line in path.read_text().splitlines()]
    path.write_text("\r\n".join(lines), "utf-8-sig")
    assert_has_expected_rpcs(load_header(tmp_path))


def test_rpc_sidecar_of_table_row_is_read(tmp_path):
    write_raster(tmp_path / "a.tif", make_noise())
    write_rpc_sidecar(tmp_path / "a.RPB")
    (tmp_path / "scenes.csv").write_text("href\na.tif\n")
    assert_has_expected_rpcs(load_header(tmp_path / "scenes.csv"))


@pytest.mark.parametrize("sidecar_name", ["a.Rpb", "a_RPC.TXT"])
def test_rpc_sidecar_is_read_from_s3(tmp_path, bucket, sidecar_name):
    raster_path = write_raster(tmp_path / "a.tif", make_noise())
    for path in raster_path, write_rpc_sidecar(tmp_path / sidecar_name):
        get_s3_filesystem().put(str(path), f"{bucket}/in/{path.name}")
    (tile,) = open_archive(f"{bucket}/in")
    assert_has_expected_rpcs(tile.scene.header)


def test_affine_transform_takes_precedence_over_rpc_sidecar(tmp_path):
    write_raster(tmp_path / "a.tif", make_noise(), **GEOREFERENCING)
    expected = load_header(tmp_path)
    write_rpc_sidecar(tmp_path / "a.RPB")
    assert load_header(tmp_path) == expected


@pytest.mark.parametrize("sidecar_name", ["a.RPB", "a_rpc.txt"])
@pytest.mark.parametrize("remaining_fraction", [0, 0.5])
def test_truncated_rpc_sidecar_rejects_scene(tmp_path, sidecar_name, remaining_fraction):
    for name in "ab":
        write_raster(tmp_path / f"{name}.tif", make_noise())
    path = write_rpc_sidecar(tmp_path / sidecar_name)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * remaining_fraction)])
    assert f"{sidecar_name} has no valid RPCs" in dict(load_catalogue(tmp_path).rejects)["a.tif"]
