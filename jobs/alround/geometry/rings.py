"""Converts shapes to the vertex lists that label files hold, which have no holes."""

from itertools import pairwise
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

from alround.arrays import Array
from alround.geometry.instances import Instances
from alround.geometry.polygons import get_corners, is_quadrilateral, keep_polygons

# The columns of an xyxy box that give its corners, clockwise on screen from the top left.
_CORNER_COLUMNS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])


def list_rings(shapes: Array, decimals: int, *, joins_parts: bool = False) -> list[Any]:
    """Return each shape's rings, each as x0, y0, x1, y1... None has no ring.

    A part has one ring, which reaches its holes by lines of no width. With `joins_parts`, such
    lines also connect the parts, so that a shape has one ring.
    """
    is_polygon = shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON
    simple_mask = is_polygon & (shapely.get_num_interior_rings(shapes) == 0)
    # Tuples, unlike lists, cost the garbage collector nothing once it has seen them.
    values = tuple(shapely.get_coordinates(shapes[simple_mask]).round(decimals).ravel().tolist())
    offsets = 2 * np.cumsum(shapely.get_num_coordinates(shapes) * simple_mask)
    rings: list[Any] = [
        (values[start : end - 2],) if end > start else ()
        for start, end in pairwise([0, *offsets.tolist()])
    ]
    for index in np.flatnonzero(~simple_mask & ~shapely.is_missing(shapes)):
        shape = shapely.orient_polygons(shapes[index])
        parts = [shape] if joins_parts else shapely.get_parts(shape)
        rings[index] = [_join_rings(part).round(decimals).ravel().tolist() for part in parts]
    return rings


def compute_quadrilaterals(instances: Instances, bounds: ArrayLike | None = None) -> Array:
    """Return each instance's (N, 4, 2) corners, clockwise on screen.

    With `bounds`, an xyxy box in which every instance has area, no corner is outside it.
    """
    corners = instances.xyxy[:, _CORNER_COLUMNS].astype(float)
    shapes = instances.get_shapes()
    shaped_mask = ~shapely.is_missing(shapes)
    if bounds is not None:
        polygon_mask = shaped_mask & ~is_quadrilateral(shapes)
        shapes[polygon_mask] = instances.take(polygon_mask).clip(bounds).to_polygons()
    corners[shaped_mask] = get_corners(shapes[shaped_mask])
    if bounds is not None:
        minimum, maximum = np.reshape(bounds, (2, 2))
        crossing_mask = shaped_mask & ((corners < minimum) | (corners > maximum)).any(axis=(1, 2))
        # Clamping each corner instead would change the directions of the sides.
        parts = shapely.intersection(
            shapely.polygons(corners[crossing_mask]), shapely.box(*minimum, *maximum)
        )
        corners[crossing_mask] = inscribe_quadrilaterals(keep_polygons(parts))
        corners = corners.clip(minimum, maximum)
    is_anticlockwise = _cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]) < 0
    corners[is_anticlockwise] = corners[is_anticlockwise][:, [0, 3, 2, 1]]
    return corners


def inscribe_quadrilaterals(shapes: Array) -> Array:
    """Return (N, 4, 2) vertices of each convex hull, dropping those that enclose least area."""
    hulls = shapely.convex_hull(shapes)
    vertex_counts = shapely.get_num_coordinates(hulls) - 1
    corners = np.zeros((len(shapes), 4, 2))
    for vertex_count in np.unique(vertex_counts[vertex_counts >= 3]).tolist():
        mask = vertex_counts == vertex_count
        points = shapely.get_coordinates(hulls[mask]).reshape(-1, vertex_count + 1, 2)[:, :-1]
        if vertex_count == 3:
            points = np.hstack([points, points[:, ::2].mean(axis=1, keepdims=True)])
        for count in range(vertex_count, 4, -1):
            edges = np.roll(points, -1, axis=1) - points
            dropped_indices = np.abs(_cross(np.roll(edges, 1, axis=1), edges)).argmin(axis=1)
            points = points[np.arange(count) != dropped_indices[:, None]].reshape(-1, count - 1, 2)
        corners[mask] = points
    return corners


def _cross(first: Array, second: Array) -> Array:
    return np.asarray(first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0])


def _join_rings(shape: Any) -> Array:
    """Return the (K, 2) vertices of one ring that visits every ring of `shape`."""
    from scipy.spatial import KDTree

    rings = shapely.get_rings(shapely.get_parts(shape))
    joined, *others = (shapely.get_coordinates(ring)[:-1] for ring in rings)
    for ring in others:
        distances, nearest_indices = KDTree(joined).query(ring)
        start = distances.argmin()
        junction = nearest_indices[start]
        loop = np.vstack([ring[start:], ring[: start + 1]])
        joined = np.vstack([joined[: junction + 1], loop, joined[junction:]])
    return np.asarray(joined)
