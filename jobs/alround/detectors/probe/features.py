"""The probe's input features."""

import numpy as np

from alround.arrays import Floats
from alround.core.proposals import TRAIT_COUNT, Proposals
from alround.detectors.probe.box_coding import BoxCoder

SHAPE_FEATURE_COUNT = 6 + TRAIT_COUNT


def compute_features(proposals: Proposals, coder: BoxCoder) -> Floats:
    """Return (N, D + SHAPE_FEATURE_COUNT): the uncentred embedding, then the shape features."""
    embeddings = proposals.embeddings + proposals.tile_embedding
    return np.hstack([embeddings, compute_shape_features(proposals, coder)])


def compute_shape_features(proposals: Proposals, coder: BoxCoder) -> Floats:
    """Return (N, SHAPE_FEATURE_COUNT): box size and aspect ratio, proposal scores, and traits."""
    sides = coder.compute_sides(coder.get_proposal_boxes(proposals))
    log_width, log_height = np.log(sides.clip(min=1)).T
    columns = [
        log_width,
        log_height,
        np.abs(log_width - log_height),
        proposals.scores,
        proposals.weights,
        proposals.relative_scores,
        proposals.traits,
    ]
    return np.column_stack(columns)
