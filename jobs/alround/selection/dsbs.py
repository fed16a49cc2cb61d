"""DSBS: pre-labels with the detector's class and SAM2's box."""

from collections.abc import Sequence

import numpy as np

from alround.arrays import Array
from alround.core.proposals import Proposals
from alround.geometry.boxes import (
    match_pairs,
    suppress_conflicts,
)
from alround.geometry.instances import Instances, compute_intersections, compute_iou
from alround.geometry.polygons import Geometry
from alround.selection.pairing import MIN_PAIRING_SCORE, compute_pairing_scores, replace_shapes

DUPLICATE_IOU = 0.6
# The paper's pre-label metric: recall of the top 100 detections at IoU 0.75.
RECALL_DETECTION_COUNT = 100
RECALL_IOU = 0.75
MIN_EVALUATED_TILES = 2
# Fold detectors train on fewer labels than the final detector, so their boxes are worse, and
# switching must beat them by a margin.
MIN_RECALL_GAIN = 0.2
# Unclassified pre-labels are filtered strictly, since annotators delete each false positive.
MIN_RELATIVE_SCORE = 0.5
MAX_OVERLAP_FRACTION = 0.5


def switch_boxes(
    detections: Instances,
    proposals: Proposals,
    class_indices: Sequence[int] | None = None,
    geometry: Geometry = "box",
) -> Instances:
    """Return `detections`, where each one that matches a proposal has that proposal's shape.

    `class_indices` limits switching to those classes. None means all classes.
    """
    scores = compute_pairing_scores(detections, proposals)
    detection_indices, proposal_indices = match_pairs(scores, MIN_PAIRING_SCORE)
    switched_classes = detections.classes if class_indices is None else class_indices
    switched_mask = np.isin(detections.classes[detection_indices], switched_classes)
    return replace_shapes(
        detections,
        detection_indices[switched_mask],
        proposals,
        proposal_indices[switched_mask],
        geometry,
    )


def suppress_duplicates(detections: Instances) -> Instances:
    """Apply class-agnostic NMS to score-sorted detections, so that an object has one class."""
    ious = compute_iou(detections, detections, DUPLICATE_IOU)
    return detections.take(suppress_conflicts(ious > DUPLICATE_IOU))


def compute_fitted_mask(
    detections: Instances,
    proposals: Proposals,
    labels: Instances,
    switched_classes: Sequence[int] | None,
    geometry: Geometry = "box",
) -> Array:
    """Return a mask of the labels that a top detection matches at `RECALL_IOU`, after switching."""
    top_detections = detections.take(np.arange(min(len(detections.xyxy), RECALL_DETECTION_COUNT)))
    if switched_classes is None or len(switched_classes):
        top_detections = switch_boxes(top_detections, proposals, switched_classes, geometry)
    ious = compute_iou(labels, top_detections, RECALL_IOU)
    return np.asarray(ious.max(axis=1, initial=0) >= RECALL_IOU)


def select_classes_to_switch(fitted_counts: Array, *, switch_by_default: bool) -> list[int]:
    """Return the class indices that the adaptive schedule switches.

    `fitted_counts` is (tiles, 2, classes): each validation tile's count of fitted labels, without
    switching and then with it. `switch_by_default` applies to a class with matches in too few
    tiles. The decision is per class, because SAM2's boxes agree with annotators' on some
    (roofs) and not others (harbours).
    """
    original_counts, switched_counts = fitted_counts.sum(axis=0)
    improved_mask = switched_counts > (1 + MIN_RECALL_GAIN) * original_counts
    evaluated_mask = fitted_counts.any(axis=1).sum(axis=0) >= MIN_EVALUATED_TILES
    return list(np.flatnonzero(np.where(evaluated_mask, improved_mask, switch_by_default)).tolist())


def select_distinct_proposals(
    proposals: Proposals, allowed_mask: Array, max_count: int, geometry: Geometry = "box"
) -> Array:
    """Return indices of top-scoring proposals with little overlap, as unclassified pre-labels."""
    scores = proposals.relative_scores * allowed_mask
    high_score_mask = allowed_mask & (scores >= MIN_RELATIVE_SCORE * scores.max(initial=0))
    order = np.argsort(-scores, kind="stable")[: int(high_score_mask.sum())]
    shapes = None if geometry == "box" else proposals.get_shapes().build_shapes(order, "rotated")
    candidates = Instances.from_xyxy(proposals.xyxy[order], shapes)
    areas = candidates.compute_areas()
    max_intersections = MAX_OVERLAP_FRACTION * np.minimum.outer(areas, areas)
    conflict_mask = compute_intersections(candidates, candidates) > max_intersections
    return np.asarray(order[suppress_conflicts(conflict_mask)[:max_count]])
