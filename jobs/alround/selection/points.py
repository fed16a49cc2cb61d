"""Finds the object that a user has marked with a point."""

import numpy as np

from alround.arrays import Array
from alround.core.proposals import Proposals

# A point's offset from its object's centre, in units of the box's sides: the usual and the largest.
TYPICAL_OFFSET, MAX_OFFSET = 0.15, 0.4
# A larger proposal is the ground around an object, unless nothing else explains the point.
SIZE_EXPONENT = 0.5


def find_point_box(point_xy: Array, proposals: Proposals) -> Array:
    """Return the xyxy of the likeliest proposal or, if none is near enough, a box with no size."""
    top_left, bottom_right = proposals.xyxy[:, :2], proposals.xyxy[:, 2:]
    sides = (bottom_right - top_left).clip(min=1)
    offsets = np.abs((top_left + bottom_right) / 2 - point_xy) / sides
    likelihoods = np.exp(-((offsets / TYPICAL_OFFSET) ** 2).sum(axis=1) / 2)
    likelihoods *= proposals.scores / sides.prod(axis=1) ** SIZE_EXPONENT
    indices = np.flatnonzero(offsets.max(axis=1) <= MAX_OFFSET)
    if not len(indices):
        return np.tile(point_xy, 2)
    return np.asarray(proposals.xyxy[indices[likelihoods[indices].argmax()]])
