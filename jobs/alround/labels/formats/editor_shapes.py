"""Converts pre-labels to what annotation tools edit: rectangles, and polygons of one ring."""

from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.geometry.instances import Instances
from alround.geometry.polygons import Geometry
from alround.geometry.rectangles import align_rectangles, fit_rectangles, to_rectangle_shapes
from alround.geometry.rings import list_rings

# Covers coordinates that were rounded to two decimals.
RECTANGLE_TOLERANCE_PX = 0.05
RING_DECIMALS = 2


class EditorShapes(NamedTuple):
    """By instance index. An instance that is in neither field is an upright box."""

    rectangles: dict[int, Array]  # (5,), as in `geometry.rectangles`, within 45 degrees of upright
    rings: dict[int, Array]  # (K, 2) vertices, without a repeat of the first


def to_editor_shapes(instances: Instances, geometry: Geometry) -> EditorShapes:
    """Return each shape in a form that loses nothing: all as rings if `geometry` is "polygon"."""
    if geometry == "polygon":
        return EditorShapes(
            {}, _index_rings(np.arange(len(instances.xyxy)), instances.to_polygons())
        )
    if instances.shapes is None:
        return EditorShapes({}, {})
    indices = np.flatnonzero(~shapely.is_missing(instances.shapes))
    shapes = instances.shapes[indices]
    rectangles = align_rectangles(fit_rectangles(shapes), 0)
    errors_px = shapely.hausdorff_distance(shapes, to_rectangle_shapes(rectangles))
    rectangle_mask = errors_px <= RECTANGLE_TOLERANCE_PX
    return EditorShapes(
        dict(zip(indices[rectangle_mask].tolist(), rectangles[rectangle_mask], strict=True)),
        _index_rings(indices[~rectangle_mask], shapes[~rectangle_mask]),
    )


def _index_rings(indices: Array, shapes: Array) -> dict[int, Array]:
    rings = list_rings(shapes, RING_DECIMALS, joins_parts=True)
    return {
        index: np.reshape(ring, (-1, 2))
        for index, (ring,) in zip(indices.tolist(), rings, strict=True)
    }
