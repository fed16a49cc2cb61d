import numpy as np
import pytest

from alround.core.tile_table import Tiling
from alround.selection.farthest_point import compute_tile_positions, select_by_geography
from alround.selection.pool import Pool
from testkit.factories import build_tile_table, make_north_up_transform, make_scene


def make_scene_at(name, lon, lat):
    return make_scene(name, 100, 100, "EPSG:4326", make_north_up_transform(lon, lat, 1e-5))


def select_scene_names(scenes, batch_size, covered_names=(), seed=0):
    tiles = build_tile_table(sorted(scenes, key=lambda scene: scene.name), Tiling(100, 0))
    scene_names = [scene.name for scene in tiles.scenes]
    covered_mask = np.isin(scene_names, list(covered_names))[tiles.scene_indices]
    pool = Pool.from_masks(~covered_mask, covered_mask, np.zeros(len(tiles), int), 0.7, seed)
    selection = select_by_geography(pool, batch_size, compute_tile_positions(tiles), np.arange(0))
    return [tiles.get_scene(tile.tile_index).name for tile in selection]


@pytest.mark.parametrize("seed", range(5))
def test_geographic_selection_balances_locations_with_several_dates(seed):
    scenes = [make_scene_at(f"{lon}-{date}", lon, 50) for lon in (1, 2) for date in range(5)]
    names = select_scene_names(scenes, 6, seed=seed)
    assert len(set(names)) == 6
    assert sorted(name[0] for name in names) == [*"111222"]


@pytest.mark.parametrize(
    "locations",
    [
        pytest.param({"covered": (179.9, 0), "near": (-179.9, 0), "far": (170, 0)}, id="180"),
        pytest.param({"covered": (0, 80), "near": (10, 80), "far": (0, 77)}, id="arctic"),
    ],
)
def test_geographic_selection_measures_distance_on_sphere(locations):
    scenes = [make_scene_at(name, *lonlat) for name, lonlat in locations.items()]
    assert select_scene_names(scenes, 1, covered_names=["covered"]) == ["far"]


def test_geographic_selection_treats_image_copies_as_one_location():
    scenes = [
        make_scene(f"{image}{copy}", 100, 100, content=image) for image in "abc" for copy in "123"
    ]
    assert sorted(name[0] for name in select_scene_names(scenes, 3)) == [*"abc"]
