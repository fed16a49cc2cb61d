"""A tile's pixels, as passed to models and annotators."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_VALID_FRACTION = 0.1


class TileImage(NamedTuple):
    rgb: NDArray[np.uint8]  # (H, W, 3), with any strides
    valid: NDArray[np.bool_]  # (H, W), False for nodata

    @classmethod
    def from_planes(cls, planes: NDArray[np.uint8]) -> "TileImage":
        """Return a view of `planes`, a (4, H, W) array that `copy_to_planes` has filled."""
        return cls(planes[:3].transpose(1, 2, 0), planes[3].view(np.bool_))

    def copy_to_planes(self, planes: NDArray[np.uint8]) -> None:
        """Fill a (4, H, W) array with red, green, blue and validity (0 or 1)."""
        planes[:3] = self.rgb.transpose(2, 0, 1)
        planes[3] = self.valid.view(np.uint8)

    @property
    def empty(self) -> bool:
        """Whether the tile has too few valid pixels to use."""
        return bool(np.count_nonzero(self.valid) / self.valid.size < MIN_VALID_FRACTION)
