"""Proposals whose masks are drawn from shapes, with no model."""

import numpy as np
import shapely
from pycocotools import mask as rle

from alround.core.proposals import Masks
from testkit.factories import make_proposals


def encode_masks(cells):
    """Return the `Masks` of (N, rows, cols) Booleans."""
    codes = [rle.encode(np.asfortranarray(mask, np.uint8))["counts"] for mask in cells]
    return Masks(*cells.shape[1:], codes)


def make_masked_proposals(shapes, view, cell_px=2, **columns):
    y, x = (np.mgrid[: view.height // cell_px, : view.width // cell_px] + 0.5) * cell_px
    cells = shapely.contains_xy(np.array(shapes, object)[:, None, None], x, y)
    return make_proposals(shapely.bounds(shapes), **columns).with_masks(encode_masks(cells), view)
