from copy import deepcopy

import numpy as np
import pytest

from alround.compute.tile_set import CacheCounts
from alround.core.scenes import RejectedScene
from tests.unit.compute.support import make_tile_set, open_all_scenes

UPDATE_BY_METHOD = {
    "with_opened_scenes": open_all_scenes,
    "with_counts_added": lambda tiles: tiles.with_counts_added(CacheCounts(cached_tiles=1)),
    "with_mask": lambda tiles: tiles.with_mask(np.array([True, False, True, True])),
    "with_empty_tiles": lambda tiles: tiles.with_empty_tiles([1]),
    "with_rejects": lambda tiles: tiles.with_rejects([RejectedScene("0001", "is corrupt")]),
}


@pytest.fixture
def tiles():
    return make_tile_set(4)


def copy_state(tiles):
    return deepcopy((tiles.usable_indices, tiles.rejects, tiles.opened_scenes, tiles.counts))


@pytest.mark.parametrize("method", UPDATE_BY_METHOD)
def test_tile_set_update_leaves_original_unchanged(tiles, method):
    initial_state = copy_state(tiles)
    updated_tiles = UPDATE_BY_METHOD[method](tiles)
    assert copy_state(tiles) == initial_state != copy_state(updated_tiles)


@pytest.mark.parametrize("method", ["with_mask", "with_empty_tiles", "with_rejects"])
def test_tile_set_exclusion_makes_tile_unusable(tiles, method):
    assert UPDATE_BY_METHOD[method](tiles).filter_usable([3, 1, 0]) == [3, 0]


def test_tile_set_counts_each_empty_tile_once(tiles):
    assert tiles.with_empty_tiles([0, 1]).with_empty_tiles([1, 2]).counts.empty_tiles == 3
