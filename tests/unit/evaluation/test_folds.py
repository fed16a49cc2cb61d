import numpy as np
import pytest

from alround.core.tile_table import Tiling
from alround.evaluation.folds import split_into_folds
from testkit.factories import build_tile_table, make_north_up_transform, make_scene


@pytest.fixture(scope="module")
def paired_tile_folds():
    """Folds of ten tiles. Tiles 2k and 2k + 1 show the same location or the same image."""
    scenes = []
    for location in range(4):
        transform = make_north_up_transform(500_000 + 999 * location, 4e6, 1)
        scenes += [
            make_scene(f"{location}-{year}", 100, 100, "EPSG:32611", transform) for year in range(2)
        ]
    scenes += [make_scene(name, 100, 100, content="same") for name in "xy"]
    return list(split_into_folds(build_tile_table(scenes, Tiling(100, 0)), 3))


def test_folds_validate_each_tile_once(paired_tile_folds):
    validation_indices = np.concatenate([indices for indices, _ in paired_tile_folds])
    assert sorted(validation_indices) == list(range(10))


def test_folds_never_split_location_between_training_and_validation(paired_tile_folds):
    for validation_indices, training_indices in paired_tile_folds:
        assert len(validation_indices) + len(training_indices) == 10
        assert set(validation_indices // 2).isdisjoint(training_indices // 2)


def test_folds_of_one_scene_share_no_pixels():
    tiles = build_tile_table([make_scene("a", 100, 900)], Tiling(100, 20))
    for validation_indices, training_indices in split_into_folds(tiles, 3):
        assert np.abs(validation_indices[:, None] - training_indices).min() == 2
