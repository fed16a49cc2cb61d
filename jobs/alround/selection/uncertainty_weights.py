"""The detector's term in OCDS's weights: uncertainty, balanced so that rare classes count."""

import numpy as np

from alround.arrays import Array
from alround.core.proposals import Proposals
from alround.geometry.instances import Instances
from alround.selection.fdsu import compute_box_uncertainty, compute_fdsu
from alround.selection.pairing import compute_proposal_ious
from alround.selection.tile_summary import TileSummary, select_top_proposals, summarise_tile

# The ratio of total uncertainty to total objectness over the pool, after class weighting.
UNCERTAINTY_WEIGHT = 4
# Totals are summed as integers, so that the order of the tiles cannot change them.
FIXED_POINT_SCALE = 1e6


def summarise_with_uncertainty(
    detections: Instances, proposals: Proposals, class_weights: Array
) -> TileSummary:
    """Return the tile's summary, adding each detection's uncertainty to its best-IoU proposal."""
    ious = compute_proposal_ious(detections, proposals)
    if not ious.size:
        return summarise_tile(proposals)
    uncertainties = _compute_uncertainties(detections, ious) * class_weights[detections.classes]
    proposal_uncertainties = np.bincount(ious.argmax(axis=1), uncertainties, ious.shape[1])
    return summarise_tile(proposals, proposal_uncertainties)


def score_tile(
    detections: Instances, proposals: Proposals, class_count: int
) -> tuple[float, Array]:
    """Return the tile's FDSU score and an int64 array of shape `(class_count + 1,)`.

    The array holds the weighted uncertainty per class, then the summed weight of the top proposals,
    all multiplied by `FIXED_POINT_SCALE`.
    """
    ious = compute_proposal_ious(detections, proposals)
    uncertainties = _compute_uncertainties(detections, ious)
    class_uncertainties = np.bincount(detections.classes, uncertainties, class_count)
    _, top_weights = select_top_proposals(proposals)
    totals = np.append(class_uncertainties, top_weights.sum())
    fixed_point_totals = np.asarray((totals * FIXED_POINT_SCALE).round(), np.int64)
    return compute_fdsu(detections, proposals, ious), fixed_point_totals


def compute_class_weights(pool_totals: Array) -> Array:
    """Return the factors that equalise classes' uncertainty, from summed `score_tile` arrays."""
    class_uncertainties = pool_totals[:-1] / FIXED_POINT_SCALE + 1
    objectness = pool_totals[-1] / FIXED_POINT_SCALE
    class_count = len(class_uncertainties)
    return np.asarray(UNCERTAINTY_WEIGHT * objectness / class_count / class_uncertainties)


def _compute_uncertainties(detections: Instances, ious: Array) -> Array:
    """Return sqrt(c) x u. The root boosts classes with few labels, whose confidences are low."""
    box_uncertainties = compute_box_uncertainty(detections.scores, ious.max(axis=1, initial=0))
    return np.asarray(np.sqrt(detections.scores) * box_uncertainties)
