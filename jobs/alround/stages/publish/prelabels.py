"""One tile's pre-labels: the detector's boxes or, without a detector, SAM2's outlines."""

from typing import Any, NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.core.proposals import Proposals
from alround.core.scenes import Tile
from alround.geometry.instances import Instances
from alround.geometry.outlines import measure_outlines
from alround.geometry.polygons import Geometry, keep_polygons
from alround.labels.classes import build_class_index
from alround.labels.ledger import Ledger
from alround.selection.dsbs import select_distinct_proposals, suppress_duplicates, switch_boxes
from alround.selection.pairing import convert_proposals
from alround_specs.round import Prelabels as PrelabelSettings


class Prelabels(NamedTuple):
    """In tile pixels."""

    boxes: Instances
    outlines: list[Any]  # a polygon for each box
    sizes: Array  # (N, 3): see `measure_outlines`

    @classmethod
    def from_outlines(cls, tile: Tile, boxes: Instances, outlines: list[Any]) -> "Prelabels":
        return cls(boxes, outlines, measure_outlines(tile.scene.header, tile.view, outlines))


NO_PRELABELS = Prelabels(Instances.concatenate(), [], np.zeros((0, 3)))


def build_detected_prelabels(
    tile: Tile,
    proposals: Proposals,
    detections: Instances,
    min_confidence: float,
    switched_classes: list[int],
    geometry: Geometry = "box",
) -> Prelabels:
    """Return the confident detections, with SAM2's shapes for `switched_classes` (DSBS)."""
    boxes = suppress_duplicates(detections.take(detections.scores >= min_confidence))
    boxes = switch_boxes(boxes, proposals, switched_classes, geometry)
    boxes, _ = boxes.crop(tile.view.xyxy, whole_shapes=True)
    return Prelabels.from_outlines(tile, boxes, list(boxes.to_polygons()))


def build_relabel_prelabels(tile: Tile, ledger: Ledger, classes: list[str]) -> Prelabels:
    """Return the tile's current labels of `classes`. Crowd boxes would return as single objects."""
    view = tile.view
    region = ledger.find_region(tile.scene.name, view.window)
    if region is None:
        return NO_PRELABELS
    region = region.crop(view.window)
    class_index = build_class_index(classes)
    indices = np.array([class_index.get(ledger.get_class_key(n), -1) for n in region.classes], int)
    boxes = region.instances._replace(classes=indices).transform(view.from_scene)
    boxes = boxes.take((indices >= 0) & ~region.crowds)
    return Prelabels.from_outlines(tile, boxes, list(boxes.to_polygons()))


def build_unclassified_prelabels(
    tile: Tile,
    proposals: Proposals,
    settings: PrelabelSettings,
    placeholder_class: int,
    geometry: Geometry = "box",
) -> Prelabels:
    """Return the best distinct proposals within the area limits, with their mask outlines."""
    masks = proposals.get_shapes()
    allowed_mask = np.ones(len(proposals.xyxy), bool)
    if settings.min_area or settings.max_area:
        outlines = list(masks.trace_outlines(np.arange(len(proposals.xyxy))))
        areas = measure_outlines(tile.scene.header, tile.view, outlines)[:, 0]
        # Negated, so that the NaN areas of a scene with no georeferencing pass.
        allowed_mask = ~(areas < (settings.min_area or 0)) & ~(
            areas > (settings.max_area or np.inf)
        )
    indices = select_distinct_proposals(proposals, allowed_mask, settings.unclassified, geometry)
    boxes = convert_proposals(proposals, indices, geometry).clip(tile.view.xyxy, whole_shapes=True)
    boxes = boxes._replace(classes=np.full(len(indices), placeholder_class))
    if geometry != "box":
        return Prelabels.from_outlines(tile, boxes, list(boxes.to_polygons()))
    # A box's edges lie within cells, so its mask's outline can pass them.
    cut_outlines = shapely.intersection(masks.trace_outlines(indices), boxes.to_polygons())
    outlined = boxes._replace(shapes=keep_polygons(cut_outlines))
    return Prelabels.from_outlines(tile, boxes, list(outlined.to_polygons()))
