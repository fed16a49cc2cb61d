"""Spherical geometry. Points are longitude and latitude; bounds are west, south, east, north.

Bounds that cross the antimeridian extend past 180 degrees, so west never exceeds east.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import shapely

from alround.arrays import Array

EARTH_RADIUS_M = 6_371_009
# The minimum length of a degree of latitude, so that a margin is never too narrow.
METRES_PER_DEGREE = 110_574
CHUNK_SIZE = 100_000

Predicate = Literal["intersects", "covered_by"]


def wrap_longitudes(longitudes: Array) -> Array:
    """Return the longitudes wrapped to the range from -180 to 180 degrees."""
    return np.where(np.abs(longitudes) > 180, (longitudes + 180) % 360 - 180, longitudes)


def compute_centres(bounds: Array) -> Array:
    """Return the (N, 2) centre points of (N, 4) bounds."""
    centres = (bounds[:, :2] + bounds[:, 2:]) / 2
    return np.column_stack([wrap_longitudes(centres[:, 0]), centres[:, 1]])


def compute_longer_sides(bounds: Array) -> Array:
    """Return the longer side of each of (N, 4) bounds, in metres."""
    sides_degrees = bounds[:, 2:] - bounds[:, :2]
    widths = sides_degrees[:, 0] * np.cos(np.radians(compute_centres(bounds)[:, 1]))
    return np.asarray(np.maximum(widths, sides_degrees[:, 1]) * METRES_PER_DEGREE)


def to_cartesian(points: Array) -> Array:
    """Convert (..., 2) points to (..., 3) Earth-centred coordinates in metres."""
    lon, lat = np.moveaxis(np.radians(points), -1, 0)
    components = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    return np.asarray(EARTH_RADIUS_M * np.stack(components, axis=-1))


def compute_distances(points_a: Array, points_b: Array) -> Array:
    """Return the chord distances between corresponding points, in metres."""
    return np.asarray(np.linalg.norm(to_cartesian(points_a) - to_cartesian(points_b), axis=-1))


def expand_bounds(bounds: Array, margin_m: Array | float) -> Array:
    """Return (N, 4) bounds expanded by at least `margin_m` on each side, up to the full globe."""
    west, south, east, north = bounds.T
    latitude_margin = margin_m / METRES_PER_DEGREE
    south = (south - latitude_margin).clip(min=-90)
    north = (north + latitude_margin).clip(max=90)
    longitude_margin = latitude_margin / np.cos(np.radians(np.maximum(-south, north)))
    longitude_margin = np.minimum(longitude_margin, (360 - (east - west)) / 2)
    return np.column_stack([west - longitude_margin, south, east + longitude_margin, north])


def assign_blocks(points: Array, side_m: float) -> Array:
    """Return the (N, 2) row and column of each point's block. Each row circles the globe."""
    side_degrees = side_m / METRES_PER_DEGREE
    rows = np.floor(points[:, 1] / side_degrees)
    row_latitudes = np.radians((rows + 0.5) * side_degrees)
    column_counts = np.ceil(360 / side_degrees * np.cos(row_latitudes)).clip(min=1)
    columns = (points[:, 0] + 180) / 360 * column_counts % column_counts
    return np.column_stack([rows, columns]).astype(np.int64)


def compute_area_mask(
    areas: Sequence[Array], bounds: Array, predicate: Predicate = "intersects"
) -> Array:
    """Return a mask of the (N, 4) `bounds` that meet `predicate` with a shape of each area."""
    inside_mask = np.ones(len(bounds), bool)
    for shapes in areas:
        _, indices = find_intersecting_shapes(shapes, bounds, predicate)
        inside_mask &= np.isin(np.arange(len(bounds)), indices)
    return inside_mask


def find_intersecting_shapes(
    shapes: Array, bounds: Array, predicate: Predicate = "intersects"
) -> tuple[Array, Array]:
    """Return (shape indices, bounds indices) of intersecting pairs. NaN bounds match nothing."""
    tree = shapely.STRtree(shapes)
    all_bounds, source_indices = duplicate_across_antimeridian(bounds)
    pairs = [np.zeros((2, 0), int)]
    for start in range(0, len(all_bounds), CHUNK_SIZE):
        boxes = shapely.box(*all_bounds[start : start + CHUNK_SIZE].T)
        box_indices, shape_indices = tree.query(boxes, predicate)
        pairs.append(np.array([shape_indices, source_indices[start + box_indices]]))
    shape_indices, bounds_indices = np.hstack(pairs)
    return shape_indices, bounds_indices


def find_overlapping_bounds(bounds_a: Array, bounds_b: Array) -> tuple[Array, Array]:
    """Return the indices of intersecting pairs, which may repeat. Pass the shorter array first."""
    all_bounds_a, source_indices = duplicate_across_antimeridian(bounds_a)
    indices_a, indices_b = find_intersecting_shapes(shapely.box(*all_bounds_a.T), bounds_b)
    return source_indices[indices_a], indices_b


def duplicate_across_antimeridian(bounds: Array) -> tuple[Array, Array]:
    """Append a shifted copy of bounds that cross 180 degrees, and return source indices too."""
    crossing_indices = np.flatnonzero((bounds[:, 0] < -180) | (bounds[:, 2] > 180))
    shifts = np.where(bounds[crossing_indices, :1] < -180, 360, -360) * np.array([1, 0, 1, 0])
    source_indices = np.concatenate([np.arange(len(bounds)), crossing_indices])
    return np.vstack([bounds, bounds[crossing_indices] + shifts]), source_indices
