"""Finds the boxes of different tiles that show the same object, for `seams.py` to merge."""

from itertools import pairwise

import numpy as np
import shapely

from alround.arrays import Array, concatenate_ranges
from alround.geometry.boxes import clip_boxes, compute_areas, compute_paired_iou, match_pairs
from alround.geometry.instances import Instances, compute_intersections, compute_iou
from alround.geometry.polygons import is_quadrilateral, keep_polygons

SAME_OBJECT_IOU = 0.5
MIN_TIP_OVERLAP = 0.5  # a fraction of the smaller shape
SHAPE_MARGIN_PX = 2
MAX_CORNER_PX = 6  # tiles whose intersection is no longer than this share only a corner
PAIRS_PER_BATCH = 64  # of tiles, which bounds memory
ONE_PIXEL_OUTWARD = np.array([-1, -1, 1, 1])

Match = tuple[float, int, int]  # a priority, and two box indices


def match_across_tiles(
    boxes: Instances,
    box_counts: list[int],
    tile_xyxy: Array,
    truncated_mask: Array,
    touching_mask: Array,
) -> list[Match]:
    """Return the matches within two tiles' intersection.

    `truncated_mask` is (N,), and `touching_mask` is (N, 4), for each edge of the box's tile.
    """
    # Extending tiles, and boxes that touch their edges, gives abutting tiles an intersection.
    extended = extend_instances(boxes, np.repeat(tile_xyxy, box_counts, axis=0), touching_mask)
    tile_xyxy = tile_xyxy + ONE_PIXEL_OUTWARD
    outlines = shapely.box(*tile_xyxy.T)
    tile_pairs = shapely.STRtree(outlines).query(outlines).T
    tile_pairs = tile_pairs[tile_pairs[:, 0] < tile_pairs[:, 1]]
    if boxes.shapes is None:
        offsets = np.cumsum([0, *box_counts])
        return [
            match
            for batch in np.split(
                tile_pairs, range(PAIRS_PER_BATCH, len(tile_pairs), PAIRS_PER_BATCH)
            )
            for match in _match_upright_boxes(extended, offsets, tile_xyxy, batch)
        ]
    indices_by_tile = [np.arange(*limits) for limits in pairwise(np.cumsum([0, *box_counts]))]

    def clip_tile_boxes(tile_index: int, bounds: Array) -> tuple[Array, Instances]:
        indices = indices_by_tile[tile_index]
        indices = indices[compute_areas(clip_boxes(extended.xyxy[indices], bounds)) > 0]
        visible, visible_indices = extended.take(indices).crop(bounds)
        return indices[visible_indices], visible

    matches: list[Match] = []
    for tile_a, tile_b in tile_pairs:
        bounds = clip_boxes(tile_xyxy[tile_a], tile_xyxy[tile_b])
        indices_a, visible_a = clip_tile_boxes(tile_a, bounds)
        indices_b, visible_b = clip_tile_boxes(tile_b, bounds)
        same_class_mask = visible_a.classes[:, None] == visible_b.classes
        ious = compute_iou(visible_a, visible_b, SAME_OBJECT_IOU) * same_class_mask
        rows, columns = match_pairs(ious, SAME_OBJECT_IOU)

        # A shape's width changes quickly near a corner, so a tip that a seam cuts off has a low
        # IoU with the rest. It matches an otherwise unmatched shape that covers most of it.
        # A tip's own rectangle may be upright, so every box of a scene with shapes takes part.
        tip_mask = same_class_mask & (truncated_mask[indices_a, None] | truncated_mask[indices_b])
        tip_mask[rows] = tip_mask[:, columns] = False
        if tip_mask.any():
            mask_a, mask_b = tip_mask.any(axis=1), tip_mask.any(axis=0)
            originals = (boxes.take(indices_a[mask_a]), boxes.take(indices_b[mask_b]))
            overlaps = np.zeros(tip_mask.shape)
            overlaps[np.ix_(mask_a, mask_b)] = np.maximum(
                _compute_overlaps(visible_a.take(mask_a), visible_b.take(mask_b)),
                _compute_overlaps(*(original.clip(bounds) for original in originals)),
            )
            tip_rows, tip_columns = match_pairs(overlaps * tip_mask, MIN_TIP_OVERLAP)
            rows, columns = np.r_[rows, tip_rows], np.r_[columns, tip_columns]

        priorities = _compute_priorities(ious[rows, columns], bounds)
        matches += zip(
            priorities.tolist(), indices_a[rows].tolist(), indices_b[columns].tolist(), strict=True
        )
    return matches


def _match_upright_boxes(
    boxes: Instances, offsets: Array, tile_xyxy: Array, tile_pairs: Array
) -> list[Match]:
    """Match many pairs of tiles at once. `offsets` has each tile's first box, and then the end."""
    pair_xyxy = tile_xyxy[tile_pairs]
    bounds = np.hstack([pair_xyxy[:, :, :2].max(axis=1), pair_xyxy[:, :, 2:].min(axis=1)])

    def clip_tile_boxes(tile_indices: Array) -> tuple[Array, Array, Array]:
        indices = concatenate_ranges(offsets[tile_indices], offsets[tile_indices + 1])
        pair_indices = np.repeat(np.arange(len(bounds)), np.diff(offsets)[tile_indices])
        xyxy, limits = boxes.xyxy[indices], bounds[pair_indices]
        np.maximum(xyxy[:, :2], limits[:, :2], out=xyxy[:, :2])
        np.minimum(xyxy[:, 2:], limits[:, 2:], out=xyxy[:, 2:])
        visible_mask = compute_areas(xyxy) > 0
        return indices[visible_mask], pair_indices[visible_mask], xyxy[visible_mask]

    (indices_a, pairs_a, xyxy_a), (indices_b, pairs_b, xyxy_b) = map(clip_tile_boxes, tile_pairs.T)
    starts, ends = np.searchsorted(pairs_b, [pairs_a, pairs_a + 1])
    rows, columns = (
        np.repeat(np.arange(len(pairs_a)), ends - starts),
        concatenate_ranges(starts, ends),
    )
    mask = boxes.classes[indices_a][rows] == boxes.classes[indices_b][columns]
    for axis in 0, 1:  # few intersect, and this is quicker than their IoU
        mask &= xyxy_a[:, axis][rows] < xyxy_b[:, axis + 2][columns]
        mask &= xyxy_b[:, axis][columns] < xyxy_a[:, axis + 2][rows]
    rows, columns = rows[mask], columns[mask]
    ious = compute_paired_iou(xyxy_a[rows], xyxy_b[columns])
    rows, columns, ious = (values[ious > SAME_OBJECT_IOU] for values in (rows, columns, ious))

    # Only a pair of tiles in which a box has two candidates needs an assignment.
    pair_indices, matched_mask = pairs_a[rows], np.ones(len(rows), bool)
    conflict_mask = (np.bincount(rows)[rows] > 1) | (np.bincount(columns)[columns] > 1)
    for pair_index in np.unique(pair_indices[conflict_mask]).tolist():
        limits = [pair_index, pair_index + 1]
        (first_row, end_row), (first_column, end_column), (start, end) = (
            np.searchsorted(values, limits) for values in (pairs_a, pairs_b, pair_indices)
        )
        cells = rows[start:end] - first_row, columns[start:end] - first_column
        scores = np.zeros((end_row - first_row, end_column - first_column))
        scores[cells] = ious[start:end]
        assigned_mask = np.zeros(scores.shape, bool)
        assigned_mask[match_pairs(scores, SAME_OBJECT_IOU)] = True
        matched_mask[start:end] = assigned_mask[cells]
    values = _compute_priorities(ious, bounds[pair_indices]), indices_a[rows], indices_b[columns]
    return list(zip(*(column[matched_mask].tolist() for column in values), strict=True))


def _compute_priorities(ious: Array, bounds: Array) -> Array:
    """Where tiles share only a corner, two objects on either side of it look like one."""
    return np.asarray(ious - ((bounds[..., 2:] - bounds[..., :2]).max(axis=-1) <= MAX_CORNER_PX))


def extend_instances(boxes: Instances, tile_edges: Array, touching_mask: Array) -> Instances:
    """Return `boxes`, where those that touch their tile's edge continue just beyond it."""
    xyxy = np.where(touching_mask, tile_edges + ONE_PIXEL_OUTWARD, boxes.xyxy)
    if boxes.shapes is None:
        return boxes._replace(xyxy=xyxy)
    mask = touching_mask.any(axis=1) & ~shapely.is_missing(boxes.shapes)
    # Four corners inside a tile cannot follow the edge where it cuts one corner off the object.
    outlines = boxes.shapes[mask]
    outlines = np.where(is_quadrilateral(outlines), shapely.oriented_envelope(outlines), outlines)
    visible = keep_polygons(shapely.intersection(outlines, shapely.box(*tile_edges[mask].T)))
    interiors = shapely.box(*(tile_edges - ONE_PIXEL_OUTWARD * touching_mask)[mask].T)
    margins = shapely.buffer(shapely.difference(visible, interiors), SHAPE_MARGIN_PX, quad_segs=1)
    shapes = boxes.shapes.copy()
    shapes[mask] = shapely.union(visible, shapely.difference(margins, interiors))
    return boxes._replace(xyxy=xyxy, shapes=shapes)


def _compute_overlaps(first: Instances, second: Instances) -> Array:
    """Return (A, B) intersection areas, as fractions of the smaller instance's area."""
    smaller_areas = np.minimum.outer(first.compute_areas(), second.compute_areas())
    return np.asarray(compute_intersections(first, second) / smaller_areas.clip(min=1e-9))
