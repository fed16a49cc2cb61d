"""Merges a project's labelled regions into one image per scene, with each box's split."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import shapely

from alround.arrays import Array
from alround.core.labels import LabelledRegion
from alround.core.log import TileAssignment
from alround.core.scene_registry import StoredScene
from alround.core.tile_table import TileTable
from alround.geometry.boxes import clip_boxes
from alround.geometry.instances import Instances
from alround.geometry.seams import merge_seams
from alround.geometry.windows import Window
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.ledger import Ledger

# In order of precedence, for a box that lies in tiles of several splits.
SPLITS = ("evaluation", "train", "buffer", "unknown")
# Shrinks a window, so that a box that only touches its edge does not intersect it.
INSET_PX = np.array([1, 1, -1, -1]) / 100


def build_label_images(
    ledger: Ledger,
    table: TileTable,
    tile_splits: Array,
    assignments: Iterable[TileAssignment],
    requested_split: str | None,
    absent_scenes: Mapping[str, StoredScene],
) -> list[AnnotatedImage]:
    """Return an image for each scene with labels in `requested_split`, or in any split."""
    roles = {(assigned.scene, assigned.view.window): assigned.role for assigned in assignments}
    images = []
    for scene in ledger.list_scenes():
        regions = [region for region in ledger.iter_regions(scene) if not ledger.is_held(region)]
        split_by_window = {}
        for region in regions:
            default_split = roles.get((scene, region.window), "unknown")
            for window, split in _iter_split_windows(region, table, tile_splits, default_split):
                if requested_split in (None, split):
                    split_by_window[window] = split
        if split_by_window:
            scene_window = _find_scene_window(scene, table, absent_scenes)
            images.append(_build_image(scene, scene_window, regions, split_by_window, ledger))
    return images


def _iter_split_windows(
    region: LabelledRegion, table: TileTable, tile_splits: Array, default_split: str
) -> Iterator[tuple[Window, str]]:
    """Yield the region if it has one split, or else each of its tiles."""
    tile_indices = table.find_within(region.scene, region.window)
    splits = tile_splits[tile_indices].tolist()
    if len(set(splits)) > 1:
        yield from zip(map(Window._make, table.windows[tile_indices].tolist()), splits, strict=True)
    else:
        yield region.window, splits[0] if splits else default_split


def _find_scene_window(
    scene: str, table: TileTable, absent_scenes: Mapping[str, StoredScene]
) -> Window | None:
    if scene in table.scene_index_by_name:
        return table.scenes[table.scene_index_by_name[scene]].window
    return absent_scenes[scene].to_scene(scene).window if scene in absent_scenes else None


def _build_image(
    scene: str,
    known_window: Window | None,
    regions: list[LabelledRegion],
    split_by_window: dict[Window, str],
    ledger: Ledger,
) -> AnnotatedImage:
    label_extent = np.max([region.window.xyxy[2:] for region in regions], axis=0)
    scene_window = known_window or Window(0, 0, *label_extent.tolist())
    boxes, crowd_mask = _merge_regions(scene_window, regions, ledger)

    windows = shapely.box(*(np.array([window.xyxy for window in split_by_window]) + INSET_PX).T)
    window_indices, box_indices = shapely.STRtree(shapely.box(*boxes.xyxy.T)).query(windows)
    if boxes.shapes is not None:  # a shape may miss a window that its bounds intersect
        shapes = boxes.shapes[box_indices]
        shapely.prepare(windows)
        hit_mask = shapely.is_missing(shapes) | shapely.intersects(windows[window_indices], shapes)
        window_indices, box_indices = window_indices[hit_mask], box_indices[hit_mask]
    window_ranks = np.array([SPLITS.index(split) for split in split_by_window.values()])
    box_ranks = np.full(len(boxes.xyxy), len(SPLITS))
    np.minimum.at(box_ranks, box_indices, window_ranks[window_indices])
    included_mask = box_ranks < len(SPLITS)

    splits = set(split_by_window.values())
    searched_mask = np.logical_and.reduce([ledger.get_searched_mask(region) for region in regions])
    return AnnotatedImage(
        scene,
        scene_window.width,
        scene_window.height,
        boxes.take(included_mask),
        crowd_mask[included_mask],
        labelled_windows=None if known_window in split_by_window else list(split_by_window),
        split=splits.pop() if len(splits) == 1 else "mixed",
        splits=[SPLITS[rank] for rank in box_ranks[included_mask]],
        unsearched_classes=np.flatnonzero(~searched_mask).tolist(),
    )


def _merge_regions(
    scene_window: Window, regions: list[LabelledRegion], ledger: Ledger
) -> tuple[Instances, Array]:
    """Return the boxes of `regions`, which are oldest first, and their crowd flags."""
    outlines = shapely.box(*np.transpose([region.window.xyxy for region in regions]))
    tree = shapely.STRtree(outlines)
    views, crowd_masks = [], []
    for index, region in enumerate(regions):
        # A tile that was labelled after its scene replaces the scene's boxes inside it.
        current_mask = np.ones(len(region.xyxy), bool)
        for inner_index in tree.query(outlines[index], "covers"):
            if inner_index > index:
                clipped_xyxy = clip_boxes(region.xyxy, regions[inner_index].window.xyxy)
                current_mask &= (clipped_xyxy != region.xyxy).any(axis=1)
        views.append((region.window, ledger.get_boxes(region).take(current_mask)))
        crowd_masks.append(region.crowds[current_mask])
    boxes, source_indices = merge_seams(scene_window, views)
    return boxes, np.concatenate(crowd_masks)[source_indices]
