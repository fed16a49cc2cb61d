"""Rotated rectangles in NumPy, for loops in which shapely would be too slow.

An array of them is (N, 5): centre x and y, length, width, and the direction of the length in
radians from the x axis towards the y axis, which is clockwise on screen.
"""

import numpy as np
import shapely

from alround.arrays import Array
from alround.geometry import boxes

_UNIT_CORNERS = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2


def fit_rectangles(shapes: Array) -> Array:
    """Return the minimum-area rectangle of each of (N,) shapely geometries that have area."""
    points = shapely.get_coordinates(shapely.oriented_envelope(shapes)).reshape(-1, 5, 2)
    corners = points[..., 0] + 1j * points[..., 1]
    first, second = np.diff(corners[:, :3]).T
    length = np.where(np.abs(first) >= np.abs(second), first, second)
    width = np.minimum(np.abs(first), np.abs(second))
    centres = corners[:, :4].mean(axis=1)
    angles = wrap_angles(np.angle(length), np.pi)
    return np.column_stack([centres.real, centres.imag, np.abs(length), width, angles])


def wrap_angles(angles: Array, period: float) -> Array:
    """Return the equivalent angles that are nearest to 0."""
    return np.asarray(angles - period * np.round(angles / period))


def align_rectangles(rectangles: Array, angles: Array | float) -> Array:
    """Return the same rectangles, each described by the side nearest in direction to `angles`."""
    quarter_turns = np.round((rectangles[:, 4] - angles) / (np.pi / 2))
    sides = np.where(quarter_turns[:, None] % 2, rectangles[:, [3, 2]], rectangles[:, 2:4])
    return np.column_stack([rectangles[:, :2], sides, rectangles[:, 4] - quarter_turns * np.pi / 2])


def compute_corners(rectangles: Array) -> Array:
    """Return (N, 4, 2) corners, clockwise on screen from the top left of the unrotated box."""
    x, y, length, width, angle = rectangles.T[..., None]
    offsets = _UNIT_CORNERS.real * length + 1j * _UNIT_CORNERS.imag * width
    corners = offsets * np.exp(1j * angle) + (x + 1j * y)
    return np.stack([corners.real, corners.imag], axis=-1)


def compute_rectangle_bounds(rectangles: Array) -> Array:
    """Return the (N, 4) upright boxes that enclose the rectangles."""
    x, y, length, width, angle = rectangles.T
    cos, sin = np.abs(np.cos(angle)), np.abs(np.sin(angle))
    half_x, half_y = (length * cos + width * sin) / 2, (length * sin + width * cos) / 2
    return np.column_stack([x - half_x, y - half_y, x + half_x, y + half_y])


def to_rectangle_shapes(rectangles: Array) -> Array:
    """Return an (N,) shapely polygon for each rectangle."""
    return np.asarray(shapely.polygons(compute_corners(rectangles))).reshape(len(rectangles))


def find_overlaps(
    first: Array, second: Array, pair_mask: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return the rows, columns and intersections of the pairs whose bounds overlap."""
    bounds = compute_rectangle_bounds(first), compute_rectangle_bounds(second)
    rows, columns, areas = boxes.find_overlaps(*bounds, pair_mask)
    rows, columns = rows[areas > 0], columns[areas > 0]
    return rows, columns, _compute_paired_intersections(first[rows], second[columns])


def compute_rectangle_iou(first: Array, second: Array) -> Array:
    """Return the (A, B) matrix of intersection over union."""
    rows, columns, intersections = find_overlaps(first, second)
    unions = first[rows, 2:4].prod(axis=1) + second[columns, 2:4].prod(axis=1) - intersections
    ious = np.zeros((len(first), len(second)))
    ious[rows, columns] = intersections / unions.clip(min=1e-9)
    return ious


def _compute_paired_intersections(first: Array, second: Array) -> Array:
    """Return the (N,) intersection areas of rectangles in the same rows.

    In the frame of `second`, clamping the boundary of `first` to that box leaves a curve that
    encloses the intersection. Green's theorem gives its area, with no case for coincident edges.
    """
    centres = (first[:, :2] - second[:, :2]) @ [1, 1j] * np.exp(-1j * second[:, 4])
    relative = np.column_stack([centres.real, centres.imag, first[:, 2:]])
    relative[:, 4] -= second[:, 4]
    x, y = np.moveaxis(compute_corners(relative), -1, 0)
    half_x, half_y = second[:, 2:3] / 2, second[:, 3:4] / 2
    next_x, next_y = np.roll(x, -1, axis=1), np.roll(y, -1, axis=1)

    start_y, end_y = y.clip(-half_y, half_y), next_y.clip(-half_y, half_y)
    slopes = np.divide(next_x - x, next_y - y, out=np.zeros_like(x), where=start_y != end_y)
    start_x, end_x = x + slopes * (start_y - y), x + slopes * (end_y - y)
    # The mean of the clamped x along an edge: its parts beyond the box, and its part within.
    low, high = start_x.clip(-half_x, half_x), end_x.clip(-half_x, half_x)
    integrals = low * (low - start_x) + (high - low) * (high + low) / 2 + high * (end_x - high)
    is_vertical = np.abs(end_x - start_x) < 1e-6
    mean_x = np.divide(integrals, end_x - start_x, out=low, where=~is_vertical)
    return np.asarray((mean_x * (end_y - start_y)).sum(axis=1).clip(min=0))
