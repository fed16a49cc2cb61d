import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from alround.catalogue.tiling import build_tile_grid
from alround.compute.partitions import list_partition_groups, list_partitions
from alround.core.tile_table import Tiling
from alround.geometry.sphere import compute_area_mask
from alround.geometry.windows import Window
from testkit.factories import make_north_up_transform, make_scene

seeds = st.integers(0, 2**31 - 1)


def generate_grid(rng):
    """Return up to six scenes of any size, 0.1 degrees apart along the equator."""
    scenes = [
        make_scene(
            f"s{index}", width, height, "EPSG:4326", make_north_up_transform(index / 10, 0, 1e-4)
        )
        for index, (width, height) in enumerate(
            rng.integers(1, 500, (rng.integers(1, 7), 2)).tolist()
        )
    ]
    return build_tile_grid(scenes, Tiling(100, int(rng.integers(50))))


def list_tiles(table):
    return [(table.get_id(index), table.bounds[index].tolist()) for index in range(len(table))]


@given(seeds)
def test_any_tile_numbers_give_those_rows_of_the_entire_table(seed):
    rng = np.random.default_rng(seed)
    grid = generate_grid(rng)
    numbers = np.flatnonzero(rng.random(grid.number_count) < 0.3)
    expected = list_tiles(grid.build_table().take(numbers))
    assert list_tiles(grid.build_table(numbers)) == expected
    scene_indices = np.unique(grid.find_scenes(numbers))
    assert list_tiles(grid.take(scene_indices).build_table(numbers)) == expected


@given(seeds)
def test_grid_finds_the_same_tiles_within_a_window_as_its_table(seed):
    rng = np.random.default_rng(seed)
    grid = generate_grid(rng)
    name, window = grid.scenes[-1].name, Window(*rng.integers(0, [100, 100, 500, 500]).tolist())
    expected = grid.build_table().find_within(name, window)
    assert grid.find_within(name, window).tolist() == expected.tolist()


@given(seeds)
def test_cropped_grid_has_the_tiles_that_intersect_the_area(seed):
    rng = np.random.default_rng(seed)
    grid = generate_grid(rng)
    west, east = np.sort(rng.uniform(-0.1, 0.6, 2))
    areas = [np.array([shapely.box(west, rng.uniform(-0.1, 0), east, 1)])]
    table = grid.build_table()
    expected = table.take(compute_area_mask(areas, table.bounds))
    cropped = grid.crop(areas)
    assert cropped.scenes == expected.scenes
    assert cropped.tile_count == len(expected)
    assert [tile for part in cropped.iter_tables() for tile in list_tiles(part)] == list_tiles(
        expected
    )
    first_tiles = expected.take(np.unique(expected.scene_indices, return_index=True)[1])
    assert list_tiles(cropped.build_table(cropped.find_first_tiles())) == list_tiles(first_tiles)


def test_tile_is_found_by_its_id():
    grid = generate_grid(np.random.default_rng(0))
    number = grid.number_count - 1
    tile_id = grid.build_table().get_id(number)
    assert grid.find_by_id([tile_id, "t" + "0" * 20]) == {tile_id: number}


def test_grid_of_200_million_tiles_builds_a_table_of_its_last():
    grid = build_tile_grid([make_scene("a", 10**6, 10**6)], Tiling(70, 0))
    assert grid.tile_count > 200_000_000
    table = grid.build_table(np.array([grid.number_count - 1]))
    assert table.get_view(0).window == (10**6 - 70, 10**6 - 70, 70, 70)


@pytest.mark.parametrize("number_count", [1, 129, 10_000, 1_000_001, 250_000_000])
def test_groups_hold_entire_partitions_and_both_cover_every_tile(number_count):
    partitions, groups = list_partitions(number_count), list_partition_groups(number_count)
    for ranges in partitions, groups:
        assert [0, *(part.stop for part in ranges)] == [*(p.start for p in ranges), number_count]
    assert {group.start for group in groups} <= {partition.start for partition in partitions}
