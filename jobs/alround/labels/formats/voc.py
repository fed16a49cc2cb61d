"""Reads Pascal VOC, and its variants with a `<robndbox>`: DIOR-R and roLabelImg."""

import math
import re
from xml.etree.ElementTree import Element

from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.shapes import (
    ANGLE_NAME,
    POINT,
    Coordinates,
    ParsedImage,
    add_polygon,
    add_rotated_box,
    compute_box_corners,
    compute_centred_box,
)
from alround.labels.formats.xml_formats import list_unknown_elements, parse_children, parse_size

_BOX_EDGES = ("xmin", "ymin", "xmax", "ymax")
_DIOR_CORNERS = [
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]
_VERTEX_TAG = re.compile(r"x(\d+)")
_OUTLINE_ELEMENTS = ("robndbox", "rotated_bndbox", "polygon")
_ROTATION_PATH = "attributes/attribute[name='rotation']/value"
_ROOT_ELEMENTS = {
    *("folder", "filename", "path", "source", "owner", "size", "segmented", "object"),
    "imagesize",  # CVAT's LabelMe export has this on every image, even an unopened one
}
# These describe the object or its parts, and mark no other.
_OBJECT_ELEMENTS = {
    *("name", "type", "bndbox", "pose", "truncated", "occluded", "difficult"),
    *("attributes", "actions", "part", "point", *_OUTLINE_ELEMENTS),
}


def read_voc_header(file: InputFile) -> ParsedImage:
    """Return the image's name and size, with no boxes."""
    root = file.xml_root
    size = parse_size(root.findtext("size/width"), root.findtext("size/height"))
    name = root.findtext("filename") or root.findtext("source/filename") or ""
    return ParsedImage(name.strip() or file.stem, size)


def _read_file(file: InputFile) -> list[ParsedImage]:
    """Return boxes in pixels as the file has them, whatever its pixel origin."""
    image = read_voc_header(file)
    image.unread = list_unknown_elements(file.xml_root, _ROOT_ELEMENTS)
    for element in file.xml_root.findall("object"):
        unknown_elements = list_unknown_elements(element, _OBJECT_ELEMENTS)
        _add_object(image, element, unknown_elements)
        score = unknown_elements and (element.findtext("score") or element.findtext("confidence"))
        if score:
            file.reject_as_labels(f"an <object> has the confidence {score}")
        if file.predictions:
            image.set_score(score or None)
    return [image]


def _add_object(image: ParsedImage, element: Element, unknown_elements: list[str]) -> None:
    class_name, boxes = element.findtext("name"), element.findall("bndbox")
    outlines = [child for child in element if child.tag in _OUTLINE_ELEMENTS]
    if len(boxes) == 1 and boxes[0].find("xmin") is None and not outlines:
        outlines = boxes
    if unknown_elements:
        image.unread += [tag for tag in unknown_elements if not ANGLE_NAME.search(tag.strip("<>"))]

    if len(outlines) == 1 and (coordinates := _parse_outline(outlines[0])):
        add_polygon(image, coordinates, class_name)
    elif len(boxes) == 1:
        left, top, right, bottom = parse_children(boxes[0], _BOX_EDGES)
        # CVAT writes the unrotated box, and an angle about its centre.
        has_attributes = element.find("attributes") is not None  # much faster than the path
        degrees = float((has_attributes and element.findtext(_ROTATION_PATH)) or 0)
        add_rotated_box(image, (left, top, right, bottom), degrees, class_name)
        image.unread += [f"<{child.tag}>" for child in outlines if child.tag != "polygon"]
        if len(boxes[0]) > len(_BOX_EDGES) or unknown_elements:
            image.unread += _list_undefined_angles([*element, *boxes[0]])
    elif not boxes and element.find("point") is not None:
        image.unread.append(POINT)
    else:
        image.unread.append(f"an <object> with {len(boxes)} <bndbox>")


def _parse_outline(element: Element) -> Coordinates:
    """Return the vertices, or none if the element has no known layout."""
    if element.find(_DIOR_CORNERS[0]) is not None:
        return parse_children(element, _DIOR_CORNERS)
    if element.tag == "robndbox" and element.find("cx") is not None:
        x, y, width, height, radians = parse_children(element, ("cx", "cy", "w", "h", "angle"))
        if abs(radians) > math.tau + 1e-3:
            raise ValueError(f"a <robndbox> has the angle {radians:g}, which must be in radians")
        return compute_box_corners(compute_centred_box(x, y, width, height), math.degrees(radians))
    if points := element.findall("pt"):
        return [value for point in points for value in parse_children(point, "xy")]
    tag_matches = filter(None, (_VERTEX_TAG.fullmatch(child.tag) for child in element))
    numbers = sorted((tag_match[1] for tag_match in tag_matches), key=int)
    return parse_children(element, [axis + number for number in numbers for axis in "xy"])


def _list_undefined_angles(children: list[Element]) -> list[str]:
    """Beside a `<bndbox>`, tools differ in the unit, and in whether the box is rotated already."""
    return [
        f"a <bndbox> with an <{child.tag}> of unknown unit and direction"
        for child in children
        if ANGLE_NAME.search(child.tag) and (child.text or "").strip().strip("-0.")
    ]


VOC = LabelFormat(
    "voc",
    "VOC",
    (".xml",),
    _read_file,
    matches_file=lambda file: file.root_tag == "annotation",
    uses_voc_origin=True,
    has_file_per_image=True,
)
ROTATED_VOC = VOC._replace(
    name="rotated-voc",
    description="DIOR-R, roLabelImg",
    matches_file=lambda file: file.root_tag == "annotation" and file.contains_text("<robndbox"),
    uses_voc_origin=False,
)
