"""Writes boxes and shapes as a COCO instances file that CVAT and pycocotools both accept."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np

from alround.arrays import Array
from alround.geometry.rings import list_rings
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.coco import (
    LABELLED_WINDOWS,
    MODEL_MARK,
    UNSEARCHED_CATEGORIES,
    compute_model_mark,
    list_marked_values,
)

Json = dict[str, Any]

MODEL_DESCRIPTION = "Model-labelled by alround"
ANNOTATIONS_PER_WRITE = 8192
MARK_LENGTH = 20


def write_coco(
    images: Iterable[AnnotatedImage], classes: Sequence[str], *, is_model_output: bool
) -> bytes:
    """Return COCO JSON. `is_model_output` adds scores, and a mark that blocks import as labels."""
    image_entries: list[Json] = []
    annotations: list[Json] = []
    # Ids start at 1: pycocotools scores annotation 0 as a miss, and CVAT rejects category 0.
    for image_id, image in enumerate(images, 1):
        image_entries.append(_build_image_entry(image, image_id))
        annotations += _build_annotations(image, image_id, len(annotations) + 1, is_model_output)

    info = {"description": MODEL_DESCRIPTION if is_model_output else "Labels kept by alround"}
    if is_model_output:
        info[MODEL_MARK] = compute_model_mark(annotations)
    document = {
        "info": info,
        "images": image_entries,
        "annotations": annotations,
        "categories": _build_categories(classes),
    }
    return _encode_json(document)


def stream_model_coco(
    file: BinaryIO,
    image_sizes: Iterable[tuple[str, int, int]],
    images: Iterable[tuple[AnnotatedImage, Array]],
    classes: Sequence[str],
) -> None:
    """Write what `write_coco` does for a model, with each box's id, holding one image at a time.

    `image_sizes` has the file name, width and height of each of `images`. `file` can seek.
    """
    file.write(
        b'{"info":{"description":"%s","%s":"' % (MODEL_DESCRIPTION.encode(), MODEL_MARK.encode())
    )
    mark_offset = file.tell()
    file.write(b"0" * MARK_LENGTH + b'"},"images":[')
    for image_id, (name, width, height) in enumerate(image_sizes, 1):
        entry = {"id": image_id, "file_name": name, "width": width, "height": height}
        file.write(b"," * (image_id > 1) + _encode_json(entry))
    file.write(b'],"annotations":[')
    # The mark is a digest of one JSON list: every box, and then every shape.
    digest, annotation_count = hashlib.sha256(b"[["), 0
    with tempfile.TemporaryFile() as shape_file:
        for image_id, (image, ids) in enumerate(images, 1):
            for start in range(0, len(ids), ANNOTATIONS_PER_WRITE):
                rows = np.arange(start, min(start + ANNOTATIONS_PER_WRITE, len(ids)))
                entries = _build_annotations(image.take(rows), image_id, annotation_count + 1, True)
                for entry, detection_id in zip(
                    entries, ids[rows].astype(str).tolist(), strict=True
                ):
                    entry["detection_id"] = detection_id
                file.write(b"," * (annotation_count > 0) + _encode_json(entries)[1:-1])
                boxes, shapes = (json.dumps(v).encode()[1:-1] for v in list_marked_values(entries))
                digest.update(b", " * (annotation_count > 0) + boxes)
                shape_file.write(b", " + shapes)
                annotation_count += len(entries)
        shape_file.write(b"]]")
        shape_file.seek(0)
        mark = hashlib.file_digest(shape_file, lambda: digest).hexdigest()[:MARK_LENGTH]
    file.write(b'],"categories":%s}' % _encode_json(_build_categories(classes)))
    file.seek(mark_offset)
    file.write(mark.encode())


def _encode_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), check_circular=False).encode()


def _build_categories(classes: Sequence[str]) -> list[Json]:
    return [{"id": index, "name": name} for index, name in enumerate(classes, 1)]


def _build_image_entry(image: AnnotatedImage, image_id: int) -> Json:
    entry: Json = {
        "id": image_id,
        "file_name": image.file_name,
        "width": image.width,
        "height": image.height,
    }
    if image.labelled_windows:
        entry[LABELLED_WINDOWS] = image.labelled_windows
    if image.unsearched_classes:
        entry[UNSEARCHED_CATEGORIES] = [index + 1 for index in image.unsearched_classes]
    if image.split:
        entry["split"] = image.split
    return entry


def _build_annotations(
    image: AnnotatedImage, image_id: int, first_id: int, is_model_output: bool
) -> list[Json]:
    xyxy = image.boxes.xyxy.astype(float).round(2)
    xywh = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]).round(2).tolist()
    scores = image.boxes.scores.astype(float).round(6).tolist()
    class_indices = image.boxes.classes.tolist()
    crowds = [0] * len(xywh) if image.crowds is None else image.crowds.astype(int).tolist()
    # An upright box has no segmentation, which CVAT would import as a polygon. A rotated box has
    # one: with CVAT's `attributes.rotation`, `bbox` would be wrong for every other reader.
    shapes = image.boxes.shapes
    segmentations = [[]] * len(xywh) if shapes is None else list_rings(shapes, 2)
    areas = image.boxes._replace(xyxy=xyxy).compute_areas().round(2).tolist()

    annotations: list[Json] = []
    rows = zip(xywh, areas, scores, class_indices, crowds, segmentations, strict=True)
    for annotation_id, row in enumerate(rows, first_id):
        bbox, area, score, class_index, crowd, segmentation = row
        annotation = {
            "id": annotation_id,
            "image_id": image_id,
            "category_id": class_index + 1,
            "bbox": bbox,
            "area": area,
            "iscrowd": crowd,
            "segmentation": segmentation,
        }
        if is_model_output:
            annotation["score"] = score
            annotation["attributes"] = {}  # makes `compute_model_mark` cover the shape
        annotations.append(annotation)
    for annotation, split in zip(annotations, image.splits or (), strict=False):
        annotation["split"] = split
    return annotations
