"""Some of an archive's tiles, in columnar form. `TileGrid` builds these tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from alround.arrays import Array, find_sorted
from alround.core.scenes import Scene, compute_tile_id
from alround.geometry.raster_header import RasterHeader
from alround.geometry.windows import TileView, Window


class Tiling(NamedTuple):
    tile_size: int  # in pixels
    overlap: int  # in pixels
    resolution: float | None = None  # in metres per pixel
    crs: str | None = None


@dataclass(frozen=True)
class TileTable:
    """Tiles sorted by scene name and then in row-major order, whatever the listing order."""

    scenes: Sequence[Scene]
    pixel_m: Array  # (scene_count, 2) pixel width and height in metres; NaN if not georeferenced
    sizes: Array  # (scene_count, 2) width and height of the scene's tiles after resampling
    scene_indices: Array  # (tile_count,) indices into the three fields above
    windows: Array  # (tile_count, 4) in the order of `Window`
    bounds: Array  # (tile_count, 4) west, south, east and north in degrees, or NaN
    numbers: Array  # (tile_count,) in the `TileGrid`, so the same in every table of one catalogue

    def __len__(self) -> int:
        return len(self.scene_indices)

    def take(self, tile_indices: Array) -> "TileTable":
        """Return a table of those tiles (indices or a mask), with only their scenes."""
        old_indices, new_indices = np.unique(self.scene_indices[tile_indices], return_inverse=True)
        return TileTable(
            scenes=[self.scenes[index] for index in old_indices],
            pixel_m=self.pixel_m[old_indices],
            sizes=self.sizes[old_indices],
            scene_indices=new_indices,
            windows=self.windows[tile_indices],
            bounds=self.bounds[tile_indices],
            numbers=self.numbers[tile_indices],
        )

    def concatenate(self, other: "TileTable") -> "TileTable":
        """Return these tiles, with their indices unchanged, followed by those of other scenes."""
        return TileTable(
            [*self.scenes, *other.scenes],
            np.concatenate([self.pixel_m, other.pixel_m]),
            np.concatenate([self.sizes, other.sizes]),
            np.concatenate([self.scene_indices, other.scene_indices + len(self.scenes)]),
            np.concatenate([self.windows, other.windows]),
            np.concatenate([self.bounds, other.bounds]),
            np.concatenate([self.numbers, other.numbers]),
        )

    def get_scene(self, tile_index: int) -> Scene:
        return self.scenes[int(self.scene_indices[tile_index])]

    def get_view(self, tile_index: int) -> TileView:
        scene_index = int(self.scene_indices[tile_index])
        window = Window(*self.windows[tile_index].tolist())
        width, height = self.sizes[scene_index].tolist()
        return TileView(window, width, height, is_south_up(self.scenes[scene_index].header))

    def get_id(self, tile_index: int) -> str:
        window = Window(*self.windows[tile_index].tolist())
        return compute_tile_id(self.get_scene(tile_index).name, window)

    def find_numbers(self, numbers: Array) -> Array:
        """Return the indices of those of `numbers` that the table has, in the same order."""
        return find_sorted(self.numbers, numbers)[1]

    def find_by_scene(self, scene_name: str) -> Array:
        """Return the indices of a scene's tiles; empty for an unknown scene."""
        scene_index = self.scene_index_by_name.get(scene_name)
        if scene_index is None:
            return np.arange(0)
        return np.arange(*self._scene_offsets[scene_index : scene_index + 2])

    def find_within(self, scene_name: str, window: Window) -> Array:
        """Return the indices of the scene's tiles that lie entirely inside `window`."""
        tile_indices = self.find_by_scene(scene_name)
        top_left = self.windows[tile_indices, :2]
        bottom_right = top_left + self.windows[tile_indices, 2:]
        inside_mask = (top_left >= window.xyxy[:2]) & (bottom_right <= window.xyxy[2:])
        inside_indices: Array = tile_indices[inside_mask.all(axis=1)]
        return inside_indices

    @cached_property
    def scene_index_by_name(self) -> dict[str, int]:
        return {scene.name: index for index, scene in enumerate(self.scenes)}

    @cached_property
    def _scene_offsets(self) -> Array:
        return np.searchsorted(self.scene_indices, np.arange(len(self.scenes) + 1))


def is_south_up(header: RasterHeader) -> bool:
    """Return whether y increases down the rows and the stored image is mirrored."""
    if not (header.crs and header.transform):
        return False
    a, b, _, d, e, _ = header.transform
    return e > 0 and a * e > b * d
