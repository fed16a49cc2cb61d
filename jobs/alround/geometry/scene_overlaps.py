"""Merges the detections of overlapping or abutting scenes, in any CRS and at any resolution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.geometry import sphere
from alround.geometry.boxes import compute_areas
from alround.geometry.georeferencing import GLOBAL_BOUNDS, Georeferencer, project_to_pixels
from alround.geometry.instances import Instances
from alround.geometry.raster_header import RasterHeader
from alround.geometry.seam_matching import ONE_PIXEL_OUTWARD, Match, extend_instances
from alround.geometry.seams import EDGE_MARGIN_PX, group_matches, join_parts

# Lower than between tiles, since two scenes are rarely registered to within a pixel.
SAME_OBJECT_IOU = 0.3


class SceneInstances(NamedTuple):
    """The instances of several scenes. Their order breaks ties."""

    headers: Sequence[RasterHeader]
    scene_indices: Array  # (N,) into `headers`, non-decreasing
    boxes: Instances  # each in its own scene's pixels


def compute_search_bounds(georeferencer: Georeferencer, scene_indices: Array, xyxy: Array) -> Array:
    """Return (N, 4) degrees that contain `xyxy` and a margin, or NaN if not georeferenced."""
    grown = xyxy + EDGE_MARGIN_PX * ONE_PIXEL_OUTWARD
    windows = np.hstack([grown[:, :2], grown[:, 2:] - grown[:, :2]])
    return georeferencer.compute_bounds(scene_indices, windows)


def merge_overlaps(instances: SceneInstances) -> tuple[Instances, Array]:
    """Return the instances with merged scores and shapes, and a mask of those to keep.

    Two are one object if they match within the intersection of their scenes. Instances of one
    scene never merge. The object is kept in a scene that contains it, with the best score, and
    otherwise its parts are joined.
    """
    headers, scene_indices, boxes = instances
    edges = np.array([(0, 0, header.width, header.height) for header in headers])[scene_indices]
    edge_distances = (edges - boxes.xyxy) * ONE_PIXEL_OUTWARD
    truncated_mask = (edge_distances <= EDGE_MARGIN_PX).any(axis=1)
    extended = instances._replace(boxes=extend_instances(boxes, edges, edge_distances < 1))

    xyxy, scores, shapes = boxes.xyxy.copy(), boxes.scores.copy(), boxes.get_shapes()
    kept_mask = np.ones(len(xyxy), bool)
    for group in group_matches(_find_matches(extended), scene_indices.tolist()):
        best_index = min(group, key=lambda index: (truncated_mask[index], -scores[index], index))
        kept_mask[group] = False
        kept_mask[best_index] = True
        scores[best_index] = boxes.scores[group].max()
        if truncated_mask[best_index]:
            target_index = scene_indices[best_index]
            parts = np.concatenate(
                [_convert_shapes(instances, np.array([i]), target_index) for i in sorted(group)]
            )
            if not shapely.is_missing(shapes[group]).all():
                shapes[best_index] = join_parts(Instances.from_xyxy(shapely.bounds(parts), parts))
                parts = shapes[[best_index]]
            xyxy[best_index] = shapely.total_bounds(parts)
    merged_shapes = None if boxes.shapes is None else shapes
    return Instances(xyxy, scores, boxes.classes, merged_shapes), kept_mask


def _find_matches(instances: SceneInstances) -> list[Match]:
    headers, scene_indices, boxes = instances
    bounds = compute_search_bounds(Georeferencer(headers), scene_indices, boxes.xyxy)
    bounds[(bounds == GLOBAL_BOUNDS).all(axis=1)] = np.nan  # a corner is off the Earth
    pairs = np.column_stack(sphere.find_overlapping_bounds(bounds, bounds))
    scene_pairs, class_pairs = scene_indices[pairs], boxes.classes[pairs]
    pairs = pairs[(scene_pairs[:, 0] < scene_pairs[:, 1]) & (np.ptp(class_pairs, axis=1) == 0)]
    pair_keys = scene_indices[pairs] @ [len(headers), 1]
    order = np.argsort(pair_keys, kind="stable")
    matches: list[Match] = []
    for rows in filter(len, np.split(order, np.flatnonzero(np.diff(pair_keys[order])) + 1)):
        ious = _compute_visible_ious(instances, *pairs[rows].T)
        matched_mask = ious > SAME_OBJECT_IOU
        indices_a, indices_b = pairs[rows[matched_mask]].T.tolist()
        matches += zip(ious[matched_mask].tolist(), indices_a, indices_b, strict=True)
    return matches


def _compute_visible_ious(instances: SceneInstances, indices_a: Array, indices_b: Array) -> Array:
    """Return the IoU of each pair within the intersection of its scenes, which all pairs share."""
    scene_a, scene_b = instances.scene_indices[[indices_a[0], indices_b[0]]]
    _, visible_fractions_a = _project_into_scene(instances, indices_a, scene_b)
    shapes_b, visible_fractions_b = _project_into_scene(instances, indices_b, scene_a)
    shapes_a = instances.boxes.take(indices_a).to_polygons()
    area_sums = shapely.area(shapes_a) * visible_fractions_a
    area_sums += shapely.area(shapes_b) * visible_fractions_b

    bounds_a, bounds_b = shapely.bounds(shapes_a), shapely.bounds(shapes_b)
    top_left = np.maximum(bounds_a[:, :2], bounds_b[:, :2])
    bottom_right = np.minimum(bounds_a[:, 2:], bounds_b[:, 2:])
    limits = compute_areas(np.hstack([top_left, bottom_right]))
    mask = limits > SAME_OBJECT_IOU * (area_sums - limits)  # saves most overlays
    intersections = np.zeros(len(limits))
    intersections[mask] = shapely.area(shapely.intersection(shapes_a[mask], shapes_b[mask]))
    unions = np.maximum(area_sums - intersections, intersections)
    return np.asarray(intersections / unions.clip(min=1e-9))


def _project_into_scene(
    instances: SceneInstances, indices: Array, target_index: int
) -> tuple[Array, Array]:
    """Return the shapes in another scene's pixels, and the fraction of each that is inside it."""
    unique_indices, inverse = np.unique(indices, return_inverse=True)
    shapes = _convert_shapes(instances, unique_indices, target_index)
    header = instances.headers[target_index]
    converted = Instances.from_xyxy(shapely.bounds(shapes), shapes)
    visible = converted.clip(np.array([0, 0, header.width, header.height]) + ONE_PIXEL_OUTWARD)
    fractions = visible.compute_areas() / converted.compute_areas().clip(min=1e-9)
    return shapes[inverse], fractions[inverse]


def _convert_shapes(instances: SceneInstances, indices: Array, target_index: int) -> Array:
    """Return the polygons of `indices`, which are of one scene, in the pixels of another."""
    source_index = instances.scene_indices[indices[0]]
    shapes = instances.boxes.take(indices).to_polygons()
    if source_index == target_index:
        return shapes
    georeferencer = Georeferencer([instances.headers[source_index]])
    shapes = shapely.transform(
        shapes, lambda pixels: georeferencer.compute_lonlat(np.zeros(1, int), pixels[None])[0]
    )
    shapes = project_to_pixels(instances.headers[target_index], shapes)
    invalid_mask = ~shapely.is_valid(shapes)  # rounding can make rings that touched cross
    shapes[invalid_mask] = shapely.buffer(shapes[invalid_mask], 0)
    return shapes
