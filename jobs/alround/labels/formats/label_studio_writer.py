"""Writes a labelling config and tasks for Label Studio."""

import math
import re
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from alround.arrays import Array
from alround.errors import InputError
from alround.filesystem.location import Location
from alround.geometry.polygons import Geometry
from alround.geometry.rectangles import align_rectangles, compute_corners
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.editor_shapes import to_editor_shapes
from alround_specs.fields import PLACEHOLDER_CLASS, normalise_class_name

# The same in every round, because a project shows the predictions of only one version.
MODEL_VERSION = "alround"
PLACEHOLDER_COLOUR = "#ff00ff"
RECTANGLES, POLYGONS = "RectangleLabels", "PolygonLabels"
# By tag. A result's type is its control's tag in lower case.
CONTROL_NAMES = {RECTANGLES: "label", POLYGONS: "polygon"}

Json = dict[str, Any]


class Controls(NamedTuple):
    """What a labelling config must offer."""

    tags: tuple[str, ...] = (RECTANGLES,)
    can_rotate: bool = False


UPRIGHT_CONTROLS = Controls()


def find_controls(geometry: Geometry, tasks: Iterable[Json]) -> Controls:
    """Return the controls that draw `geometry`, and that edit every pre-label of `tasks`."""
    predictions = [prediction for task in tasks for prediction in task["predictions"]]
    results = [result for prediction in predictions for result in prediction["result"]]
    types = {result["type"] for result in results}
    types.add((POLYGONS if geometry == "polygon" else RECTANGLES).lower())
    return Controls(
        tuple(tag for tag in CONTROL_NAMES if tag.lower() in types),
        geometry == "rotated" or any(result["value"].get("rotation") for result in results),
    )


def build_config(classes: Sequence[str], controls: Controls = UPRIGHT_CONTROLS) -> str:
    """Return the XML of a labelling config with `classes` and the placeholder class."""
    view = Element("View")
    first_tag = controls.tags[0]
    control = SubElement(view, first_tag, name=CONTROL_NAMES[first_tag], toName="image")
    if first_tag == RECTANGLES:
        control.set("canRotate", "false")
    SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    _extend_config(view, classes, controls)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode")


def build_task(
    image: AnnotatedImage,
    classes: Sequence[str],
    round_name: str,
    png_location: Location,
    geometry: Geometry = "box",
) -> Json:
    """Return a task with all boxes in one prediction, since the editor shows one at a time."""
    image_url = re.sub("^az://", "azure-blob://", png_location.uri)  # Label Studio's scheme
    if not png_location.is_remote:
        image_url = f"/data/local-files/?d={quote(image_url.lstrip('/'))}"
    tile_id = png_location.name.removesuffix(".png")
    data = {"image": image_url, "tile_id": tile_id, "round": round_name}

    results = _build_results(image, classes, geometry)
    if not results:
        return {"data": data, "predictions": []}
    # Label Studio serves the lowest score first, so this is confidence and not uncertainty.
    score = round(float(image.boxes.scores.mean()), 4)
    prediction = {"model_version": MODEL_VERSION, "score": score, "result": results}
    return {"data": data, "predictions": [prediction]}


def add_classes(
    config: str, classes: Sequence[str], project_name: str, controls: Controls = UPRIGHT_CONTROLS
) -> str:
    """Return a project's existing `config`, with the `classes` and `controls` that it lacks."""
    view = _parse_config(config)
    if not len(view):
        return build_config(classes, controls)
    if not _find_control_elements(view):
        raise InputError(
            f"{project_name}: its labelling config has no {controls.tags[0]} element. "
            "Add one, or use another project title."
        )
    original = ElementTree.tostring(view, "unicode")
    _extend_config(view, classes, controls)
    extended = ElementTree.tostring(view, "unicode")
    return config if extended == original else extended


def adapt_task(task: Json, config: str, image_url: str | None) -> Json:
    """Return `task` with the names that `config` uses, since the editor drops any others."""
    view = _parse_config(config)
    elements = {tag.lower(): element for tag, element in _find_control_elements(view).items()}
    spellings = {key: _index_label_spellings(element) for key, element in elements.items()}
    image_keys = [element.get("value", "").lstrip("$") for element in view.iter("Image")]
    image_fields = dict.fromkeys(["image", *image_keys], image_url or task["data"]["image"])

    def adapt_result(result: Json) -> Json:
        key, value = result["type"], result["value"]
        labels = [spellings[key][normalise_class_name(name)] for name in value[key]]
        names = {"from_name": elements[key].get("name"), "to_name": elements[key].get("toName")}
        return result | names | {"value": value | {key: labels}}

    predictions = [
        prediction | {"result": list(map(adapt_result, prediction["result"]))}
        for prediction in task["predictions"]
    ]
    return {"data": task["data"] | image_fields, "predictions": predictions}


def _build_results(image: AnnotatedImage, classes: Sequence[str], geometry: Geometry) -> list[Json]:
    boxes, size = image.boxes, (image.width, image.height)
    rectangles, rings = to_editor_shapes(boxes, geometry)
    percent_xyxy = (boxes.xyxy.astype(float) * 100 / (size * 2)).clip(0, 100)
    rows = zip(percent_xyxy.tolist(), boxes.scores.tolist(), boxes.classes.tolist(), strict=True)
    results = []
    for index, ((left, top, right, bottom), score, class_index) in enumerate(rows):
        tag = POLYGONS if index in rings else RECTANGLES
        value: Json
        if index in rings:
            value = {"points": (rings[index] * 100 / size).tolist(), "closed": True}
        elif index in rectangles:
            value = _build_rotated_value(rectangles[index], size)
        else:
            width, height = right - left, bottom - top
            value = {"x": left, "y": top, "width": width, "height": height, "rotation": 0}
        result = {
            "id": f"p{index}",
            "type": tag.lower(),
            "from_name": CONTROL_NAMES[tag],
            "to_name": "image",
            "original_width": image.width,
            "original_height": image.height,
            "image_rotation": 0,
            "score": round(score, 4),
            "value": value | {tag.lower(): [classes[class_index]]},
        }
        results.append(result)
    return results


def _build_rotated_value(rectangle: Array, size: tuple[int, int]) -> Json:
    """Return a box that is rotated about its corner (x, y), in percentages of `size`."""
    # Any corner can be the pivot. Label Studio's schema has no percentage outside 0 to 100.
    angles = rectangle[4] + np.array([0, 1, -1, 2]) * np.pi / 2
    variants = align_rectangles(np.tile(rectangle, (4, 1)), angles)
    xywh = np.hstack([compute_corners(variants)[:, 0], variants[:, 2:4]]) * 100 / (size * 2)
    best_index = np.abs(xywh - xywh.clip(0, 100)).sum(axis=1).argmin()
    value = dict(zip(("x", "y", "width", "height"), xywh[best_index].tolist(), strict=True))
    return value | {"rotation": math.degrees(angles[best_index]) % 360}


def _find_control_elements(view: Element) -> dict[str, Element]:
    """Return the first element of each tag of `CONTROL_NAMES` that `view` has."""
    elements = {tag: view.find(f".//{tag}") for tag in CONTROL_NAMES}
    return {tag: element for tag, element in elements.items() if element is not None}


def _extend_config(view: Element, classes: Sequence[str], controls: Controls) -> None:
    """Add `controls` and `classes` to a `view` that has at least one control."""
    elements = _find_control_elements(view)
    for tag in controls.tags:
        if tag not in elements:
            elements[tag] = _add_control(view, tag, next(iter(elements.values())))
        _add_missing_labels(elements[tag], classes)
    if controls.can_rotate and "canRotate" in elements[RECTANGLES].attrib:  # the default is true
        elements[RECTANGLES].set("canRotate", "true")


def _add_control(view: Element, tag: str, sibling: Element) -> Element:
    """Return a new control after `sibling`, for the same image and with the same labels."""
    name = CONTROL_NAMES[tag]
    while view.find(f".//*[@name='{name}']") is not None:
        name += "_"
    control = Element(tag, name=name, toName=sibling.get("toName", ""))
    control.extend(map(deepcopy, sibling.iter("Label")))
    for label in control:
        label.attrib.pop("hotkey", None)
    parent = next(element for element in view.iter() if sibling in element)
    index = list(parent).index(sibling) + 1
    # The two rows of labels look the same.
    header = Element("Header", value=f"{tag.removesuffix('Labels')}s", size="5")
    parent[index:index] = header, control
    return control


def _index_label_spellings(control: Element) -> dict[str, str | None]:
    return {
        normalise_class_name(label.get("value", "")): label.get("value")
        for label in control.iter("Label")
    }


def _add_missing_labels(control: Element, classes: Sequence[str]) -> None:
    existing_labels = _index_label_spellings(control)
    required_labels = {normalise_class_name(name): name for name in [*classes, PLACEHOLDER_CLASS]}
    missing_names = [name for key, name in required_labels.items() if key not in existing_labels]
    for name in missing_names:
        label = SubElement(control, "Label", value=name)
        if name == PLACEHOLDER_CLASS:
            label.set("background", PLACEHOLDER_COLOUR)


def _parse_config(config: str) -> Element:
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    return ElementTree.fromstring(config, parser)
