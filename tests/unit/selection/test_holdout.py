"""Holdout leakage tests. Distances are measured with pyproj, independently of `geometry`."""

from functools import cache

import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from alround.core.holdout import Holdout
from alround.core.tile_table import Tiling
from alround.selection.holdout import assign_holdout, sample_holdout
from alround.selection.holdout_units import TrainingConstraints
from alround_specs.round import Holdout as HoldoutSpec
from testkit.factories import build_tile_table, make_north_up_transform, make_scene
from tests.support.archives import load_catalogue

# Longitude, latitude and EPSG code: mid-latitude, antimeridian, Arctic and South Pole.
LOCATIONS = [(-118.2, 34, 32611), (180, -17, 32760), (12, 78, 32633), (0, -89.99, 3031)]
UTM_CRS = "EPSG:32611"


def make_holdout(tiles, batch_size=1, stratum_indices=None, **spec_fields):
    """Sample a holdout, and round-trip it through JSON as the project log does."""
    usable_mask = np.ones(len(tiles), bool)
    if stratum_indices is None:
        stratum_indices = np.zeros(len(tiles), int)
    constraints = TrainingConstraints(usable_mask, batch_size, stratum_indices)
    spec = HoldoutSpec.model_validate(spec_fields)
    holdout = sample_holdout(tiles, spec, usable_mask, constraints)
    return Holdout.model_validate_json(holdout.model_dump_json())


@cache
def get_transformer(source_crs, target_crs):
    return pyproj.Transformer.from_crs(source_crs, target_crs, always_xy=True)


def compute_footprints(tiles, metric_crs):
    footprints = []
    for tile_index, (left, top, width, height) in enumerate(tiles.windows):
        header = tiles.get_scene(tile_index).header
        corners = shapely.get_coordinates(shapely.box(left, top, left + width, top + height))
        xy = np.reshape(header.transform, (2, 3)) @ np.vstack([corners.T, np.ones(5)])
        metric_xy = get_transformer(header.crs, metric_crs).transform(*xy)
        footprints.append(shapely.Polygon(np.transpose(metric_xy)))
    return np.array(footprints)


def measure_min_gap_m(tiles, holdout, metric_crs):
    """Return the shortest distance between an evaluation tile and a training tile."""
    excluded_mask, unit_indices = assign_holdout(tiles, holdout)
    footprints = compute_footprints(tiles, metric_crs)
    evaluation_area = shapely.union_all(footprints[unit_indices >= 0])
    return shapely.distance(evaluation_area, footprints[~excluded_mask]).min()


def make_random_scene(rng, name, crs_names, local_crs):
    """Return a rotated scene of random size and resolution, near the origin of `local_crs`."""
    crs = str(rng.choice(crs_names))
    x, y = get_transformer(local_crs, crs).transform(*rng.uniform(-2500, 2500, 2))
    pixel_size = rng.choice([0.6, 1, 3]) / (1e5 if crs == "EPSG:4326" else 1)
    angle = rng.random()
    cosine = pixel_size * np.cos(angle)
    sine = pixel_size * np.sin(angle)
    return make_scene(name, *rng.integers(100, 700, 2), crs, (cosine, sine, x, sine, -cosine, y))


def make_utm_tiles(side_px, overlap_px):
    scene = make_scene("a", side_px, side_px, UTM_CRS, make_north_up_transform(4e5, 4e6, 0.3))
    return build_tile_table([scene], Tiling(1024, overlap_px))


@pytest.fixture(scope="module")
def overlapping_tiles():
    return make_utm_tiles(30_000, overlap_px=200)


@pytest.fixture(scope="module")
def unbuffered_holdout(overlapping_tiles):
    return make_holdout(overlapping_tiles, blockSize=1200, buffer=0)


@pytest.fixture(scope="module")
def image_tiles():
    """Twenty distinct images with no georeferencing, of one tile each."""
    scenes = [make_scene(f"{index:02}", 50, 50, content=str(index)) for index in range(20)]
    return build_tile_table(scenes, Tiling(64, 0))


@given(st.integers(0, 10**6), st.sampled_from(LOCATIONS), st.integers(0, 100))
def test_holdout_keeps_its_buffer_when_archive_grows(seed, location, overlap_px):
    rng = np.random.default_rng(seed)
    lon, lat, epsg_code = location
    local_crs = f"+proj=aeqd +lon_0={lon} +lat_0={lat}"
    crs_names = [f"EPSG:{epsg_code}", local_crs] + (["EPSG:4326"] if abs(lat) < 80 else [])
    scenes = [make_random_scene(rng, f"{index:02}", crs_names, local_crs) for index in range(24)]
    initial_tiles = build_tile_table(scenes[:12], Tiling(256, overlap_px))
    all_tiles = build_tile_table(scenes, Tiling(256, overlap_px))

    holdout = make_holdout(initial_tiles, batch_size=5)

    initial_mask = assign_holdout(initial_tiles, holdout).excluded_mask
    final_mask = assign_holdout(all_tiles, holdout).excluded_mask
    assert (~initial_mask).sum() >= max(5, len(initial_tiles) * 2 / 3)
    assert np.array_equal(final_mask[: len(initial_tiles)], initial_mask)
    if holdout.ground:
        assert measure_min_gap_m(all_tiles, holdout, local_crs) >= holdout.buffer_m >= 10


def test_holdout_contains_default_fraction_of_tiles(overlapping_tiles, unbuffered_holdout):
    unit_indices = assign_holdout(overlapping_tiles, unbuffered_holdout).unit_indices
    assert (unit_indices >= 0).mean() == pytest.approx(0.15, abs=0.03)


def test_holdout_without_buffer_excludes_overlapping_tiles(overlapping_tiles, unbuffered_holdout):
    assert measure_min_gap_m(overlapping_tiles, unbuffered_holdout, UTM_CRS) > 0


def test_holdout_blocks_depend_on_salt(overlapping_tiles, unbuffered_holdout):
    salted_holdout = make_holdout(overlapping_tiles, blockSize=1200, buffer=0, salt="x")
    assert salted_holdout.ground != unbuffered_holdout.ground


@pytest.mark.parametrize("salt", "abcdefgh")
def test_holdout_of_four_block_archive_is_small_but_not_empty(salt):
    tiles = make_utm_tiles(8000, overlap_px=128)
    assignment = assign_holdout(tiles, make_holdout(tiles, batch_size=20, salt=salt))
    assert (assignment.unit_indices >= 0).sum() >= 6
    assert assignment.excluded_mask.mean() <= 1 / 3


@pytest.mark.parametrize(("batch_size", "expected_count"), [(10, 3), (18, 2), (19, 1), (20, 0)])
def test_holdout_leaves_enough_tiles_for_first_batch(image_tiles, batch_size, expected_count):
    holdout = make_holdout(image_tiles, batch_size)
    assert assign_holdout(image_tiles, holdout).excluded_mask.sum() == expected_count


@pytest.mark.parametrize("salt", "abcd")
def test_holdout_never_empties_stratum(image_tiles, salt):
    stratum_indices = np.arange(20).clip(max=9)  # the first nine strata have one tile each
    holdout = make_holdout(image_tiles, 10, stratum_indices, salt=salt)
    excluded_mask = assign_holdout(image_tiles, holdout).excluded_mask
    assert excluded_mask[:9].sum() == 0
    assert excluded_mask[9:].sum() == 3


def test_holdout_without_crs_excludes_copies_and_world_file_overlaps():
    def make_images(name_prefix, x_offset, content_prefix=""):
        return [
            make_scene(
                f"{name_prefix}{index:02}",
                100,
                100,
                transform=make_north_up_transform(1000 * index + x_offset, 0, 1),
                content=f"{content_prefix}{index}",
            )
            for index in range(20)
        ]

    originals = make_images("a", 0)
    copies = make_images("copy", 100_000)
    overlapping = make_images("shifted", 50, content_prefix="s")
    holdout = make_holdout(build_tile_table(originals, Tiling(64, 0)))

    tiles = build_tile_table(originals + copies + overlapping, Tiling(64, 0))
    # The axes are the three lists, the image and the tile.
    excluded_mask = assign_holdout(tiles, holdout).excluded_mask.reshape(3, 20, 4)
    assert excluded_mask.sum() == 3 * 3 * 4
    assert (excluded_mask == excluded_mask[0, :, :1]).all()


def test_holdout_on_naip_excludes_same_location_in_later_years(data):
    early_tiles = load_catalogue(data / "naip-urban-trees/images/*_201?_*.tif").grid.build_table()
    all_tiles = load_catalogue(data / "naip-urban-trees/images").grid.build_table()
    for salt in "abcde":
        holdout = make_holdout(early_tiles, batch_size=10, salt=salt)
        assert (assign_holdout(all_tiles, holdout).unit_indices >= 0).sum() >= 6
        assert measure_min_gap_m(all_tiles, holdout, "EPSG:3310") > 30
