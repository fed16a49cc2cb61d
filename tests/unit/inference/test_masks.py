"""Packed masks against pycocotools."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as rle

from alround.inference import masks
from alround.inference.run_length import encode_runs

SEEDS = st.integers(0, 2**31)


@given(SEEDS, st.integers(1, 5), st.integers(1, 10), st.sampled_from([0, 0.02, 0.5, 1]))
def test_pasted_masks_encode_as_pycocotools_does(seed, row_pairs, token_cols, density):
    random, token_rows = np.random.default_rng(seed), 2 * row_pairs
    groups, origins_xy, expected = [], [], []
    for side in 2, 10:
        rows, cols = min(side, token_rows), min(side, token_cols)
        windows = np.zeros((2, 3, side * 4, side * 4), bool)
        windows[..., : rows * 4, : cols * 4] = random.random((2, 3, rows * 4, cols * 4)) < density
        groups.append(masks.pack_token_columns(torch.from_numpy(windows))[0])
        for window in windows[1]:
            x, y = random.integers([token_cols - cols + 1, token_rows - rows + 1])
            cells = np.zeros((token_rows * 4, token_cols * 4), np.uint8, order="F")
            cells[y * 4 :, x * 4 :][: rows * 4, : cols * 4] = window[: rows * 4, : cols * 4]
            origins_xy.append([x, y])
            expected.append(rle.encode(cells))
    order = random.permutation(6)
    expected = [expected[index] for index in order]
    indices, origins_xy = torch.tensor(order).expand(2, -1), torch.tensor(origins_xy)
    pasted = masks.paste_masks(groups, indices, origins_xy[indices], (10, 12))

    boundaries = masks.find_run_boundaries(
        pasted, torch.tensor([[10, 12], [token_rows, token_cols]])
    )
    codes, lengths = encode_runs(boundaries[1, :, : token_cols * 4, :row_pairs].numpy())
    assert codes.tobytes() == b"".join(code["counts"] for code in expected)
    assert lengths.tolist() == [len(code["counts"]) for code in expected]
    shared = masks.count_shared_cells(masks.unpack_masks(pasted))[1]
    assert shared[0].tolist() == [rle.area(rle.merge([expected[0], b], True)) for b in expected]


def test_pooling_weights_are_cell_fractions_or_zero_for_empty_mask():
    weights = masks.compute_pooling_weights(torch.tensor([[12.0, 4, 0], [0, 0, 0]]))
    assert weights.tolist() == [[0.75, 0.25, 0], [0, 0, 0]]
