"""Operations on (N,) arrays of shapely polygons, in which None stands for an upright box."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal

import numpy as np
import shapely

from alround.arrays import Array
from alround.geometry.boxes import compute_areas

Geometry = Literal["box", "rotated", "polygon"]

QUADRILATERAL_COORDINATE_COUNT = 5  # a ring repeats its first vertex
# A shape that fills this much of its bounds is an upright box, but for rounding.
UPRIGHT_FILL = 0.999
# Boxes that were drawn upright in another CRS are a few degrees off, and still fill this much.
NEARLY_UPRIGHT_FILL = 0.85
RECTANGLE_FILL = 0.97
# Many objects of a rotated data set happen to be upright, so a minority decides.
MIN_SHAPED_FRACTION = 0.2


def build_polygons(rings: Sequence[Sequence[float]]) -> Array:
    """Return a polygon, valid or not, for each sequence x0, y0, x1, y1... of 3 or more vertices."""
    vertex_counts = np.fromiter(map(len, rings), int, len(rings)) // 2
    points = np.fromiter(chain.from_iterable(rings), float).reshape(-1, 2)
    ring_indices = np.repeat(np.arange(len(rings)), vertex_counts)
    return np.asarray(shapely.polygons(shapely.linearrings(points, indices=ring_indices)))


def normalise_shapes(shapes: Array) -> Array:
    """Return valid polygons for any geometries, with None for an upright box or a line."""
    shapes = shapes.copy()
    box_areas = compute_areas(shapely.bounds(shapes).reshape(-1, 4))
    invalid_mask = ~shapely.is_valid(shapes)
    # Four corners that cross are a box whose corners are listed in another order.
    crossed_mask = invalid_mask & is_quadrilateral(shapes)
    shapes[crossed_mask] = shapely.convex_hull(shapes[crossed_mask])
    shapes[invalid_mask] = shapely.make_valid(
        shapes[invalid_mask], method="structure", keep_collapsed=False
    )
    shapes = keep_polygons(shapes)
    shapes[shapely.area(shapes) >= UPRIGHT_FILL * box_areas] = None
    return shapes


def keep_polygons(shapes: Array) -> Array:
    """Return each geometry's polygonal part, as one polygon where possible, or None."""
    shapes = shapes.copy()
    shapes[~(shapely.area(shapes) > 0)] = None
    for index in np.flatnonzero(shapely.get_type_id(shapes) > shapely.GeometryType.POLYGON):
        parts = shapely.get_parts(shapes[index])
        parts = parts[shapely.area(parts) > 0]
        shapes[index] = parts[0] if len(parts) == 1 else shapely.union_all(parts)
    return shapes


def is_quadrilateral(shapes: Array) -> Array:
    return np.asarray(shapely.get_num_coordinates(shapes) == QUADRILATERAL_COORDINATE_COUNT)


def to_quadrilaterals(shapes: Array) -> Array:
    """Return each shape that has four vertices, and the minimum-area rectangle of any other."""
    other_mask = ~is_quadrilateral(shapes)
    quadrilaterals = shapes.copy()
    quadrilaterals[other_mask] = shapely.oriented_envelope(shapes[other_mask])
    return quadrilaterals


def get_corners(shapes: Array) -> Array:
    """Return the (N, 4, 2) vertices of `to_quadrilaterals`, for shapes that are not None."""
    points = shapely.get_coordinates(to_quadrilaterals(shapes))
    return np.asarray(points.reshape(-1, QUADRILATERAL_COORDINATE_COUNT, 2)[:, :4])


def encode_shapes(shapes: Array | None) -> list[bytes | None] | None:
    """Return each shape's WKB, or None if all are upright."""
    return None if shapes is None else list(shapely.to_wkb(shapes))


def decode_shapes(encoded: Sequence[bytes | None] | Array | None) -> Array | None:
    return None if encoded is None else np.asarray(shapely.from_wkb(np.array(encoded, object)))


def infer_geometry(shapes: Array, supplementary_mask: Array | None = None) -> Geometry:
    """Return the geometry in which `shapes` were drawn.

    The shapes of `supplementary_mask` came with a box, and can show rotation but not polygons.
    """
    box_areas = compute_areas(shapely.bounds(shapes).reshape(-1, 4))
    shaped = shapes[shapely.area(shapes) < NEARLY_UPRIGHT_FILL * box_areas]
    if len(shaped) <= MIN_SHAPED_FRACTION * len(shapes):
        return "box"
    rotated_mask = shapely.area(shaped) >= RECTANGLE_FILL * shapely.area(to_quadrilaterals(shaped))
    if rotated_mask.mean() >= 0.5:
        return "rotated"
    if supplementary_mask is None:
        return "polygon"
    primary_shapes = shapes.copy()
    primary_shapes[supplementary_mask] = None
    return infer_geometry(primary_shapes)
