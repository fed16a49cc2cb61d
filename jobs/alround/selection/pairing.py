"""Compares detections with a tile's proposals, and gives them the proposals' shapes."""

import numpy as np

from alround.arrays import Array
from alround.core.proposals import Proposals
from alround.geometry.boxes import compute_giou, compute_iou
from alround.geometry.instances import Instances
from alround.geometry.polygons import Geometry, is_quadrilateral
from alround.geometry.rectangles import (
    compute_rectangle_bounds,
    compute_rectangle_iou,
    fit_rectangles,
)

MIN_PAIRING_SCORE = 0.5


def compute_proposal_ious(detections: Instances, proposals: Proposals) -> Array:
    """Return the (detections, proposals) IoU, between rotated rectangles if there are shapes."""
    if detections.shapes is None:
        return compute_iou(detections.xyxy, proposals.xyxy)
    rectangles = fit_rectangles(detections.to_polygons())
    return compute_rectangle_iou(rectangles, proposals.get_shapes().rectangles)


def compute_pairing_scores(detections: Instances, proposals: Proposals) -> Array:
    """Return (detections, proposals) scores to compare with `MIN_PAIRING_SCORE`."""
    if detections.shapes is None:
        return compute_giou(detections.xyxy, proposals.xyxy)
    return compute_proposal_ious(detections, proposals)


def replace_shapes(
    detections: Instances,
    detection_indices: Array,
    proposals: Proposals,
    proposal_indices: Array,
    geometry: Geometry,
) -> Instances:
    """Return `detections`, where those at `detection_indices` have their proposals' shapes."""
    xyxy = detections.xyxy.copy()
    if geometry == "box":
        xyxy[detection_indices] = proposals.xyxy[proposal_indices]
        return detections._replace(xyxy=xyxy)
    shapes = detections.get_shapes()
    shapes[detection_indices] = proposals.get_shapes().build_shapes(proposal_indices, geometry)
    xyxy[detection_indices] = proposals.get_shapes().clip_bounds(shapes[detection_indices])
    return detections._replace(xyxy=xyxy, shapes=shapes)


def convert_proposals(proposals: Proposals, indices: Array, geometry: Geometry) -> Instances:
    """Return the proposals at `indices` in `geometry`, with their scores and class 0."""
    boxes = Instances.from_xyxy(proposals.xyxy[indices])._replace(scores=proposals.scores[indices])
    return replace_shapes(boxes, np.arange(len(indices)), proposals, indices, geometry)


def complete_shapes(detections: Instances, proposals: Proposals, geometry: Geometry) -> Instances:
    """Return score-sorted `detections` in `geometry`. Those with less detail take a proposal's.

    A detection with no proposal left to take keeps its own box.
    """
    detections = detections.reduce_to(geometry)
    is_complete = geometry == "box" or (geometry == "rotated" and detections.shapes is not None)
    if is_complete or not len(proposals.xyxy):
        return detections
    scores = compute_pairing_scores(detections, proposals)
    if detections.shapes is None:  # its boxes may be the bounds of rotated labels
        bounds = compute_rectangle_bounds(proposals.get_shapes().rectangles)
        scores = np.maximum(scores, compute_giou(detections.xyxy, bounds))
    scores[~is_quadrilateral(detections.to_polygons())] = 0
    detection_indices, proposal_indices = _pair_in_order(scores, detections.classes)
    return replace_shapes(detections, detection_indices, proposals, proposal_indices, geometry)


def _pair_in_order(scores: Array, classes: Array) -> tuple[Array, Array]:
    """Give each row its best column that no earlier row of its class has. Overwrites `scores`."""
    pairs = []
    for row in np.flatnonzero(scores.max(axis=1) > MIN_PAIRING_SCORE):
        column = scores[row].argmax()
        if scores[row, column] > MIN_PAIRING_SCORE:
            pairs.append((row, column))
            scores[classes == classes[row], column] = 0
    rows, columns = np.array(pairs, int).reshape(-1, 2).T
    return rows, columns
