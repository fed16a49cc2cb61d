"""FDSU: a tile's uncertainty, from the detector's confidence and its agreement with SAM2."""

import numpy as np

from alround.arrays import Array
from alround.core.proposals import Proposals
from alround.geometry.boxes import match_pairs
from alround.geometry.instances import Instances
from alround.selection.pairing import compute_proposal_ious

TOP_PROPOSAL_COUNT = 10
# A proposal counts as detected if its matched detection reaches this IoU and this confidence.
DETECTED_IOU = 0.5
DETECTED_CONFIDENCE = 0.1
MISSED_WEIGHT = 0.25


def compute_box_uncertainty(confidences: Array, ious: Array) -> Array:
    """Return u = 1 - 2cq / (c + q), which is low only if confidence c and IoU q are both high."""
    return np.asarray(1 - 2 * confidences * ious / (confidences + ious).clip(min=1e-9))


def compute_fdsu(detections: Instances, proposals: Proposals, ious: Array | None = None) -> float:
    """Return U = log(1 + sum of c x u) + 0.25 x the mean score of undetected top proposals.

    `ious` is the (detections, proposals) IoU matrix, if the caller has it already.

    The factor c discounts low-confidence detections without a threshold, which a detector with few
    labels might never reach. Nodata has no proposals, and so no detections.
    """
    if ious is None:
        ious = compute_proposal_ious(detections, proposals)
    detection_indices, proposal_indices = match_pairs(ious, 0)
    matched_ious = np.zeros(len(ious))
    matched_ious[detection_indices] = ious[detection_indices, proposal_indices]
    uncertainties = detections.scores * compute_box_uncertainty(detections.scores, matched_ious)

    hit_mask = (matched_ious >= DETECTED_IOU) & (detections.scores >= DETECTED_CONFIDENCE)
    weighted_scores = proposals.scores * proposals.weights
    top_indices = np.argsort(-weighted_scores, kind="stable")[:TOP_PROPOSAL_COUNT]
    weighted_scores[proposal_indices[hit_mask[detection_indices]]] = 0
    missed_score = weighted_scores[top_indices].sum() / TOP_PROPOSAL_COUNT
    return float(np.log1p(uncertainties.sum()) + MISSED_WEIGHT * missed_score)
