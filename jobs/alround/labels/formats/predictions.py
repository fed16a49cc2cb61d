"""Reads a model's output, with the readers of labels."""

import json
from collections.abc import Sequence

from alround.core.label_imports import VectorLayer
from alround.errors import InputError, NotFoundError
from alround.filesystem.location import Location
from alround.labels.files import LabelFileSet, fetch_label_files
from alround.labels.formats.interface import InputFile, LabelFormat, PredictionOptions
from alround.labels.formats.readers import (
    SUPPORTED_FORMATS,
    read_content,
    recognise_file,
    resolve_format,
    translate_parse_errors,
)
from alround.labels.formats.shapes import ParsedImage
from alround.labels.scene_names import PathHints


def read_predictions(
    location: Location, ids_location: Location | None, classes: Sequence[str]
) -> list[ParsedImage]:
    """Return the images that have a box, in a file, directory, glob or zip archive.

    `ids_location` is the COCO file whose ids COCO results use. With no `classes`, the boxes are
    prompts, which need no class and no mask.
    """
    file_set = _fetch_files(location)
    ids_document = json.loads(ids_location.read()) if ids_location else None
    options = PredictionOptions(classes, ids_document, needs_shapes=bool(classes))
    paths = file_set.list_label_paths()
    path_by_format: dict[str, str] = {}
    images, has_known_file = [], False
    for path in paths:
        if len(paths) > 1 and file_set.format_path(path) == str(ids_location):
            continue
        file = InputFile(file_set, path, options)
        format_name = recognise_file(file)
        if label_format := format_name and resolve_format(file, format_name):
            has_known_file = True
            if file_images := _read_file(file, label_format, classes):
                path_by_format.setdefault(label_format.name, path)
                images += file_images
    if not has_known_file:
        raise ValueError(f"contains no predictions. Supported formats: {SUPPORTED_FORMATS}")
    if len(path_by_format) > 1:  # Ultralytics writes the same boxes as text and as JSON
        raise ValueError(
            f"has predictions in several formats, as in {' and '.join(path_by_format.values())}. "
            "Name the files of one"
        )
    return images


def _fetch_files(location: Location) -> LabelFileSet:
    file_set = fetch_label_files(location)
    if not (file_set.contents or location.is_directory()):
        raise NotFoundError(f"{location}: matches no file of predictions.")
    return file_set


def _read_file(
    file: InputFile, label_format: LabelFormat, classes: Sequence[str]
) -> list[ParsedImage]:
    content = read_content(file, label_format)
    assert not isinstance(content, VectorLayer)
    images = [image for image in content if image.classes]
    if label_format.has_file_per_image:  # its directory may be all that identifies the scene
        for image in images:
            image.path_hints = PathHints(file.path, file.file_set.root)
    if not (label_format.has_class_indices and classes and images):
        return images
    with translate_parse_errors(file, label_format.name):
        names = label_format.list_classes(file) or classes
    for image in images:
        if (max_index := max(map(int, image.classes))) >= len(names):
            raise InputError(
                f"{file.file_set.format_path(file.path)}: has class {max_index}, and there are "
                f"{len(names)} class names. Put the model's data.yaml beside its output."
            )
        image.classes = [names[int(index)] for index in image.classes]
    return images
