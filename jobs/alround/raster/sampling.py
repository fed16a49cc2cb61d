"""Samples a scene's pixels at a cost that does not grow with its size."""

from typing import Any

import numpy as np
from rasterio.windows import Window as RasterWindow

from alround.core.scenes import SceneSource
from alround.raster.datasets import BLOCK_BYTES

WINDOWS_PER_SIDE = 8
WINDOW_SIZE_PX = 128


def get_sampling_block_bytes(source: SceneSource) -> int:
    """Return the size of remote requests when reading a header or a sample."""
    # These need a small part of a tiled format, whereas other formats are read sequentially.
    is_tiled_format = source.assets[0].suffix in (".tif", ".tiff", ".jp2")
    return BLOCK_BYTES // 8 if is_tiled_format else BLOCK_BYTES


def sample_windows(dataset: Any) -> list[RasterWindow]:
    """Return a regular grid of small windows, or one window for all of a small scene."""
    if max(dataset.shape) <= WINDOWS_PER_SIDE * WINDOW_SIZE_PX:
        return [RasterWindow(0, 0, dataset.width, dataset.height)]
    width = min(WINDOW_SIZE_PX, dataset.width)
    height = min(WINDOW_SIZE_PX, dataset.height)
    return [
        RasterWindow(int(column), int(row), width, height)
        for row in np.linspace(0, dataset.height - height, WINDOWS_PER_SIDE)
        for column in np.linspace(0, dataset.width - width, WINDOWS_PER_SIDE)
    ]
