"""Geometry of axis-aligned boxes. Every array of boxes is (N, 4), as left, top, right, bottom."""

import numpy as np
from numpy.typing import ArrayLike

from alround.arrays import Array


def compute_areas(xyxy: Array) -> Array:
    """Return the areas of (..., 4) boxes. An inverted box has area 0."""
    widths, heights = xyxy[..., 2] - xyxy[..., 0], xyxy[..., 3] - xyxy[..., 1]
    return np.asarray(np.maximum(widths, 0) * np.maximum(heights, 0))


def clip_boxes(xyxy: Array, bounds: ArrayLike) -> Array:
    """Return the boxes clipped to `bounds`, which is one xyxy box."""
    left, top, right, bottom = np.asarray(bounds, xyxy.dtype)
    return np.asarray(xyxy.clip([left, top] * 2, [right, bottom] * 2))


def compute_intersections(xyxy_a: Array, xyxy_b: Array) -> Array:
    """Return the (A, B) matrix of intersection areas."""
    edges_a = xyxy_a.T[..., None]
    edges_b = np.ascontiguousarray(xyxy_b.T)[:, None]
    sides = np.minimum(edges_a[2:], edges_b[2:])
    sides -= np.maximum(edges_a[:2], edges_b[:2])
    widths, heights = np.maximum(sides, 0, out=sides)
    return np.asarray(widths * heights)


def find_overlaps(
    xyxy_a: Array, xyxy_b: Array, pair_mask: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return the rows, columns and intersections of the pairs in `pair_mask` that overlap.

    Few pairs do, and NumPy compares all of them several times faster than it subtracts them.
    """
    edges_a, edges_b = np.ascontiguousarray(xyxy_a.T), np.ascontiguousarray(xyxy_b.T)
    axis_masks = edges_a[:2, :, None] < edges_b[2:, None]
    axis_masks &= edges_a[2:, :, None] > edges_b[:2, None]
    overlap_mask = axis_masks[0] & axis_masks[1]
    if pair_mask is not None:
        overlap_mask &= pair_mask
    rows, columns = np.divmod(np.flatnonzero(overlap_mask), max(len(xyxy_b), 1))
    edges_a, edges_b = edges_a.take(rows, axis=1), edges_b.take(columns, axis=1)
    sides = np.minimum(edges_a[2:], edges_b[2:]) - np.maximum(edges_a[:2], edges_b[:2])
    widths, heights = np.maximum(sides, 0)
    return rows, columns, widths * heights


def compute_iou(xyxy_a: Array, xyxy_b: Array) -> Array:
    """Return the (A, B) matrix of intersection over union."""
    rows, columns, intersections = find_overlaps(xyxy_a, xyxy_b)
    unions = compute_areas(xyxy_a)[rows] + compute_areas(xyxy_b)[columns] - intersections
    pair_ious = intersections / np.maximum(unions, 1e-9)
    ious = np.zeros((len(xyxy_a), len(xyxy_b)), pair_ious.dtype)
    ious[rows, columns] = pair_ious
    return ious


def compute_paired_iou(xyxy_a: Array, xyxy_b: Array) -> Array:
    """Return the (N,) IoU of each box in `xyxy_a` with the box in the same row of `xyxy_b`."""
    top_left = np.maximum(xyxy_a[:, :2], xyxy_b[:, :2])
    bottom_right = np.minimum(xyxy_a[:, 2:], xyxy_b[:, 2:])
    intersections = compute_areas(np.hstack([top_left, bottom_right]))
    unions = compute_areas(xyxy_a) + compute_areas(xyxy_b) - intersections
    return np.asarray(intersections / unions.clip(min=1e-9))


def compute_giou(xyxy_a: Array, xyxy_b: Array) -> Array:
    """Return (A, B) generalised IoU: IoU minus the empty fraction of the enclosing box."""
    intersections = compute_intersections(xyxy_a, xyxy_b)
    unions = (compute_areas(xyxy_a)[:, None] + compute_areas(xyxy_b) - intersections).clip(min=1e-9)
    top_left = np.minimum(xyxy_a[:, None, :2], xyxy_b[:, :2])
    bottom_right = np.maximum(xyxy_a[:, None, 2:], xyxy_b[:, 2:])
    hull_areas = compute_areas(np.concatenate([top_left, bottom_right], axis=-1)).clip(min=1e-9)
    return np.asarray(intersections / unions - (hull_areas - unions) / hull_areas)


def match_pairs(scores: Array, threshold: float) -> tuple[Array, Array]:
    """Return (rows, columns) of the best one-to-one matching of `scores` above `threshold`."""
    from scipy.optimize import linear_sum_assignment

    allowed_mask = scores > threshold
    rows, columns = linear_sum_assignment(np.where(allowed_mask, scores, 0), maximize=True)
    matched_mask = allowed_mask[rows, columns]
    return rows[matched_mask], columns[matched_mask]


def suppress_conflicts(conflict_mask: Array) -> Array:
    """Return the indices that greedy NMS keeps, from an (N, N) mask over items in rank order."""
    return suppress_pairs(len(conflict_mask), *np.nonzero(np.triu(conflict_mask, 1)))


def suppress_pairs(item_count: int, earlier_indices: Array, later_indices: Array) -> Array:
    """Return the indices that greedy NMS keeps, from conflicting pairs sorted by earlier index."""
    kept_mask = [True] * item_count
    for earlier, later in zip(earlier_indices.tolist(), later_indices.tolist(), strict=True):
        if kept_mask[earlier]:
            kept_mask[later] = False
    return np.flatnonzero(kept_mask)
