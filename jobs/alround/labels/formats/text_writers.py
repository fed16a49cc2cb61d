"""Writes YOLO and DOTA. Both have a text file per image and a line per object."""

import re
from collections.abc import Sequence

import numpy as np

from alround.arrays import Array
from alround.errors import InputError
from alround.geometry.instances import Instances
from alround.geometry.polygons import Geometry
from alround.geometry.rings import compute_quadrilaterals, list_rings
from alround.labels.formats.annotated_image import AnnotatedImage

# DOTA's difficulty flags. Its evaluation ignores an object that has either.
DIFFICULT, TRUNCATED = 1, 2
MAX_TRUNCATED_FRACTION = 0.7  # of an object's area, as in DOTA's own tiling script
SEGMENT_DECIMALS = 4  # in pixels


def write_yolo(
    xyxy: Array, class_indices: Array, width: int, height: int, scores: Array | None = None
) -> bytes:
    """Return a YOLO file of (N, 4) pixel boxes in an image of `width` by `height`."""
    centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2
    sizes = xyxy[:, 2:] - xyxy[:, :2]
    values = np.hstack([centres, sizes]) / ((width, height) * 2)
    return _format_yolo_rows(class_indices, values, scores)


def write_yolo_image(image: AnnotatedImage, geometry: Geometry, *, is_model_output: bool) -> bytes:
    """Return YOLO boxes, oriented boxes or segments, with every coordinate from 0 to 1."""
    size = image.width, image.height
    boxes, _ = image.boxes.crop((0, 0, *size), whole_shapes=geometry != "polygon")
    scores = boxes.scores if is_model_output else None
    if geometry == "box":
        return write_yolo(boxes.xyxy, boxes.classes, *size, scores)
    if geometry == "rotated":
        corners = compute_quadrilaterals(boxes, (0, 0, *size)) / size
        return _format_yolo_rows(boxes.classes, corners.reshape(-1, 8), scores)
    # Ultralytics reads every row of a file as a segment if one is, so boxes become segments too.
    rings = list_rings(boxes.to_polygons(), SEGMENT_DECIMALS, joins_parts=True)
    return b"".join(
        _format_yolo_rows(
            boxes.classes[index : index + 1],
            np.divide([ring], size * (len(ring) // 2)),
            None if scores is None else scores[index : index + 1],
        )
        for index, (ring,) in enumerate(rings)
    )


def write_dota(image: AnnotatedImage, classes: Sequence[str], *, is_model_output: bool) -> bytes:
    """Return DOTA's ten fields, and a model's score. `classes` come from `to_dota_classes`."""
    boxes = image.boxes
    flags = np.where(_compute_truncated_mask(boxes, image), TRUNCATED, 0)
    if image.crowds is not None:
        flags[image.crowds] = DIFFICULT
    rows = np.empty((len(flags), 11), object)
    rows[:, :8] = compute_quadrilaterals(boxes).reshape(-1, 8).round(2) + 0.0  # not -0
    rows[:, 8] = np.array(classes, object)[boxes.classes]
    rows[:, 9] = flags
    rows[:, 10] = boxes.scores
    # Not every reader accepts a header, but without one a class such as 747 looks like YOLO.
    header = b"gsd:null\n" if len(rows) and not rows[0, 8][:1].isalpha() else b""
    row_format = "%.10g " * 8 + ("%s %d %.6f\n" if is_model_output else "%s %d\n")
    return header + _format_rows(row_format, rows if is_model_output else rows[:, :10])


def to_dota_classes(classes: Sequence[str]) -> list[str]:
    """Return the names with hyphens for field separators, as in DOTA's `small-vehicle`."""
    class_by_name: dict[str, str] = {}
    for class_name in classes:
        name = re.sub(r"[\s,]+", "-", class_name.strip())
        if class_by_name.setdefault(name, class_name) != class_name:
            raise InputError(
                f"the classes '{class_by_name[name]}' and '{class_name}' would both be '{name}' "
                "in DOTA, whose names have no spaces or commas. Rename one in spec.classes."
            )
    return list(class_by_name)


def _compute_truncated_mask(boxes: Instances, image: AnnotatedImage) -> Array:
    visible_areas = boxes.clip((0, 0, image.width, image.height)).compute_areas()
    return np.asarray(visible_areas <= MAX_TRUNCATED_FRACTION * boxes.compute_areas())


def _format_yolo_rows(class_indices: Array, values: Array, scores: Array | None) -> bytes:
    rows = np.column_stack([class_indices, values, *([] if scores is None else [scores])])
    return _format_rows("%d" + " %.8f" * (rows.shape[1] - 1) + "\n", rows)


def _format_rows(row_format: str, rows: Array) -> bytes:
    return (row_format * len(rows) % tuple(rows.ravel().tolist())).encode()
