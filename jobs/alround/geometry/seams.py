"""Merging of boxes across tile seams, so that an object in several tiles is reported once."""

from collections.abc import Sequence
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.geometry.boxes import clip_boxes
from alround.geometry.instances import Instances
from alround.geometry.polygons import RECTANGLE_FILL, is_quadrilateral
from alround.geometry.rings import inscribe_quadrilaterals
from alround.geometry.seam_matching import Match, match_across_tiles
from alround.geometry.windows import Window

# A box this close to a tile edge inside the scene may be truncated.
EDGE_MARGIN_PX = 3
MAX_PAIRED_PARTS = 4  # as many tiles as meet at a corner
COLLINEAR_TOLERANCE_PX = 0.05


class _TiledBoxes(NamedTuple):
    boxes: Instances
    tile_indices: Array
    tile_edges: Array  # (N, 4): the xyxy of each box's tile
    truncated_edge_mask: Array  # (N, 4)

    @classmethod
    def concatenate(cls, scene: Window, tiles: Sequence[tuple[Window, Instances]]) -> "_TiledBoxes":
        boxes = Instances.concatenate([tile_boxes for _, tile_boxes in tiles])
        box_counts = [len(tile_boxes.xyxy) for _, tile_boxes in tiles]
        tile_indices = np.repeat(np.arange(len(tiles)), box_counts)
        tile_edges = np.array([window.xyxy for window, _ in tiles], float)[tile_indices]
        near_mask = np.abs(boxes.xyxy - tile_edges) <= EDGE_MARGIN_PX
        return cls(boxes, tile_indices, tile_edges, near_mask & (tile_edges != scene.xyxy))


def match_seams(scene: Window, tiles: Sequence[tuple[Window, Instances]]) -> list[Match]:
    """Return the pairs of boxes that may be one object. A pair depends only on its two tiles."""
    boxes, _, tile_edges, truncated_edge_mask = _TiledBoxes.concatenate(scene, tiles)
    return match_across_tiles(
        boxes,
        [len(tile_boxes.xyxy) for _, tile_boxes in tiles],
        np.array([window.xyxy for window, _ in tiles], float),
        np.asarray(truncated_edge_mask.any(axis=1)),
        truncated_edge_mask & (np.abs(boxes.xyxy - tile_edges) < 1),
    )


def find_linked_boxes(matches: list[Match], source_mask: Array) -> Array:
    """Return a mask of the boxes of `source_mask`, and all that a chain of matches links to one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if not matches:
        return source_mask
    _, *indices = np.array(matches).T.astype(int)
    graph = coo_array((np.ones(len(matches)), indices), (len(source_mask),) * 2)
    _, components = connected_components(graph, directed=False)
    return np.isin(components, components[source_mask])


def merge_seams(
    scene: Window, tiles: Sequence[tuple[Window, Instances]], matches: list[Match] | None = None
) -> tuple[Instances, Array]:
    """Merge the tiles' boxes, which are in scene pixels. `matches` defaults to `match_seams`.

    Returns the merged boxes, and the index of each in the concatenated input. Two boxes are one
    object if they match within the intersection of their tiles. Boxes of the same tile never
    merge, so adjacent objects stay separate.
    """
    boxes, tile_indices, tile_edges, truncated_edge_mask = _TiledBoxes.concatenate(scene, tiles)
    if len(tiles) == 1:
        return boxes, np.arange(len(boxes.xyxy))
    matches = match_seams(scene, tiles) if matches is None else matches
    truncated_mask = np.asarray(truncated_edge_mask.any(axis=1))
    shapes = None if boxes.shapes is None else boxes.shapes.copy()
    xyxy = boxes.xyxy.copy()
    scores = boxes.scores.copy()
    # A tile may contain only some of an object's parts, none of which touches its edge.
    part_counts = shapely.get_num_geometries(boxes.get_shapes()).clip(min=1)
    groups = group_matches(matches, tile_indices.tolist())
    group_sizes = np.array(list(map(len, groups)), int)
    group_starts = np.cumsum(group_sizes) - group_sizes
    members = np.fromiter(chain.from_iterable(groups), int)
    ranks = members, -scores[members], -part_counts[members], truncated_mask[members]
    order = np.lexsort((*ranks, np.repeat(group_starts, group_sizes)))
    best_indices = members[order[group_starts]]
    kept_mask = np.ones(len(xyxy), bool)
    kept_mask[members] = False
    kept_mask[best_indices] = True
    scores[best_indices] = np.maximum.reduceat(scores[members], group_starts)
    for group_index in np.flatnonzero(truncated_mask[best_indices]):  # no tile has the whole object
        group, best_index = groups[group_index], best_indices[group_index]
        xyxy[best_index, :2] = boxes.xyxy[group, :2].min(axis=0)
        xyxy[best_index, 2:] = boxes.xyxy[group, 2:].max(axis=0)
        if shapes is not None:
            shapes[best_index] = join_parts(boxes.take(np.array(group)))
            if shapes[best_index] is not None:
                extent = np.r_[tile_edges[group, :2].min(0), tile_edges[group, 2:].max(0)]
                xyxy[best_index] = clip_boxes(shapely.bounds(shapes[best_index]), extent)
    kept_indices = np.flatnonzero(kept_mask)
    return Instances(xyxy, scores, boxes.classes, shapes).take(kept_indices), kept_indices


def join_parts(parts: Instances) -> Any:
    """Return the shape of an object that no tile contains. Rotated boxes give a rotated box."""
    if shapely.is_missing(parts.get_shapes()).all():
        return None
    polygons = parts.to_polygons()
    union = shapely.union_all(polygons)
    if shapely.get_num_geometries(union) > 1:  # the parts may stop just short of the seam
        grown = union.buffer(EDGE_MARGIN_PX, join_style="mitre")
        union = union.union(grown.buffer(-EDGE_MARGIN_PX, join_style="mitre"))
    joined = np.array([union.simplify(COLLINEAR_TOLERANCE_PX)])
    if is_quadrilateral(joined)[0] or not is_quadrilateral(polygons).all():
        return joined[0]
    areas = shapely.area(polygons)
    if (areas < RECTANGLE_FILL * shapely.area(shapely.oriented_envelope(polygons))).any():
        return shapely.polygons(inscribe_quadrilaterals(joined))[0]
    # A small part's rectangle can have any direction, and would widen one that enclosed all parts.
    polygons = polygons[np.argsort(-areas)]
    groups = [list(polygons[: count + 1]) for count in range(len(polygons))]
    groups += map(list, combinations(polygons[:MAX_PAIRED_PARTS], 2))
    candidates = shapely.oriented_envelope(list(map(shapely.multipolygons, groups)))
    intersections = shapely.area(shapely.intersection(candidates, union))
    ious = intersections / (shapely.area(candidates) + union.area - intersections)
    return candidates[ious.argmax()]


def group_matches(matches: list[Match], tile_indices: list[int]) -> list[list[int]]:
    """Return groups of two or more box indices, joined by priority, with one box per tile."""
    group_by_index: dict[int, dict[int, int]] = {}  # a group has its box indices by tile
    for _, index_a, index_b in sorted(matches, reverse=True):
        group = group_by_index.get(index_a) or {tile_indices[index_a]: index_a}
        other = group_by_index.get(index_b) or {tile_indices[index_b]: index_b}
        if group.keys().isdisjoint(other):
            if len(group) < len(other):
                group, other = other, group
            group |= other
            for index in index_a, index_b, *other.values():
                group_by_index[index] = group
    return [
        sorted(group.values()) for group in {id(g): g for g in group_by_index.values()}.values()
    ]
