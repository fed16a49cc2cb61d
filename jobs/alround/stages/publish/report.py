"""The data that report.html shows besides the manifest: coverage maps and the gallery."""

from collections.abc import Sequence

import numpy as np

from alround.compute.tile_set import TileSet
from alround.core.log import LogEntry, get_assignments, get_frozen_holdout
from alround.core.manifest import Manifest
from alround.labels.ledger import Ledger
from alround.reporting.html.maps import MapLayer, MapPanel, render_maps
from alround.reporting.html.page import DetectionFigures, GalleryItem, render_report
from alround.selection.holdout import assign_holdout
from alround.selection.tile_state import compute_assigned_mask, compute_labelled_mask
from alround.stages.publish.task_files import AnnotationTask

# Besides those that the round has loaded, which include every labelled or assigned tile.
MAX_MAPPED_TILES = 50_000


def render_coverage_maps(tiles: TileSet, ledger: Ledger, log: list[LogEntry]) -> list[MapPanel]:
    """Return maps of the usable tiles by state. `log` ends with the round being published."""
    tiles = tiles.load_tiles(tiles.grid.sample_numbers(MAX_MAPPED_TILES))
    table = tiles.table
    excluded_mask = assign_holdout(table, get_frozen_holdout(log)).excluded_mask
    labelled_mask = compute_labelled_mask(table, ledger.iter_regions())
    assigned_mask = compute_assigned_mask(table, get_assignments(log))
    masks = {
        MapLayer.POOL: ~excluded_mask,
        MapLayer.HOLDOUT: excluded_mask,
        MapLayer.EARLIER_ROUNDS: (labelled_mask | assigned_mask) & ~excluded_mask,
        MapLayer.EVALUATION: compute_assigned_mask(table, get_assignments(log, "evaluation")),
        MapLayer.BATCH: compute_assigned_mask(table, get_assignments(log[-1:], "train")),
    }
    layers = {layer: np.flatnonzero(mask & tiles.usable_mask) for layer, mask in masks.items()}
    return render_maps(table, layers)


def render_round_report(
    manifest: Manifest,
    entry: LogEntry,
    tasks: Sequence[AnnotationTask],
    maps: list[MapPanel],
    figures: DetectionFigures | None,
) -> bytes:
    """Return report.html."""
    gallery = [
        GalleryItem(task.assignment, task.thumbnail, len(task.prelabels.outlines)) for task in tasks
    ]
    return render_report(manifest, entry, gallery, maps, figures)
