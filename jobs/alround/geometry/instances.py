"""The one type that carries upright boxes, rotated boxes and polygons."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike

from alround.arrays import Array
from alround.geometry import boxes
from alround.geometry.polygons import Geometry, keep_polygons, to_quadrilaterals


class Instances(NamedTuple):
    """Detections, pre-labels or labels."""

    xyxy: Array  # (N, 4): the bounds of each object's visible part
    scores: Array
    classes: Array  # indices into a list of class names
    # (N,) valid shapely polygons, with None for an upright box. None if all are upright.
    shapes: Array | None = None

    @classmethod
    def from_shapes(cls, shapes: Array, scores: Array, classes: Array) -> "Instances":
        return cls(shapely.bounds(shapes).reshape(-1, 4), scores, classes, shapes)

    @classmethod
    def from_xyxy(cls, xyxy: Array, shapes: Array | None = None) -> "Instances":
        """Return instances of class 0 and score 1, for when only geometry matters."""
        return cls(xyxy, np.ones(len(xyxy)), np.zeros(len(xyxy), int), shapes)

    @classmethod
    def concatenate(cls, parts: Sequence["Instances"] = ()) -> "Instances":
        """Return the instances of all `parts`, in order. With no parts, the result is empty."""
        empty_columns = np.zeros((0, 4)), np.zeros(0), np.zeros(0, int)
        columns = zip(empty_columns, *(part[:3] for part in parts), strict=True)
        xyxy, scores, classes = map(np.concatenate, columns)
        if all(part.shapes is None for part in parts):
            return cls(xyxy, scores, classes)
        return cls(xyxy, scores, classes, np.concatenate([part.get_shapes() for part in parts]))

    def take(self, index: Array) -> "Instances":
        """Return the instances that an index array or a Boolean mask selects."""
        shapes = None if self.shapes is None else self.shapes[index]
        return Instances(self.xyxy[index], self.scores[index], self.classes[index], shapes)

    def get_shapes(self) -> Array:
        """Return a copy of `shapes` that is an (N,) array even if all are upright."""
        return np.full(len(self.xyxy), None) if self.shapes is None else self.shapes.copy()

    def to_polygons(self) -> Array:
        """Return an (N,) shapely polygon for every instance, upright boxes included."""
        polygons = self.get_shapes()
        upright_mask = shapely.is_missing(polygons)
        polygons[upright_mask] = shapely.box(*self.xyxy[upright_mask].T)
        return polygons

    def compute_areas(self) -> Array:
        box_areas = boxes.compute_areas(self.xyxy)
        if self.shapes is None:
            return box_areas
        return np.where(shapely.is_missing(self.shapes), box_areas, shapely.area(self.shapes))

    def transform(self, convert: Callable[[Array], Array]) -> "Instances":
        """Apply a scale and shift that takes (N, 2) points and (N, 4) boxes, as a view's does."""
        shapes = None if self.shapes is None else shapely.transform(self.shapes, convert)
        return Instances(convert(self.xyxy), self.scores, self.classes, shapes)

    def clip(self, bounds: ArrayLike, *, whole_shapes: bool = False) -> "Instances":
        """Return every instance clipped to one xyxy box. Those outside it get an empty `xyxy`.

        With `whole_shapes`, only `xyxy` is clipped: a rotated box at an edge keeps four corners.
        """
        xyxy = boxes.clip_boxes(self.xyxy, bounds)
        if self.shapes is None:
            return self._replace(xyxy=xyxy)
        limits = np.asarray(bounds, float)
        extents = shapely.bounds(self.shapes).reshape(-1, 4)
        crossing_mask = ((extents[:, :2] < limits[:2]) | (extents[:, 2:] > limits[2:])).any(axis=1)
        if not crossing_mask.any():
            return self._replace(xyxy=xyxy)
        parts = np.full(len(xyxy), None)
        cut_mask = crossing_mask & (boxes.compute_areas(xyxy) > 0)
        parts[cut_mask] = keep_polygons(
            shapely.intersection(self.shapes[cut_mask], shapely.box(*limits))
        )
        xyxy = xyxy.astype(float)
        xyxy[crossing_mask] = shapely.bounds(parts[crossing_mask])
        xyxy[np.isnan(xyxy[:, 0])] = np.tile(limits[:2], 2)
        shapes = self.shapes if whole_shapes else np.where(crossing_mask, parts, self.shapes)
        return Instances(xyxy, self.scores, self.classes, shapes)

    def crop(self, bounds: ArrayLike, *, whole_shapes: bool = False) -> tuple["Instances", Array]:
        """Return the instances that have area after `clip`, and their indices."""
        clipped = self.clip(bounds, whole_shapes=whole_shapes)
        indices = np.flatnonzero(boxes.compute_areas(clipped.xyxy) > 0)
        return clipped if len(indices) == len(self.xyxy) else clipped.take(indices), indices

    def reduce_to(self, geometry: Geometry) -> "Instances":
        """Return the instances with no more detail than `geometry` has."""
        if geometry == "polygon" or self.shapes is None:
            return self
        return self._replace(shapes=None if geometry == "box" else to_quadrilaterals(self.shapes))


def compute_intersections(first: Instances, second: Instances, min_iou: float = 0) -> Array:
    """Return (A, B) intersection areas. A pair that cannot reach `min_iou` may get 0 instead."""
    if first.shapes is None and second.shapes is None:
        return boxes.compute_intersections(first.xyxy, second.xyxy)
    polygons_a, polygons_b = first.to_polygons(), second.to_polygons()
    extents_a, extents_b = (shapely.bounds(p).reshape(-1, 4) for p in (polygons_a, polygons_b))
    areas_a, areas_b = shapely.area(polygons_a)[:, None], shapely.area(polygons_b)
    # An overlay takes a thousand times as long as this bound on its result.
    limits = boxes.compute_intersections(extents_a, extents_b)
    limits = np.minimum(limits, np.minimum(areas_a, areas_b))
    rows, columns = np.nonzero((limits > 0) & (limits >= min_iou * (areas_a + areas_b - limits)))
    intersections = np.zeros(limits.shape)
    overlays = shapely.intersection(polygons_a[rows], polygons_b[columns])
    intersections[rows, columns] = shapely.area(overlays)
    return intersections


def compute_iou(first: Instances, second: Instances, min_iou: float = 0) -> Array:
    """Return the (A, B) IoU of the true shapes. A value under `min_iou` may be 0 instead."""
    intersections = compute_intersections(first, second, min_iou)
    unions = first.compute_areas()[:, None] + second.compute_areas() - intersections
    return np.asarray(intersections / np.maximum(unions, 1e-9))
