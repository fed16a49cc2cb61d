import numpy as np
import pytest
from scipy.stats import kstest

from alround.core.tile_table import Tiling
from alround.selection.sampling import compute_priorities, compute_thresholds
from testkit.factories import build_tile_table, make_scene

TABLE = build_tile_table([make_scene(name, 6400, 6400) for name in "ab"], Tiling(64, 0))


def test_priorities_are_uniform_and_independent_between_seeds_scenes_and_neighbours():
    priorities = compute_priorities(TABLE, 0)
    assert kstest(priorities, "uniform").pvalue > 0.01
    others = [compute_priorities(TABLE, 1), *(np.roll(priorities, n) for n in (1, 100, 10_000))]
    assert np.abs(np.corrcoef([priorities, *others])[0, 1:]).max() < 0.03


def test_priority_does_not_depend_on_the_other_tiles():
    indices = np.array([10_001, 15_000])
    expected = compute_priorities(TABLE, 0)[indices]
    assert compute_priorities(TABLE.take(indices), 0).tolist() == expected.tolist()


@pytest.mark.parametrize("sample_size", [1, 30, 4000])
def test_threshold_gives_at_least_the_sample_size(sample_size):
    threshold = compute_thresholds(sample_size, len(TABLE))
    sizes = [(compute_priorities(TABLE, seed) < threshold).sum() for seed in range(30)]
    assert sample_size <= min(sizes) <= max(sizes) < 1.2 * sample_size + 90


def test_threshold_of_an_empty_sample_is_zero():
    assert compute_thresholds(0, 100) == 0
