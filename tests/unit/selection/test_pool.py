import numpy as np

from alround.selection.pool import interleave_groups


def test_interleave_groups_takes_one_tile_from_each_group_first():
    group_indices = np.array([0] * 20 + [1, 1, 2])
    tile_indices = interleave_groups(np.arange(23), group_indices)
    assert sorted(group_indices[tile_indices[:5]]) == [0, 0, 1, 1, 2]
