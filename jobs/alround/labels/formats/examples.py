"""Reads `spec.examples`, with the readers of labels."""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from alround.core.label_imports import VectorLayer
from alround.errors import InputError, SpecFieldError
from alround.filesystem.location import Location
from alround.labels.files import fetch_label_files
from alround.labels.formats.box_columns import find_layout, normalise_column_name, read_box_columns
from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.readers import (
    SUPPORTED_FORMATS,
    read_content,
    recognise_format,
    resolve_format,
    translate_parse_errors,
)
from alround.labels.formats.shapes import ParsedImage
from alround.labels.formats.vectors import ModelMark, read_model_mark
from alround.labels.scene_names import PathHints
from alround.labels.vector_matching import find_class_column
from alround_specs.fields import PLACEHOLDER_CLASS
from alround_specs.round import ExampleSource


def read_example_images(
    source: ExampleSource, location: Location, spec_classes: Sequence[str]
) -> list[ParsedImage]:
    """Return the images that have an example. A point is a box with no size.

    An image with `geographic_shapes` has no boxes, and its name is "" unless the file has a scene.
    """
    file_set = fetch_label_files(location)
    if not file_set.contents:
        raise SpecFieldError(
            f"spec.examples: found no label file at {location}. Check the path; a relative one "
            "starts from the spec's directory."
        )
    images = []
    for path in file_set.list_label_paths():
        file = InputFile(file_set, path, is_examples=True)
        format_name = recognise_format(file_set, path, source.format)
        if label_format := format_name and resolve_format(file, format_name):
            images += _read_file(file, label_format, source, spec_classes)
    if not images:
        raise InputError(
            f"{location}: contains no box, shape or point. Supported formats: {SUPPORTED_FORMATS}."
        )
    return images


def _read_file(
    file: InputFile, label_format: LabelFormat, source: ExampleSource, spec_classes: Sequence[str]
) -> list[ParsedImage]:
    content = read_content(file, label_format)
    with translate_parse_errors(file, label_format.name):
        if isinstance(content, VectorLayer):
            content = list(_split_layer(content, file, source.class_field))
        indexed_names = label_format.list_classes(file) or spec_classes
        for image in content:
            image.path_hints = PathHints(file.path, file.file_set.root, image.subset)
            if image.geographic_shapes is None:
                _merge_points(image, origin_px=int(label_format.uses_voc_origin))
            if source.class_name:
                image.classes = [source.class_name] * len(image.classes)
            elif label_format.has_class_indices:
                image.classes = [_get_indexed_name(text, indexed_names) for text in image.classes]
    return [image for image in content if image.classes and not image.skipped]


def _split_layer(
    layer: VectorLayer, file: InputFile, class_field: str | None
) -> Iterator[ParsedImage]:
    """Yield the features by scene. One with no geometry may have pixel columns instead."""
    import pandas

    if read_model_mark(file.content) is ModelMark.UNEDITED:
        raise ValueError("it has only alround's unreviewed pre-labels. Keep the right ones")
    class_column = find_class_column(layer, class_field)
    if class_field and not class_column:
        raise ValueError(f"it has no column '{class_field}', which classField names")
    frame = pandas.DataFrame(layer.columns, range(len(layer.shapes)), dtype=object)
    class_names = frame[class_column].fillna("").str.strip() if class_column else ""
    frame["class"] = np.where(class_names == "", PLACEHOLDER_CLASS, class_names)
    scene_names = frame["scene"].fillna("") if "scene" in frame else np.full(len(frame), "")
    located_mask = ~(shapely.is_missing(layer.shapes) | shapely.is_empty(layer.shapes))
    for name in sorted(set(scene_names[located_mask])):
        row_indices = np.flatnonzero(located_mask & (scene_names == name))
        shapes = layer.shapes[row_indices]
        point_mask = shapely.get_dimensions(shapes) == 0  # each of several points is an object
        points, offsets = shapely.get_parts(shapes[point_mask], return_index=True)
        row_indices = np.append(row_indices[~point_mask], row_indices[point_mask][offsets])
        yield ParsedImage(
            str(name),
            classes=frame["class"].to_numpy()[row_indices].tolist(),
            geographic_shapes=np.append(shapes[~point_mask], points),
        )
    if not located_mask.all() and find_layout(list(map(normalise_column_name, frame))):
        yield from read_box_columns(frame[~located_mask], file)


def _merge_points(image: ParsedImage, origin_px: int) -> None:
    """Append the image's points to its boxes, and remove its crowds."""
    single_mask = ~np.array(image.crowds, bool)
    xyxy = image.xyxy - [origin_px, origin_px, 0, 0]
    points = np.reshape([(x, y, x, y) for x, y, _ in image.points], (-1, 4))
    if not np.isfinite(points).all():
        raise ValueError(f"{image.name} has a point with non-finite coordinates")
    shapes = image.instances.get_shapes()[single_mask]
    image.boxes = np.vstack([xyxy[single_mask], points])
    image.shapes = np.append(shapes, np.full(len(points), None))
    image.classes = np.array(image.classes, object)[single_mask].tolist()
    image.classes += [name for _, _, name in image.points]


def _get_indexed_name(text: str, names: Sequence[str]) -> str:
    if int(text) >= len(names):
        raise ValueError(
            f"it has class {text}, and there are {len(names)} class names. Put a classes.txt or "
            "data.yaml beside it, or set className"
        )
    return names[int(text)]
