"""Writes a YOLO directory of labelled tiles, with their images."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import yaml

from alround.filesystem.location import Location
from alround.geometry.polygons import Geometry
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.text_writers import write_yolo_image
from alround.workflows.context import RoundContext
from alround.workflows.export.datasets import ExportDataset
from alround.workflows.export.directories import (
    DIRECTORY_BY_SPLIT,
    TileFormat,
    require_empty_directory,
    write_labelled_tiles,
)


def export_yolo(
    context: RoundContext, dataset: ExportDataset, output: Location, *, is_oriented: bool
) -> list[str]:
    """Write the dataset to `output`, a new or empty directory. Return notes for the user."""
    require_empty_directory(output)
    geometry, geometry_notes = choose_geometry(dataset.geometry, is_oriented=is_oriented)
    scene_names = [image.file_name for image in dataset.images]
    tile_format = TileFormat("images/{}", "labels/{}", partial(_encode_labels, geometry))
    counts, omissions = write_labelled_tiles(context, dataset, scene_names, tile_format, output)
    notes = [f"{counts['train']:,} tile(s) are in train, and {counts['val']:,} in val.", *omissions]
    if not counts["val"]:
        notes.append("YOLO needs tiles in val. Label the first batch's evaluation tiles.")
    directories = {name: f"images/{name}" for name in DIRECTORY_BY_SPLIT.values()}
    write_settings(directories, dataset.classes, geometry, output)
    return notes + geometry_notes


def choose_geometry(project_geometry: Geometry, *, is_oriented: bool) -> tuple[Geometry, list[str]]:
    """Return the geometry to write, with a note if it drops the boxes' rotation."""
    if is_oriented:
        return "rotated", []
    if project_geometry == "rotated":
        return "box", ["The boxes are upright. Use --format yolo-obb to keep their rotation."]
    return project_geometry, []


def write_settings(
    directories: dict[str, str], classes: Sequence[str], geometry: Geometry, output: Location
) -> None:
    settings: dict[str, Any] = dict(directories)
    if geometry != "box":  # the rows alone could also be boxes with keypoints
        settings["task"] = "obb" if geometry == "rotated" else "segment"
    settings["names"] = dict(enumerate(classes))
    text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
    (output / "data.yaml").write(text.encode())


def _encode_labels(geometry: Geometry, image: AnnotatedImage) -> bytes:
    individuals = image if image.crowds is None else image.take(~image.crowds)
    return write_yolo_image(individuals, geometry, is_model_output=False)
