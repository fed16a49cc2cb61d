"""The input of every label writer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.geometry.instances import Instances
from alround.geometry.windows import Window


class AnnotatedImage(NamedTuple):
    """One image and its N boxes, in the image's pixels."""

    file_name: str
    width: int
    height: int
    boxes: Instances
    crowds: Array | None = None  # (N,) bool
    labelled_windows: list[Window] | None = None  # None: the entire image is labelled
    split: str | None = None  # the image's
    splits: list[str] | None = None  # one per box
    unsearched_classes: Sequence[int] = ()  # may have unlabelled objects in it

    def take(self, index: Array) -> "AnnotatedImage":
        """Return the image with the boxes that an index array or a Boolean mask selects."""
        return self._replace(
            boxes=self.boxes.take(index),
            crowds=None if self.crowds is None else self.crowds[index],
            splits=self.splits and np.array(self.splits, object)[index].tolist(),
        )
