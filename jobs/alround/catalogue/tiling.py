"""Divides scenes into overlapping tiles."""

from collections.abc import Sequence

import numpy as np

from alround.arrays import Array
from alround.core.scenes import Scene
from alround.core.tile_grid import TileGrid
from alround.core.tile_table import Tiling
from alround.errors import SpecFieldError
from alround.geometry.georeferencing import Georeferencer

MAX_TILES = 250_000_000


def build_tile_grid(scenes: Sequence[Scene], tiling: Tiling) -> TileGrid:
    """Return tiles that cover each scene. The last of a row or column is shifted back to fit."""
    pixel_m = Georeferencer([scene.header for scene in scenes]).pixel_m
    # These arrays have shape (scene_count, 2), in x, y order.
    scene_sizes = np.array([scene.window[2:] for scene in scenes], np.int64).reshape(-1, 2)
    scales = _compute_scales(pixel_m, tiling.resolution)
    unclipped_sizes = (tiling.tile_size * scales).round().clip(min=1)
    window_sizes = np.minimum(unclipped_sizes, scene_sizes).astype(np.int64)
    output_sizes = window_sizes * tiling.tile_size / unclipped_sizes
    output_sizes = output_sizes.round().clip(min=1).astype(np.int64)
    strides = (tiling.tile_size - tiling.overlap) * scales
    strides = strides.clip(1, unclipped_sizes).astype(np.int64)
    max_offsets = scene_sizes - window_sizes

    tile_counts = (-(-max_offsets // strides) + 1).prod(axis=1)  # ceiling division
    if tile_counts.sum() > MAX_TILES:
        raise SpecFieldError(
            f"spec.archive: {tile_counts.sum():,} tiles exceed the limit of {MAX_TILES:,}. "
            "Increase tileSize, or narrow uri or filter."
        )
    first_numbers = np.cumsum(tile_counts) - tile_counts
    return TileGrid(
        scenes,
        pixel_m,
        output_sizes,
        window_sizes,
        strides,
        max_offsets,
        tile_counts,
        first_numbers,
    )


def _compute_scales(pixel_m: Array, resolution: float | None) -> Array:
    """Return the scene pixels per tile pixel."""
    scales = np.nan_to_num((resolution or np.nan) / pixel_m, nan=1)
    # A scene within 1% of the resolution is not resampled.
    return np.where(np.abs(scales - 1) < 0.01, 1, scales.round(3).clip(min=0.001))
