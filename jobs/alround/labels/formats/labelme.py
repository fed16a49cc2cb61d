"""Reads the JSON of labelme and X-AnyLabeling, which have a file per image."""

import base64
import io
import math
import re
from collections import defaultdict
from itertools import dropwhile
from typing import Any

import numpy as np

from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.masks import trace_mask
from alround.labels.formats.shapes import (
    LINE,
    MIN_POLYGON_COORDINATES,
    Coordinates,
    ParsedImage,
    add_geometry,
    add_polygon,
    compute_ellipse_outline,
    merge_polygons,
)
from alround.labels.scene_names import LAYOUT_DIRECTORIES

Json = dict[str, Any]

# Their points are corners, after any rotation. An upright rectangle may have only two.
_POLYGON_TYPES = ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral")


def _is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and {"shapes", "imagePath"} <= document.keys()


def _read_file(file: InputFile) -> list[ParsedImage]:
    document = file.json_document
    size = float(document.get("imageWidth") or 0), float(document.get("imageHeight") or 0)
    image = ParsedImage(
        _get_image_name(document.get("imagePath") or file.stem),
        size if min(size) > 0 else None,
        is_reviewed=True if document.get("checked") is True else None,
    )
    # Polygons of one label and group are the parts of one object.
    objects = defaultdict(list)
    for index, shape in enumerate(document["shapes"]):
        group_id = shape.get("group_id") if _get_shape_type(shape) == "polygon" else None
        objects[index if group_id is None else (shape.get("label"), group_id)].append(shape)
    for parts in objects.values():
        _add_object(image, parts)
        image.set_score(parts[0].get("score"))
    # X-AnyLabeling saves a model's output in the same file, and a score outlives an edit.
    if image.scores and not (image.is_reviewed or any(map(math.isnan, image.scores))):
        image.unread.append("only a model's shapes, which have a `score` and are not `checked`")
    return [image]


def _get_image_name(path: str) -> str:
    """`path` is relative to the JSON file, so its first directories may identify no scene."""
    *directories, file_name = re.split(r"[/\\]", path)
    neutral_names = {".", "..", *LAYOUT_DIRECTORIES}
    return "/".join(
        [*dropwhile(lambda name: name.lower() in neutral_names, directories), file_name]
    )


def _get_shape_type(shape: Json) -> str:
    return str(shape.get("shape_type") or "polygon")


def _parse_points(shape: Json) -> Coordinates:
    coordinates = [float(value) for x, y in shape["points"] for value in (x, y)]
    if not math.isfinite(sum(coordinates)):
        raise ValueError("a shape has non-finite `points`")
    return coordinates


def _add_object(image: ParsedImage, parts: list[Json]) -> None:
    shape_type, label = _get_shape_type(parts[0]), parts[0].get("label")
    class_name = None if label is None else str(label)
    rings = list(map(_parse_points, parts))
    if len(rings) > 1 and min(map(len, rings)) >= MIN_POLYGON_COORDINATES:
        add_geometry(image, merge_polygons(rings), class_name)
    elif shape_type == "polygon" and any(len(ring) == 4 for ring in rings):
        image.unread.append(LINE)
    elif shape_type in _POLYGON_TYPES:
        for ring in rings:
            add_polygon(image, ring, class_name)
    elif shape_type == "circle":
        x, y, edge_x, edge_y = rings[0]
        radius = math.hypot(edge_x - x, edge_y - y)
        add_polygon(image, compute_ellipse_outline(x, y, radius, radius, 0), class_name)
    elif shape_type == "mask" and (outline := _trace_png(parts[0]["mask"], *rings[0][:2])):
        add_geometry(image, outline, class_name)
    elif shape_type in ("point", "points") and rings[0]:
        image.add_point(rings[0][0], rings[0][1], class_name)
    else:
        image.unread.append(f"a shape of type {shape_type}")


def _trace_png(encoded: str, left: float, top: float) -> Any:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as mask:
            return trace_mask(np.asarray(mask.convert("L")) > 0, left, top)
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise ValueError("a shape's `mask` is not a PNG image in base64") from None


LABELME = LabelFormat(
    "labelme",
    "labelme, X-AnyLabeling",
    (".json",),
    _read_file,
    matches_json=_is_labelme,
    has_file_per_image=True,
)
