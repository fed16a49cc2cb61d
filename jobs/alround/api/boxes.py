"""The public type of detections."""

from typing import NamedTuple

from alround.arrays import Array


class Boxes(NamedTuple):
    """Upright boxes in a tile's pixels."""

    xyxy: Array  # (N, 4): left, top, right, bottom
    scores: Array
    classes: Array  # indices into a list of class names
