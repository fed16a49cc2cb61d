"""Rotated rectangles and outlines of a tile's run-length coded masks."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import shapely

from alround.arrays import Array
from alround.geometry.boxes import clip_boxes
from alround.geometry.mask_runs import MaskRuns, decode_runs
from alround.geometry.polygons import Geometry
from alround.geometry.rectangles import fit_rectangles, to_rectangle_shapes
from alround.geometry.windows import TileView

SIMPLIFY_TOLERANCE_CELLS = 0.4


@dataclass(frozen=True)
class MaskShapes:
    """N masks that are not empty, on a grid that spans the tile. Results are in tile pixels.

    A boundary passes through the middles of its cells' outer sides. Through their corners, it
    would lie outside every diagonal edge.
    """

    codes: list[bytes]
    row_count: int
    column_count: int
    view: TileView

    @property
    def cell_px(self) -> tuple[float, float]:
        return self.view.width / self.column_count, self.view.height / self.row_count

    @cached_property
    def rectangles(self) -> Array:
        """(N, 5): each mask's minimum-area rectangle."""
        if not self.codes:
            return np.zeros((0, 5))
        mask_indices, columns, tops, bottoms = decode_runs(self.codes, self.row_count)
        x = columns[:, None] + np.array([0, 0.5, 1, 1, 0.5, 0])
        y = np.hstack([tops[:, None] + [0.5, 0, 0.5], bottoms[:, None] - [0.5, 0, 0.5]])
        points = np.column_stack([x.ravel(), y.ravel()]) * self.cell_px
        return fit_rectangles(shapely.linestrings(points, indices=np.repeat(mask_indices, 6)))

    def build_shapes(self, indices: Array, geometry: Geometry) -> Array:
        """Return a shapely polygon for each of `indices`: its outline, or else its rectangle."""
        if geometry == "polygon":
            return self.trace_outlines(indices)
        return to_rectangle_shapes(self.rectangles[indices])

    def clip_bounds(self, shapes: Array) -> Array:
        """Return the (N, 4) bounds of `shapes`, clipped to the tile."""
        return clip_boxes(shapely.bounds(shapes).reshape(-1, 4), self.view.xyxy)

    def trace_outlines(self, indices: Array) -> Array:
        """Return a polygon for each of `indices`: the exterior of the mask's largest component."""
        if not len(indices):
            return np.empty(0, object)
        unique_indices, positions = np.unique(indices, return_inverse=True)
        runs = decode_runs([self.codes[index] for index in unique_indices], self.row_count)
        outlines = shapely.simplify(_trace_largest_contours(runs), SIMPLIFY_TOLERANCE_CELLS)
        return np.asarray(shapely.transform(outlines, lambda xy: xy * self.cell_px)[positions])


def _trace_largest_contours(runs: MaskRuns) -> Array:
    """Return a polygon for each mask, in cells.

    The masks are cropped and drawn side by side, since each call of the tracer is slow to set up.
    """
    from contourpy import contour_generator

    mask_indices, columns, tops, bottoms = runs
    first_runs = np.flatnonzero(np.diff(mask_indices, prepend=-1))
    # An empty border around each mask closes its contours.
    origins = np.column_stack([columns[first_runs], np.minimum.reduceat(tops, first_runs)]) - 1
    widths = np.maximum.reduceat(columns, first_runs) - origins[:, 0] + 2
    canvas_lefts = np.cumsum(widths) - widths
    origins[:, 0] -= canvas_lefts
    x_origins, y_origins = origins[mask_indices].T
    steps = np.zeros(((bottoms - y_origins).max() + 1, widths.sum()), np.int8)
    steps[tops - y_origins, columns - x_origins] = 1
    steps[bottoms - y_origins, columns - x_origins] = -1
    tracer = contour_generator(z=steps.cumsum(axis=0), line_type="ChunkCombinedOffset")
    (points,), (offsets,) = cast(tuple[list[Array], list[Array]], tracer.lines(0.5))

    ring_indices = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    owners = np.searchsorted(canvas_lefts, points[offsets[:-1], 0]) - 1
    points += origins[owners[ring_indices]] + 0.5
    polygons = shapely.polygons(shapely.linearrings(points, indices=ring_indices))
    order = np.lexsort([-shapely.area(polygons), owners])
    return np.asarray(polygons[order[np.diff(owners[order], prepend=-1) > 0]])
