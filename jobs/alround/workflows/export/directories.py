"""What the exports with a text file per image share: file names, and tiles with their images."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alround.core.bands import RASTER_SUFFIXES
from alround.core.labels import LabelledRegion
from alround.core.scenes import Tile
from alround.errors import AlroundError, InputError, format_truncated_list
from alround.filesystem.location import Location
from alround.geometry.boxes import clip_boxes, compute_areas
from alround.hashing import hash_values
from alround.iteration import batched
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.ledger import Ledger
from alround.raster.png import encode_png
from alround.selection.tile_state import compute_labelled_mask
from alround.stages.scene_inspection import open_scenes
from alround.workflows.context import RoundContext
from alround.workflows.export.datasets import ExportDataset

DIRECTORY_BY_SPLIT = {"train": "train", "evaluation": "val"}
TILES_PER_TASK = 16


class TileFormat(NamedTuple):
    """The directories are under the output, and `{}` in them stands for `train` or `val`."""

    image_directory: str
    label_directory: str
    encode_labels: Callable[[AnnotatedImage], bytes]


class _LabelledTile(NamedTuple):
    tile: Tile
    image_path: str
    label_path: str
    label_file: bytes


def require_empty_directory(output: Location) -> None:
    """A leftover file could put a tile on both sides of the split."""
    if output.is_file() or output.list_files():
        raise InputError(f"{output}: is not an empty directory. This format needs a new one.")


def build_text_paths(scene_names: Sequence[str]) -> list[str]:
    """Return a relative path for each scene's text file, distinct even if case is ignored."""
    # A scene's name comes from the archive, and must not lead out of the output directory.
    safe_names = [
        "/".join(part.lstrip(".") or "_" for part in re.split(r"[/\\]", name))
        for name in scene_names
    ]
    paths = list(map(_strip_raster_suffix, safe_names))
    hashed_names = [
        f"{safe_name}-{hash_values(name)[:8]}"
        for safe_name, name in zip(safe_names, scene_names, strict=True)
    ]
    for longer_paths in safe_names, hashed_names:
        counts = Counter(path.casefold() for path in paths)
        paths = [
            path if counts[path.casefold()] == 1 else longer_path
            for path, longer_path in zip(paths, longer_paths, strict=True)
        ]
    return [f"{path}.txt" for path in paths]


def write_labelled_tiles(
    context: RoundContext,
    dataset: ExportDataset,
    scene_names: Collection[str],
    tile_format: TileFormat,
    output: Location,
) -> tuple[Counter[str], list[str]]:
    """Write the scenes' completely labelled tiles, since what has no box in one is background.

    Returns the tile counts of `train` and `val`, and notes on what is omitted.
    """
    ledger, tile_splits, table = dataset.ledger, dataset.tile_splits, dataset.tiles.table
    regions = (region for name in scene_names for region in ledger.iter_regions(name))
    labelled_mask = compute_labelled_mask(table, regions)
    tile_indices = np.flatnonzero(labelled_mask & np.isin(tile_splits, list(DIRECTORY_BY_SPLIT)))
    tiles = open_scenes(dataset.tiles, tile_indices, context.cache, context.runner)
    labelled_tiles, unsearched_count = [], 0
    counts: Counter[str] = Counter()
    for index in tiles.filter_usable(tile_indices):
        tile = tiles.get_tile(index)
        region = ledger.find_region(tile.scene.name, tile.view.window)
        if region is None or ledger.is_held(region):
            continue
        if not ledger.get_searched_mask(region).all():
            unsearched_count += 1
            continue
        split = DIRECTORY_BY_SPLIT[tile_splits[index]]
        counts[split] += 1
        image_path = f"{tile_format.image_directory.format(split)}/{tile.id}.png"
        label_path = f"{tile_format.label_directory.format(split)}/{tile.id}.txt"
        label_file = tile_format.encode_labels(_build_tile_image(tile, region, ledger))
        labelled_tiles.append(_LabelledTile(tile, image_path, label_path, label_file))
    executor = context.executor.select_for_files(len(labelled_tiles))
    with context.progress.track_step("export", len(labelled_tiles)) as advance:
        for count in executor.map(_WritingTask(output), batched(labelled_tiles, TILES_PER_TASK)):
            advance(count)

    notes = []
    if unsearched_count:
        notes.append(
            f"{unsearched_count:,} tile(s) are omitted: they were not searched for every class."
        )
    missing_scenes = [
        name
        for name in scene_names
        if name in tiles.rejects or name not in table.scene_index_by_name
    ]
    if missing_scenes:
        names = format_truncated_list(missing_scenes)
        notes.append(f"Labels on {names} are omitted: those scenes are missing or unreadable.")
    if buffer_count := int((labelled_mask & (tile_splits == "buffer")).sum()):
        notes.append(
            f"{buffer_count:,} labelled tile(s) border the holdout, and are in neither split."
        )
    return counts, notes


def _strip_raster_suffix(name: str) -> str:
    """A STAC item's id may have dots, and has no suffix."""
    stem, suffix = posixpath.splitext(name)
    return stem if suffix.lower() in RASTER_SUFFIXES else name


def _build_tile_image(tile: Tile, region: LabelledRegion, ledger: Ledger) -> AnnotatedImage:
    view = tile.view
    region = region.take(np.flatnonzero(compute_areas(clip_boxes(region.xyxy, view.window.xyxy))))
    boxes = ledger.get_boxes(region).transform(view.from_scene)
    _, indices = boxes.crop(view.xyxy)
    return AnnotatedImage(f"{tile.id}.png", view.width, view.height, boxes, region.crowds).take(
        indices[boxes.classes[indices] >= 0]
    )


@dataclass(frozen=True)
class _WritingTask:
    output: Location

    def __call__(self, partition: Sequence[_LabelledTile]) -> int:
        from alround.raster.tile_reader import read_tile_images

        images, rejects = read_tile_images([labelled_tile.tile for labelled_tile in partition])
        if rejects:
            scene, reason = rejects[0]
            raise AlroundError(f"{scene}: {reason}. Restore it, and export again.")
        for tile, image_path, label_path, label_file in partition:
            (self.output / label_path).write(label_file)
            (self.output / image_path).write(encode_png(images[tile.key]))
        return len(partition)
