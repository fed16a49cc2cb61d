import numpy as np
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alround.catalogue.tiling import build_tile_grid
from alround.core.scenes import compute_tile_id
from alround.core.tile_table import Tiling
from alround.errors import InputError
from alround.geometry.windows import Window
from alround.hashing import hash_values
from testkit.factories import build_tile_table, make_north_up_transform, make_scene

UTM = "EPSG:32611"
METRES_PER_FOOT = 0.3048


@given(st.integers(1, 20_000), st.integers(64, 2048), st.floats(0, 0.5))
def test_tiles_cover_scene_with_at_least_requested_overlap(width, tile_size, overlap_fraction):
    overlap = int(tile_size * overlap_fraction)
    tiles = build_tile_table([make_scene("a", width, 5)], Tiling(tile_size, overlap))
    offsets = tiles.windows[:, 0]
    assert offsets[0] == 0
    assert offsets[-1] + min(tile_size, width) == width
    assert all(0 < stride <= tile_size - overlap for stride in np.diff(offsets))


def test_tile_id_matches_released_value():
    assert compute_tile_id("2020/a.tif", Window(896, 0, 1024, 1024)) == "t847f7b113d146eec5377"


def test_tile_count_above_limit_raises_before_allocation():
    with pytest.raises(InputError, match="434,013,889 tiles exceed the limit of 250,000,000"):
        build_tile_grid([make_scene("a", 10**6, 10**6)], Tiling(64, 16))


@pytest.mark.parametrize(
    ("crs", "transform", "expected_window_size"),
    [
        (UTM, make_north_up_transform(500_000, 3_800_000, 0.3), (512, 512)),
        (UTM, make_north_up_transform(500_000, 3_800_000, 0.6), (256, 256)),
        (UTM, make_north_up_transform(500_000, 3_800_000, 1.2), (128, 128)),
        ("EPSG:2229", make_north_up_transform(6.4e6, 1.8e6, 0.3 / METRES_PER_FOOT), (512, 512)),
        ("EPSG:3857", make_north_up_transform(0, 8_399_738, 0.6), (512, 512)),  # 60 degrees north
        ("EPSG:4326", make_north_up_transform(10, 60, 0.6 / 111_195), (512, 256)),
        (None, None, (256, 256)),
    ],
)
def test_resolution_gives_tiles_of_equal_size_in_metres(crs, transform, expected_window_size):
    scene = make_scene("a", 2000, 2000, crs, transform)
    view = build_tile_table([scene], Tiling(256, 0, resolution=0.6)).get_view(0)
    assert view.window[2:] == pytest.approx(expected_window_size, rel=0.005)
    assert (view.width, view.height) == (256, 256)


@given(
    st.sampled_from([(32601, 300_000, 6e6), (32660, 690_000, 6e6), (3031, 0, 0), (3413, 9e5, 0)]),
    st.floats(0.1, 300),
    st.floats(0, 7),
)
def test_tile_bounds_contain_entire_footprint(centre, pixel_size_m, angle_radians):
    epsg_code, x, y = centre
    a = pixel_size_m * np.cos(angle_radians)
    b = pixel_size_m * np.sin(angle_radians)
    transform = a, b, x - 300 * (a + b), b, -a, y - 300 * (b - a)
    scene = make_scene("a", 600, 600, f"EPSG:{epsg_code}", transform)
    tiles = build_tile_table([scene], Tiling(400, 0))
    grid_points = np.reshape(np.meshgrid(*[np.linspace(0, 400, 9)] * 2), (2, -1))
    transformer = pyproj.Transformer.from_crs(epsg_code, 4326, always_xy=True)
    for window, (west, south, east, north) in zip(tiles.windows, tiles.bounds, strict=True):
        pixels = np.vstack([grid_points + window[:2, None], np.ones(81)])
        lon, lat = transformer.transform(*np.reshape(transform, (2, 3)) @ pixels)
        assert ((lon - west + 1e-9) % 360 <= east - west + 2e-9).all()
        assert south - 1e-9 <= lat.min() <= lat.max() <= north + 1e-9


@given(st.text(), st.tuples(*[st.integers(0, 10**6)] * 4))
def test_tile_id_is_the_digest_of_the_scene_name_and_window(name, window):
    assert compute_tile_id(name, Window(*window)) == f"t{hash_values(name, window)}"
