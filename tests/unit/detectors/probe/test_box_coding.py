import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alround.detectors.probe.box_coding import UPRIGHT
from alround.geometry.windows import TileView, Window


@given(st.integers(0, 2**32 - 1))
def test_box_deltas_round_trip(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 60, (2, 12, 2))
    sides = rng.uniform(20, 40, (2, 12, 2))
    proposals_xyxy, targets_xyxy = np.concatenate([corners, corners + sides], axis=-1)
    deltas = UPRIGHT.encode_deltas(proposals_xyxy, targets_xyxy)
    view = TileView.from_window(Window(0, 0, 100, 100))
    assert UPRIGHT.decode_deltas(proposals_xyxy, deltas, view) == pytest.approx(targets_xyxy)
