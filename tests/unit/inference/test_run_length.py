"""The run-length code against pycocotools."""

import numpy as np
from pycocotools import mask as rle

from alround.inference.run_length import encode_runs


def test_long_runs_encode_as_pycocotools_does():
    cells = np.zeros((256, 256), np.uint8)
    cells[3:200, 100:250] = cells[255, 255] = 1
    boundaries = np.diff(cells.ravel(), prepend=0) != 0
    codes, _ = encode_runs(np.packbits(boundaries, bitorder="little").reshape(1, 256, 32))
    assert codes.tobytes() == rle.encode(cells.T)["counts"]
