"""The features of an edited prelabels.geojson that lie on one tile, and its labels from those."""

from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.core.label_imports import LabelledImage
from alround.core.log import TileAssignment
from alround.geometry.boxes import match_pairs
from alround.geometry.georeferencing import project_to_pixels
from alround.geometry.instances import Instances, compute_intersections
from alround.geometry.raster_header import RasterHeader
from alround.labels.vector_matching import NO_AREA_CONTENT, convert_shapes, query_shapes
from alround_specs.fields import PLACEHOLDER_CLASS, normalise_class_name

AMBIGUOUS_CONTENT = "a shape with no `scene`, where tiles of several scenes overlap"
# Rounded coordinates move a shape that ends at a tile's edge onto the next tile.
MIN_VISIBLE_PX = 1
# Publishing adds vertices along long edges, which would make a rotated box a polygon.
COLLINEAR_TOLERANCE_PX = 0.01
MIN_DUPLICATE_OVERLAP = 0.5


class TileFeatures(NamedTuple):
    assignment: TileAssignment
    feature_indices: Array
    instances: Instances  # whole, in scene pixels
    no_area_mask: Array  # points and lines
    centred_mask: Array  # those whose centre is on the tile

    def take(self, mask: Array) -> "TileFeatures":
        return TileFeatures(
            self.assignment,
            self.feature_indices[mask],
            self.instances.take(mask),
            self.no_area_mask[mask],
            self.centred_mask[mask],
        )


def find_tile_features(
    shape_tree: shapely.STRtree, assignment: TileAssignment, header: RasterHeader, bounds: Array
) -> TileFeatures:
    """Return the shapes of `shape_tree` that lie on a tile. `bounds` contains it, in degrees."""
    indices = query_shapes(shape_tree, bounds[None])
    pixel_shapes = project_to_pixels(header, shape_tree.geometries[indices])
    instances, no_area_mask = convert_shapes(pixel_shapes)
    shapes = shapely.simplify(instances.get_shapes(), COLLINEAR_TOLERANCE_PX)
    instances = instances._replace(shapes=shapes)

    window = assignment.view.window
    tile_box = shapely.box(*window.xyxy)
    visible_xyxy = instances.clip(window.xyxy).xyxy
    visible_mask = (visible_xyxy[:, 2:] - visible_xyxy[:, :2]).min(axis=1) >= MIN_VISIBLE_PX
    visible_mask[no_area_mask] = shapely.intersects(tile_box, pixel_shapes[no_area_mask])
    centres = (instances.xyxy[:, :2] + instances.xyxy[:, 2:]) / 2
    centred_mask = shapely.contains_xy(tile_box, *centres.T)
    features = TileFeatures(assignment, indices, instances, no_area_mask, centred_mask)
    return features.take(visible_mask | centred_mask)


def build_tile_image(
    tile: TileFeatures, classes: Array, owner_indices: Array, tile_index: int, ambiguous_mask: Array
) -> LabelledImage:
    """Return the tile's labels in scene pixels. Each array has a value per feature of `tile`.

    Tiles overlap, so an object can have a pre-label from each. Another tile's is used only if this
    one has none for the object. `owner_indices` has the publishing tile's index, or -1 if new.
    """
    window = tile.assignment.view.window
    class_keys = np.array([normalise_class_name(name) for name in classes], str)
    visible = tile.instances.clip(window.xyxy)._replace(classes=class_keys)
    usable_mask = ~(tile.no_area_mask | ambiguous_mask)
    kept_mask = usable_mask & np.isin(owner_indices, [-1, tile_index])
    for owner_index in np.unique(owner_indices[usable_mask & ~kept_mask]):
        indices = np.flatnonzero(usable_mask & (owner_indices == owner_index))
        duplicate_indices = _find_duplicates(visible.take(indices), visible.take(kept_mask))
        kept_mask[np.delete(indices, duplicate_indices)] = True

    instances = tile.instances.take(kept_mask)
    masks_by_content = {NO_AREA_CONTENT: tile.no_area_mask, AMBIGUOUS_CONTENT: ambiguous_mask}
    return LabelledImage(
        tile.assignment.scene,
        boxes=instances.xyxy,
        shapes=instances.shapes,
        classes=classes[kept_mask].tolist(),
        crowds=[False] * len(instances.xyxy),
        windows=[window],
        unread=[content for content, mask in masks_by_content.items() if mask.any()],
        is_reviewed=True,
    )


def _find_duplicates(candidates: Instances, kept: Instances) -> Array:
    """Return the indices of the `candidates` that show an object of `kept`, or a part of one."""
    intersections = compute_intersections(candidates, kept)
    areas, kept_areas = candidates.compute_areas()[:, None], kept.compute_areas()
    classes = candidates.classes[:, None]
    same_class_mask = (classes == kept.classes) | (classes == PLACEHOLDER_CLASS)
    # A small object of another class can be inside a large one, so those must match by IoU.
    reference_areas = np.where(
        same_class_mask, np.minimum(areas, kept_areas), areas + kept_areas - intersections
    )
    return match_pairs(intersections / reference_areas.clip(min=1e-9), MIN_DUPLICATE_OVERLAP)[0]
