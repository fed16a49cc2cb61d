"""Reads CVAT XML 1.1."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import itemgetter
from xml.etree.ElementTree import Element

from shapely.affinity import translate

from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.masks import trace_runs
from alround.labels.formats.shapes import (
    LINE,
    ParsedImage,
    add_polygon,
    add_rotated_box,
    compute_ellipse_outline,
)
from alround.labels.formats.xml_formats import (
    CVAT_BOX_EDGES,
    REVIEWED_TAG,
    SKIPPED_TAG,
    list_unknown_elements,
    parse_size,
)
from alround_specs.fields import normalise_class_name

MAX_CLOSING_GAP_PX = 3  # between the ends of a polyline that is an outline
_ROOT_ELEMENTS = {"version", "meta", "image", "track"}
_get_box_edges = itemgetter(*CVAT_BOX_EDGES)


def _read_file(file: InputFile) -> Iterator[ParsedImage]:
    """Yield each image, then each video frame that has a track, with boxes in pixels."""
    root = file.xml_root
    unknown_elements = list_unknown_elements(root, _ROOT_ELEMENTS)
    for image in chain(map(_read_image, root.findall("image")), _read_frames(root)):
        image.unread += unknown_elements
        yield image


def _list_labels(file: InputFile) -> list[str]:
    """Return the classes that the task or project declares."""
    labels = file.xml_root.iterfind("meta//labels/label")
    names = [label.findtext("name", "") for label in labels if label.findtext("type") != "tag"]
    return list(dict.fromkeys(filter(None, names)))


def _read_image(element: Element) -> ParsedImage:
    tags = {normalise_class_name(tag.get("label", "")) for tag in element.findall("tag")}
    image = ParsedImage(
        element.attrib["name"],
        parse_size(element.get("width"), element.get("height")),
        subset=element.get("subset", ""),
        skipped=SKIPPED_TAG in tags,
        is_reviewed=bool(tags & {REVIEWED_TAG, SKIPPED_TAG}),
    )
    if not image.skipped:
        for shape in element:
            if shape.tag != "tag":
                _add_shape(image, shape, shape.get("label"))
    return image


def _read_frames(root: Element) -> Iterable[ParsedImage]:
    size = parse_size(
        root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height")
    )
    frames: dict[int, ParsedImage] = {}
    for track in root.findall("track"):
        for shape in track:
            if shape.get("outside") == "1":
                continue
            frame_index = int(shape.attrib["frame"])
            if frame_index not in frames:
                frames[frame_index] = ParsedImage(f"frame_{frame_index:06}", size)
            _add_shape(frames[frame_index], shape, track.get("label"))
    return frames.values()


def _add_shape(image: ParsedImage, shape: Element, class_name: str | None) -> None:
    degrees = float(shape.get("rotation", 0))
    match shape.tag:
        case "box":
            left, top, right, bottom = map(float, _get_box_edges(shape.attrib))
            add_rotated_box(image, (left, top, right, bottom), degrees, class_name)
        case "polygon" | "polyline":
            points = [float(text) for text in re.split("[,;]", shape.attrib["points"])]
            if shape.tag == "polygon" or math.dist(points[:2], points[-2:]) <= MAX_CLOSING_GAP_PX:
                add_polygon(image, points, class_name)
            else:
                image.unread.append(LINE)
        case "points":
            for pair in shape.attrib["points"].split(";"):
                x, y = map(float, pair.split(","))
                image.add_point(x, y, class_name, "<points>")
        case "ellipse":
            x, y, radius_x, radius_y = _parse_floats(shape, ("cx", "cy", "rx", "ry"))
            outline = compute_ellipse_outline(x, y, radius_x, radius_y, degrees)
            add_polygon(image, outline, class_name)
        case "mask":
            _add_mask(image, shape, class_name)
        case _:
            image.unread.append(f"<{shape.tag}>")


def _add_mask(image: ParsedImage, shape: Element, class_name: str | None) -> None:
    """A mask's runs cover its box, row by row."""
    left, top, width, height = _parse_floats(shape, ("left", "top", "width", "height"))
    image.add_box((left, top, left + width, top + height), class_name)
    run_lengths = list(map(int, shape.get("rle", "").replace(",", " ").split()))
    if outline := trace_runs(run_lengths, round(width), round(height), by_column=False):
        image.outlines[len(image.boxes) - 1] = translate(outline, left, top)


def _parse_floats(element: Element, attribute_names: Iterable[str]) -> list[float]:
    return [float(element.attrib[name]) for name in attribute_names]


CVAT = LabelFormat(
    "cvat",
    "CVAT XML",
    (".xml",),
    _read_file,
    matches_file=lambda file: file.root_tag == "annotations",
    list_classes=_list_labels,
)
