"""Writes a DOTA directory: a text file for each scene, or its tiles if it is partly labelled."""

import json
from collections.abc import Sequence
from functools import partial

import numpy as np
import shapely

from alround.errors import format_truncated_list
from alround.filesystem.location import Location
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.text_writers import to_dota_classes, write_dota
from alround.workflows.context import RoundContext
from alround.workflows.export.datasets import ExportDataset
from alround.workflows.export.directories import (
    TileFormat,
    build_text_paths,
    require_empty_directory,
    write_labelled_tiles,
)


def export_dota(context: RoundContext, dataset: ExportDataset, output: Location) -> list[str]:
    """Write the dataset to `output`, a new or empty directory. Return notes for the user."""
    require_empty_directory(output)
    classes = to_dota_classes(dataset.classes)
    encode_labels = partial(write_dota, classes=classes, is_model_output=False)
    known_names = {*dataset.tiles.grid.scene_index_by_name, *dataset.absent_scenes}
    paths = build_text_paths([image.file_name for image in dataset.images])
    partial_names, evaluation_count = [], 0
    for image, path in zip(dataset.images, paths, strict=True):
        if image.file_name in known_names and _is_completely_labelled(image):
            (output / path).write(encode_labels(image.take(image.boxes.classes >= 0)))
            evaluation_count += image.split in ("evaluation", "mixed")
        else:
            partial_names.append(image.file_name)

    notes = []
    if partial_names:
        tile_format = TileFormat("tiles/{}/images", "tiles/{}/labelTxt", encode_labels)
        counts, omissions = write_labelled_tiles(
            context, dataset, partial_names, tile_format, output
        )
        notes.append(
            f"{len(partial_names):,} scene(s) are partly labelled, which DOTA cannot record: "
            f"{format_truncated_list(partial_names)}. Instead, {counts['train']:,} of their "
            f"tile(s) are in tiles/train, and {counts['val']:,} in tiles/val."
        )
        notes += omissions
    if evaluation_count > 0 and {image.split for image in dataset.images} != {"evaluation"}:
        notes.append(
            f"{evaluation_count:,} scene file(s) include or border the holdout. "
            "For training, export with --split train."
        )
    if crowd_count := sum(
        int(np.count_nonzero(image.crowds)) for image in dataset.images if image.crowds is not None
    ):
        notes.append(
            f"{crowd_count:,} crowd box(es) have difficulty 1. They are regions to ignore, and "
            "would be imported as objects."
        )
    return notes + describe_aliases(dataset.classes)


def describe_aliases(classes: Sequence[str]) -> list[str]:
    """Return a note on how to restore the names that DOTA cannot hold, if there are any."""
    pairs = zip(to_dota_classes(classes), classes, strict=True)
    aliases = {name: class_name for name, class_name in pairs if name != class_name}
    note = (
        "DOTA's class names have no spaces or commas. To import these files, set "
        f"spec.aliases to {json.dumps(aliases, ensure_ascii=False)}."
    )
    return [note] if aliases else []


def _is_completely_labelled(image: AnnotatedImage) -> bool:
    if image.unsearched_classes:
        return False
    if image.labelled_windows is None:
        return True
    labelled_area = shapely.union_all([shapely.box(*w.xyxy) for w in image.labelled_windows])
    return bool(labelled_area.covers(shapely.box(0, 0, image.width, image.height)))
