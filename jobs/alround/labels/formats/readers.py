"""The table of formats, which reads both labels and a model's predictions.

To add a format, write a module that defines a `LabelFormat`, add it to `LABEL_FORMATS`, and add
its name to `LabelSource.format` in the spec.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree import ElementTree

import shapely

from alround.core.label_imports import LabelFile, VectorLayer
from alround.errors import InputError
from alround.garbage_collection import pause_garbage_collection
from alround.hashing import hash_bytes, hash_values
from alround.labels.files import LabelFileSet, get_suffix
from alround.labels.formats import (
    box_tables,
    coco,
    cvat,
    dota,
    fair1m,
    hrsc2016,
    label_studio,
    labelme,
    vector_format,
    visdrone,
    voc,
    yolo,
)
from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.shapes import ParsedImage, build_shapes

# The first row that matches a file is its format.
LABEL_FORMATS = (
    label_studio.LABEL_STUDIO,
    box_tables.PARQUET,
    vector_format.VECTOR,
    coco.COCO,
    labelme.LABELME,
    cvat.CVAT,
    fair1m.FAIR1M,
    voc.ROTATED_VOC,
    voc.VOC,
    hrsc2016.HRSC2016,
    dota.DOTA,
    visdrone.VISDRONE,
    yolo.YOLO,
    box_tables.CSV,
)
SUPPORTED_FORMATS = ", ".join(label_format.description for label_format in LABEL_FORMATS)
# Any format that has `matches_json`. Parsing tells them apart, and only a new file is parsed.
UNPARSED_JSON = "json"

_FORMAT_BY_NAME = {label_format.name: label_format for label_format in LABEL_FORMATS}
# Stands for `UNPARSED_JSON`, an unrecognised file, and the files of format 1.
_NO_FORMAT = LabelFormat("", "", (), read=lambda _: ())


def get_format(name: str | None) -> LabelFormat:
    """Return the format of that name, or else one that has the default of every rule."""
    return _FORMAT_BY_NAME.get(name or "", _NO_FORMAT)


def recognise_format(file_set: LabelFileSet, path: str, forced: str | None = None) -> str | None:
    """Return the name of the file's format, `UNPARSED_JSON`, or None if it is not labels.

    `forced` is the source's `format`. Among several files, it applies to none that matches no
    format, or that has another format's content and suffix.
    """
    name = recognise_file(InputFile(file_set, path))
    if not forced:
        return name
    forced_format = get_format(forced)
    has_suffix = get_suffix(path) in ("", *forced_format.suffixes)
    is_same_kind = name == forced or (name == UNPARSED_JSON and forced_format.matches_json)
    return forced if (name and has_suffix) or is_same_kind or len(file_set.contents) == 1 else None


def recognise_file(file: InputFile) -> str | None:
    """Return what `recognise_format` does for a source that has no `format`."""
    if file.head.startswith(("{", "[")):
        return UNPARSED_JSON
    has_json_suffix = file.suffix in (".json", ".geojson")
    for label_format in LABEL_FORMATS:
        is_allowed = not has_json_suffix or label_format.matches_json
        if is_allowed and label_format.matches_file and label_format.matches_file(file):
            return label_format.name
    return UNPARSED_JSON if has_json_suffix else None


def compute_file_digest(file_set: LabelFileSet, path: str, format_name: str | None) -> str:
    """Return a digest of the file and its sidecars. Projects store it, so it must not change."""
    file, label_format = InputFile(file_set, path), get_format(format_name)
    contents = [file.content, *label_format.list_sidecars(file)]
    hashed_path = path if label_format.has_file_per_image else ""
    return hash_values(list(map(hash_bytes, contents)), hashed_path)


def extend_options_digest(
    options_digest: str, file_set: LabelFileSet, path: str, format_name: str | None
) -> str:
    """Return a digest that also covers what the file's meaning, but not its digest, depends on."""
    contents = get_format(format_name).list_dependencies(InputFile(file_set, path))
    return hash_values(options_digest, *map(hash_bytes, contents)) if contents else options_digest


def read_label_file(file_set: LabelFileSet, label_file: LabelFile) -> bool:
    """Fill in `label_file` from its content. Return False if it is JSON of no label format."""
    file = InputFile(file_set, label_file.path)
    if not (label_format := resolve_format(file, label_file.format)):
        return False
    label_file.format = label_format.name
    content = read_content(file, label_format)
    if isinstance(content, VectorLayer):
        label_file.features = content
    else:
        label_file.images = list(content)
    label_file.is_complete = label_format.has_file_per_image or bool(label_file.features)
    with translate_parse_errors(file, label_format.name):
        label_file.classes = label_format.list_classes(file)
        # Raises for a lone surrogate, which JSON can encode and Parquet cannot.
        "".join(label_file.classes).encode()
    return True


def resolve_format(file: InputFile, format_name: str) -> LabelFormat | None:
    """Return the format that `recognise_format` named, or None for JSON of no label format."""
    if format_name != UNPARSED_JSON:
        return _FORMAT_BY_NAME[format_name]
    with translate_parse_errors(file, UNPARSED_JSON), pause_garbage_collection():
        for label_format in LABEL_FORMATS:
            if label_format.matches_json and label_format.matches_json(file.json_document):
                return label_format
    return None


def read_content(file: InputFile, label_format: LabelFormat) -> list[ParsedImage] | VectorLayer:
    """Return the file's layer, or its images with their shapes. Raises `InputError`."""
    with translate_parse_errors(file, label_format.name), pause_garbage_collection():
        content = label_format.read(file)
        if isinstance(content, VectorLayer):
            return content
        images = list(content)
        for image in images:
            image.boxes = image.xyxy
            image.size = image.size and (float(image.size[0]), float(image.size[1]))
            # Raises for a lone surrogate too.
            texts = image.name, image.annotation, image.updated, *image.unread, *image.unsearched
            "".join({*texts, *image.classes}).encode()
        build_shapes(images)
        return images


@contextmanager
def translate_parse_errors(file: InputFile, format_name: str) -> Iterator[None]:
    full_path = file.file_set.format_path(file.path)
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(
            f"{full_path}: is not {error.encoding.upper()} text, at byte {error.start:,}. "
            "Save it as UTF-8."
        ) from None
    except (ValueError, ElementTree.ParseError, RecursionError, shapely.GEOSException) as error:
        raise InputError(f"{full_path}: cannot be read as {format_name}: {error}.") from None
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{full_path}: is not well-formed {format_name} ({error!r}). Export it again."
        ) from None
