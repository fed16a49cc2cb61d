import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alround.arrays import normalise_l2
from alround.selection.ocds import Coverage

X, Y, Z = np.eye(3, dtype=np.float32)
ORTHOGONAL_KERNEL = math.exp(-2)


@pytest.fixture
def coverage():
    return Coverage(np.array([X, Y, Z]), np.array([3, 2, 1], np.float32))


def test_ocds_matches_worked_example(coverage):
    # Tile 1 duplicates tile 0, so it comes last.
    picks = coverage.select_tiles([X[None], X[None], Y[None], Z[None]], np.array([4]))
    indices, gains = zip(*picks, strict=True)
    assert indices == (0, 2, 3, 1)
    assert gains == pytest.approx(
        [3 + 3 * ORTHOGONAL_KERNEL, 2 * (1 - ORTHOGONAL_KERNEL), 1 - ORTHOGONAL_KERNEL, 0]
    )


def test_ocds_gains_nothing_from_covered_objects(coverage):
    coverage.add_tiles([np.array([X, Y])])
    picks = coverage.select_tiles([X[None], Z[None]], np.array([1]))
    assert picks == [(1, pytest.approx(1 - ORTHOGONAL_KERNEL))]


@given(st.integers(0, 2**31 - 1))
def test_lazy_greedy_equals_plain_greedy(seed):
    rng = np.random.default_rng(seed)
    tiles = [normalise_l2(rng.normal(size=(rng.integers(1, 5), 6))) for _ in range(15)]
    objects = np.concatenate(tiles)
    weights = rng.random(len(objects))
    similarities = np.array(
        [np.exp(-((tile[:, None] - objects) ** 2).sum(-1)).max(0) for tile in tiles]
    )
    max_similarities = np.zeros(len(objects))
    expected = []
    for _ in range(6):
        gains = (similarities - max_similarities).clip(min=0) @ weights
        expected.append(int(gains.argmax()))
        max_similarities = np.maximum(max_similarities, similarities[expected[-1]])

    picks = Coverage(objects, weights).select_tiles(tiles, np.array([6]))
    assert [index for index, _ in picks] == expected


def test_common_tile_is_taken_from_the_stratum_that_has_no_rare_one(coverage):
    picks = coverage.select_tiles(
        [X[None], X[None], Z[None]], np.array([1, 1]), np.array([0, 1, 0])
    )
    assert [index for index, _ in picks] == [1, 2]
