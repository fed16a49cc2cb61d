"""Reads Label Studio's JSON: an export, or a task or an annotation from its target storage."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.shapes import (
    Coordinates,
    ParsedImage,
    add_polygon,
    compute_bounds,
    compute_box_corners,
    compute_ellipse_outline,
)

Json = dict[str, Any]

# Results that describe the image or another result, and mark no object themselves.
METADATA_TYPES = ("choices", "datetime", "number", "rating", "relation", "taxonomy", "textarea")

CURVE_VERTEX_COUNT = 12
# Along a curve's chord: where the editor puts the control point of a vertex that has none.
_DEFAULT_CONTROL_FRACTION = 0.3

_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|png|tiff?|webp|bmp)\b", re.I)
# Label Studio puts a directory and a random prefix before the name of an uploaded file.
_UPLOAD_PREFIX = re.compile(r"^.*/upload/\d+/([0-9a-f]{8}-)?")


def _is_label_studio(document: Any) -> bool:
    """Return whether parsed JSON is a task, an annotation, or a list of them, empty or not."""
    if document == []:
        return True
    entry = document[0] if isinstance(document, list) else document
    if not isinstance(entry, dict):
        return False
    if "data" in entry or {"result", "task"} <= entry.keys():
        return True
    if isinstance(document, list) and "annotation_id" in entry and "image_id" not in entry:
        raise ValueError("Label Studio's JSON-MIN format omits skipped tasks. Export as JSON")
    return False


def _read_file(file: InputFile) -> Iterator[ParsedImage]:
    document = file.json_document
    entries = document if isinstance(document, list) else [document]
    return _read_predictions(entries) if file.predictions else _read_annotations(entries)


def _read_predictions(tasks: list[Json]) -> Iterator[ParsedImage]:
    """Yield each task's last prediction."""
    for task in tasks:
        if not (predictions := task.get("predictions")):
            continue
        if not isinstance(prediction := predictions[-1], dict):
            raise ValueError("its tasks have the ids of their predictions, and not their results")
        image = ParsedImage(_get_image_name(task["data"]), is_normalised=True)
        for results in _group_results(image, prediction["result"]):
            _add_shape(image, results)
            image.set_score(results[0].get("score", prediction.get("score")))
        yield image


def _read_annotations(entries: list[Json]) -> Iterator[ParsedImage]:
    """Yield an image for each annotation. Drafts and predictions are not submitted labels."""
    for entry in entries:
        if "data" in entry:
            task = entry
            annotations = entry.get("annotations") or []
        else:
            task = entry["task"]
            annotations = [entry]
        if not annotations:  # it may have had one, which was deleted
            with suppress(ValueError):
                yield ParsedImage(_get_image_name(task["data"]), is_unannotated=True)
        annotations = sorted(annotations, key=lambda annotation: annotation.get("id") or 0)
        for position, annotation in enumerate(annotations):
            default_id = f"#{position}" if len(annotations) > 1 else ""
            yield _read_annotation(_get_image_name(task["data"]), annotation, default_id)


def _get_image_name(task_data: Json) -> str:
    if "tile_id" in task_data:
        return str(task_data["tile_id"])
    image_urls = (value for value in task_data.values() if _IMAGE_SUFFIX.search(str(value)))
    url = task_data.get("image") or next(image_urls, None)
    if not isinstance(url, str):
        raise ValueError("a task's `data` must contain one image URL")
    path = url.partition("/local-files/?d=")[2] or url.partition("?")[0]
    return _UPLOAD_PREFIX.sub("", unquote(path))


def _read_annotation(name: str, annotation: Json, default_id: str) -> ParsedImage:
    image = ParsedImage(
        name,
        is_normalised=True,
        is_reviewed=True,
        skipped=bool(annotation.get("was_cancelled")),
        annotation=str(annotation.get("id", default_id)),
        updated=str(annotation.get("updated_at") or annotation.get("created_at") or ""),
        definitive=bool(annotation.get("ground_truth")),
        seconds=float(annotation.get("lead_time") or 0) or None,
    )
    if not image.skipped:  # a skipped task's results are still the pre-labels
        for results in _group_results(image, annotation["result"]):
            _add_shape(image, results)
    return image


def _group_results(image: ParsedImage, results: list[Json]) -> list[list[Json]]:
    """A shape and its class can be two results that have one id."""
    shape_ids, shape_results = [], []
    for index, result in enumerate(results):
        if result.get("type") in METADATA_TYPES and not _has_position(result.get("value")):
            continue
        if not isinstance(result.get("value"), dict):
            image.unread.append(f"a result of type {result.get('type')}")
        else:
            shape_ids.append(result.get("id", index))
            shape_results.append(result)
    if len(set(shape_ids)) == len(shape_ids):  # formatting positions is slow, and is not needed
        return [[result] for result in shape_results]
    results_by_shape = defaultdict(list)
    for shape_id, result in zip(shape_ids, shape_results, strict=True):
        position = [result["value"].get(key) for key in ("x", "y", "points", "vertices")]
        results_by_shape[shape_id, str(position)].append(result)
    return list(results_by_shape.values())


def _add_shape(image: ParsedImage, results: list[Json]) -> None:
    shape: Json = {}
    for result in results:
        shape |= result["value"]
    size: Any = results[0].get("original_width"), results[0].get("original_height")
    has_size = all(size)
    if has_size:
        image.size = size
    width, height = size if has_size else (1, 1)
    classes = [name for key in shape if key.endswith("labels") for name in shape[key]]
    class_name = str(classes[0]) if len(set(classes)) == 1 else None
    content = f"a result of type {results[0].get('type')}"
    if outline := _compute_normalised_outline(shape, width, height):
        if shape.get("rotation") and not has_size:
            raise ValueError(f"{image.name} has a rotated box with no original_width")
        add_polygon(image, outline, class_name)
    elif "x" in shape and "y" in shape:
        image.add_point(shape["x"] / 100, shape["y"] / 100, class_name, content)
    else:
        image.unread.append(content)


def _has_position(value: Any) -> bool:
    return isinstance(value, dict) and ("x" in value or "points" in value)


def _compute_normalised_outline(shape: Json, width: float, height: float) -> Coordinates | None:
    # Rotation is done in pixels, because percentages of the width and of the height differ.
    x_scale = width / 100
    y_scale = height / 100
    degrees = shape.get("rotation") or 0
    if points := shape.get("points"):
        return [value / 100 for x, y in points for value in (x, y)]
    if "vertices" in shape:
        return _trace_vertices(shape["vertices"]) if shape.get("closed") else None
    if "radiusX" in shape:
        centre = shape["x"] * x_scale, shape["y"] * y_scale
        radii = shape["radiusX"] * x_scale, shape["radiusY"] * y_scale
        outline = compute_ellipse_outline(*centre, *radii, degrees)
    elif "height" in shape and not degrees:
        x, y = shape["x"], shape["y"]
        return x / 100, y / 100, (x + shape["width"]) / 100, (y + shape["height"]) / 100
    elif "height" in shape:
        x = shape["x"] * x_scale
        y = shape["y"] * y_scale
        box = compute_bounds([x, y, x + shape["width"] * x_scale, y + shape["height"] * y_scale])
        outline = compute_box_corners(box, degrees, pivot=(x, y))
    else:
        return None
    return [value / (width, height)[index % 2] for index, value in enumerate(outline)]


def _trace_vertices(vertices: list[Json]) -> Coordinates | None:
    """Return the ring of a closed vector, or None if it branches or has under three vertices."""
    if any(vertex.get("prevPointId") for vertex in vertices):
        # A vertex that was inserted later need not be listed in the path's order.
        next_by_id = {vertex.get("prevPointId"): vertex for vertex in vertices}
        path = [next_by_id.get(None, vertices[0])]
        while len(path) < len(vertices) and (vertex := next_by_id.get(path[-1]["id"])):
            path.append(vertex)
        if len({vertex["id"] for vertex in path}) < len(vertices):
            return None
        vertices = path
    points = []
    for start, end in zip(vertices, vertices[1:] + vertices[:1], strict=True):
        points += _trace_segment(start, end)
    if len(points) < 3:
        return None
    return [value / 100 for point in points for value in (point.real, point.imag)]


def _trace_segment(start: Json, end: Json) -> list[complex]:
    """Return points from `start` up to but without `end`, on a line or a cubic Bézier curve."""
    first, last = complex(start["x"], start["y"]), complex(end["x"], end["y"])
    leaving = start.get("isBezier") and start.get("controlPoint2")
    arriving = end.get("isBezier") and end.get("controlPoint1")
    if not (leaving or arriving):
        return [first]
    offset = (last - first) * _DEFAULT_CONTROL_FRACTION
    second = complex(leaving["x"], leaving["y"]) if leaving else first + offset
    third = complex(arriving["x"], arriving["y"]) if arriving else last - offset
    fractions = [index / CURVE_VERTEX_COUNT for index in range(CURVE_VERTEX_COUNT)]
    return [
        (1 - t) ** 3 * first + 3 * t * (1 - t) * ((1 - t) * second + t * third) + t**3 * last
        for t in fractions
    ]


LABEL_STUDIO = LabelFormat(
    "label-studio",
    "Label Studio JSON",
    (".json", ""),  # its target storage writes files with no suffix
    _read_file,
    matches_json=_is_label_studio,
)
