import math

import numpy as np
import pytest

from alround.selection.baselines import compute_entropy, select_core_set


def test_entropy_is_zero_for_certain_detections():
    assert compute_entropy(np.array([0.5, 1, 0])) == pytest.approx(math.log(2))


def test_core_set_selects_farthest_directions_first():
    candidates = np.array([[1, 0.1], [0, 1], [-1, 0], [-1, 0.1]])
    assert select_core_set(candidates, np.array([[2, 0]]), 2) == [2, 1]
