"""Writes pre-labels as CVAT for images 1.1, and the label definitions that a CVAT task needs."""

import json
import math
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from alround.geometry.polygons import Geometry
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.editor_shapes import to_editor_shapes
from alround.labels.formats.xml_formats import CVAT_BOX_EDGES, REVIEWED_TAG, SKIPPED_TAG
from alround_specs.fields import PLACEHOLDER_CLASS


def write_cvat(
    images: Sequence[AnnotatedImage], classes: Sequence[str], title: str, geometry: Geometry = "box"
) -> bytes:
    """Return the XML of a CVAT task named `title`, for a round of `geometry`."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    task = SubElement(SubElement(root, "meta"), "task")
    SubElement(task, "name").text = title
    SubElement(task, "size").text = str(len(images))
    SubElement(task, "mode").text = "annotation"
    labels = SubElement(task, "labels")
    for name, label_type in _build_label_types(classes).items():
        label = SubElement(labels, "label")
        SubElement(label, "name").text = name
        SubElement(label, "type").text = label_type
        SubElement(label, "attributes")
    # CVAT numbers frames in name order, and falls back on that number to match an image.
    for frame_index, image in enumerate(sorted(images, key=lambda image: image.file_name)):
        _add_image(root, frame_index, image, classes, geometry)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def write_cvat_labels(classes: Sequence[str]) -> bytes:
    """Return the JSON for the Raw tab of a task's label editor."""
    labels = [
        {"name": name, "type": label_type, "attributes": []}
        for name, label_type in _build_label_types(classes).items()
    ]
    return json.dumps(labels, indent=1).encode()


def _add_image(
    root: Element,
    frame_index: int,
    image: AnnotatedImage,
    classes: Sequence[str],
    geometry: Geometry,
) -> None:
    element = SubElement(
        root,
        "image",
        id=str(frame_index),
        name=image.file_name,
        width=str(image.width),
        height=str(image.height),
    )
    boxes = image.boxes
    rectangles, rings = to_editor_shapes(boxes, geometry)
    rows = zip(boxes.xyxy.tolist(), boxes.classes.tolist(), strict=True)
    for index, (box, class_index) in enumerate(rows):
        attributes = {"label": classes[class_index], "source": "auto", "occluded": "0"}
        if index in rings:
            points = ";".join(f"{x:.2f},{y:.2f}" for x, y in rings[index].tolist())
            SubElement(element, "polygon", attributes, points=points)
            continue
        if index in rectangles:
            # The unrotated box, and 0 to 360 degrees clockwise about its centre.
            x, y, width, height, angle = rectangles[index].tolist()
            box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            attributes["rotation"] = f"{math.degrees(angle) % 360:.2f}"
        edges = {name: f"{edge:.2f}" for name, edge in zip(CVAT_BOX_EDGES, box, strict=True)}
        SubElement(element, "box", attributes | edges)


def _build_label_types(classes: Sequence[str]) -> dict[str, str]:
    shape_labels = dict.fromkeys([*classes, PLACEHOLDER_CLASS], "any")
    return {REVIEWED_TAG: "tag", SKIPPED_TAG: "tag"} | shape_labels
