"""Collects the labels to export: an image for each scene, with tile seams merged."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.compute.tile_set import TileSet
from alround.core.log import get_assignments, get_frozen_holdout
from alround.core.scene_registry import StoredScene
from alround.geometry.polygons import Geometry
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.ledger import Ledger
from alround.selection.holdout import assign_holdout
from alround.workflows.context import RoundContext
from alround.workflows.export.label_images import build_label_images
from alround.workflows.labels import collect_label_notes
from alround.workflows.project_state import (
    create_tile_set,
    update_project_state,
)


class ExportDataset(NamedTuple):
    tiles: TileSet
    images: list[AnnotatedImage]  # in scene pixels
    classes: list[str]
    notes: list[str]
    ledger: Ledger
    tile_splits: Array  # (tile_count,) names, or "" outside the requested split
    absent_scenes: Mapping[str, StoredScene]
    geometry: Geometry  # the project's, for formats that have a variant for each


def collect_labels(
    context: RoundContext, split: str | None = None, *, keeps_unlisted: bool = True
) -> ExportDataset:
    """Return the labels in `split`, or all, even of scenes that the archive lacks.

    With `keeps_unlisted`, that includes the classes that `spec.classes` omits.
    """
    log, catalogue, labels = update_project_state(context, context.project.read_log())
    notes = collect_label_notes(context, labels)
    ledger = labels.ledger
    if ledger.unlisted_classes and keeps_unlisted:
        ledger = ledger.with_classes([*ledger.classes, *ledger.unlisted_classes])
    tiles = create_tile_set(context, catalogue, log)
    scene_indices = map(catalogue.grid.scene_index_by_name.get, ledger.list_scenes())
    listed_indices = np.array([index for index in scene_indices if index is not None], int)
    tiles = tiles.load_tiles(catalogue.grid.list_numbers(listed_indices))
    holdout = assign_holdout(tiles.table, get_frozen_holdout(log))
    tile_splits = np.select(
        [holdout.unit_indices >= 0, holdout.excluded_mask], ["evaluation", "buffer"], "train"
    )
    images = build_label_images(
        ledger, tiles.table, tile_splits, get_assignments(log), split, labels.scene_map.absent
    )
    if split:
        tile_splits = np.where(tile_splits == split, tile_splits, "")
    geometry = ledger.resolve_geometry(context.spec.geometry)
    absent_scenes = labels.scene_map.absent
    return ExportDataset(
        tiles, images, ledger.classes, notes, ledger, tile_splits, absent_scenes, geometry
    )
