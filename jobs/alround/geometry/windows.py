"""Rectangles of a scene in pixels, and the mapping between a tile and its scene."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.geometry.instances import Instances

Bounds = tuple[float, float, float, float]  # west, south, east, north

# Scanning all boxes for this many windows takes about as long as building a spatial index.
MAX_UNINDEXED_WINDOWS = 16


class Window(NamedTuple):
    """A rectangle of a scene, in pixels."""

    col_off: int
    row_off: int
    width: int
    height: int

    @property
    def xyxy(self) -> tuple[int, int, int, int]:
        return self.col_off, self.row_off, self.col_off + self.width, self.row_off + self.height

    def contains(self, other: "Window") -> bool:
        """Return whether `other` lies entirely within this window."""
        left, top, right, bottom = self.xyxy
        x0, y0, x1, y1 = other.xyxy
        return left <= x0 and top <= y0 and x1 <= right and y1 <= bottom


class TileView(NamedTuple):
    """A window with the size and orientation in which models and annotators receive it."""

    window: Window
    width: int
    height: int
    flipped: bool = False  # vertically, so that a south-up scene does not appear mirrored

    @classmethod
    def from_window(cls, window: Window) -> "TileView":
        """Return an unflipped view at the window's native size."""
        return cls(window, window.width, window.height)

    @property
    def xyxy(self) -> tuple[int, int, int, int]:
        """The whole view, in its own pixels."""
        return 0, 0, self.width, self.height

    @property
    def is_identity(self) -> bool:
        """True if the view's pixels are the scene's."""
        return self.window == self.xyxy and not self.flipped

    def to_scene(self, points: Array) -> Array:
        """Convert (N, 2) points or (N, 4) xyxy boxes from this view's pixels to the scene's."""
        scale, origin = self._compute_scale_and_origin(points)
        return self._reorder_edges(points * scale + origin)

    def from_scene(self, points: Array) -> Array:
        """Convert (N, 2) points or (N, 4) xyxy boxes from the scene's pixels to this view's."""
        scale, origin = self._compute_scale_and_origin(points)
        return self._reorder_edges((points - origin) / scale)

    def _compute_scale_and_origin(self, points: Array) -> tuple[Array, Array]:
        left, top, width, height = self.window
        if self.flipped:
            top += height
            height = -height
        points_per_row = points.shape[1] // 2
        scale = width / self.width, height / self.height
        return np.array(scale * points_per_row), np.array((left, top) * points_per_row)

    def _reorder_edges(self, points: Array) -> Array:
        """Swap the top and bottom of flipped boxes, so that top stays the smaller."""
        return points[:, [0, 3, 2, 1]] if self.flipped and points.shape[1] == 4 else points


def to_polygons(windows: Array) -> Array:
    """Return a shapely box for each of (N, 4) windows."""
    return np.asarray(shapely.box(*windows[:, :2].T, *(windows[:, :2] + windows[:, 2:]).T))


def merge_grid_windows(windows: Array) -> list[Window]:
    """Return a few rectangles that contain (N, 4) tiles of one grid, and cover no more."""
    rectangles = [Window(*window) for window in windows.tolist()]
    for _ in range(2):  # along rows and then, transposed, along columns
        merged: list[Window] = []
        for window in sorted(rectangles, key=lambda w: (w.row_off, w.height, w.col_off)):
            last = merged[-1] if merged else None
            is_same_row = last and (last.row_off, last.height) == (window.row_off, window.height)
            if last and is_same_row and window.col_off <= last.xyxy[2]:
                merged[-1] = last._replace(width=max(last.xyxy[2], window.xyxy[2]) - last.col_off)
            else:
                merged.append(window)
        rectangles = [Window(row, column, height, width) for column, row, width, height in merged]
    return rectangles


def iter_window_instances(
    instances: Instances, windows: Sequence[Window]
) -> Iterator[tuple[Window, Array, Instances]]:
    """Yield each window, the indices of the instances in it, and those with `xyxy` clipped."""
    is_indexed = len(windows) > MAX_UNINDEXED_WINDOWS
    tree = shapely.STRtree(shapely.box(*instances.xyxy.T)) if is_indexed else None
    for window in windows:
        if tree is None:
            cropped, indices = instances.crop(window.xyxy, whole_shapes=True)
        else:
            near_indices = np.sort(tree.query(shapely.box(*window.xyxy)))
            cropped, indices = instances.take(near_indices).crop(window.xyxy, whole_shapes=True)
            indices = near_indices[indices]
        yield window, indices, cropped
