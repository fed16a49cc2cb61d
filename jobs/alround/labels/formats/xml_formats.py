"""Reads CVAT XML 1.1 and Pascal VOC."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from xml.etree.ElementTree import Element

from alround.core.label_imports import Box, LabelledImage
from alround.labels.formats.shapes import compute_bounds, compute_ellipse_bounds, rotate_box
from alround_specs.fields import normalise_class_name

# CVAT does not record whether anyone reviewed an image, so annotators add one of these tags.
REVIEWED_TAG = "reviewed"
SKIPPED_TAG = "skipped"

CVAT_BOX_EDGES = ("xtl", "ytl", "xbr", "ybr")
_VOC_BOX_EDGES = ("xmin", "ymin", "xmax", "ymax")
_CVAT_ELEMENTS = {"version", "meta", "image", "track"}
_VOC_ELEMENTS = {
    *("folder", "filename", "path", "source", "owner", "size", "segmented", "object"),
    "imagesize",  # CVAT's LabelMe export has this on every image, even an unopened one
}
# Besides <bndbox>, these describe the same object or its parts.
_VOC_OBJECT_ELEMENTS = {
    *("name", "bndbox", "pose", "truncated", "occluded", "difficult"),
    *("attributes", "actions", "part", "point", "polygon"),
}


def find_root_tag(text: str) -> str | None:
    """Return the name of the first element, or None if `text` is not the start of XML."""
    tag_match = re.search(r"<([A-Za-z]+)[\s>/]", text) if text.startswith("<") else None
    return tag_match[1] if tag_match else None


def read_cvat(root: Element) -> Iterator[LabelledImage]:
    """Yield each image, then each video frame that has a track, with boxes in pixels."""
    unknown_elements = _list_unknown_elements(root, _CVAT_ELEMENTS)
    for image in chain(map(_read_cvat_image, root.findall("image")), _read_cvat_frames(root)):
        image.unread += unknown_elements
        yield image


def list_cvat_labels(root: Element) -> list[str]:
    """Return the classes that the task or project declares."""
    labels = root.iterfind("meta//labels/label")
    names = [label.findtext("name", "") for label in labels if label.findtext("type") != "tag"]
    return list(dict.fromkeys(filter(None, names)))


def read_voc(root: Element, default_name: str) -> LabelledImage:
    """Return boxes in pixels as the file has them, whatever its pixel origin."""
    size = _parse_size(root.findtext("size/width"), root.findtext("size/height"))
    name = root.findtext("filename") or root.findtext("source/filename") or ""
    image = LabelledImage(name.strip() or default_name, size)
    image.unread = _list_unknown_elements(root, _VOC_ELEMENTS)
    for element in root.findall("object"):
        image.unread += _list_unknown_elements(element, _VOC_OBJECT_ELEMENTS)
        boxes = element.findall("bndbox")
        if len(boxes) != 1:
            image.unread.append(f"an <object> with {len(boxes)} <bndbox>")
            continue
        left, top, right, bottom = (float(boxes[0].findtext(edge, "")) for edge in _VOC_BOX_EDGES)
        # CVAT writes the unrotated box, and an angle about its centre.
        degrees = float(element.findtext("attributes/attribute[name='rotation']/value") or 0)
        image.add_box(rotate_box((left, top, right, bottom), degrees), element.findtext("name"))
    return image


def _list_unknown_elements(parent: Element, known_tags: Collection[str]) -> list[str]:
    """Return the other children that have any content, since each may describe an object."""
    return [
        f"<{child.tag}>"
        for child in parent
        if child.tag not in known_tags
        and (len(child) or child.attrib or (child.text or "").strip())
    ]


def _read_cvat_image(element: Element) -> LabelledImage:
    tags = {normalise_class_name(tag.get("label", "")) for tag in element.findall("tag")}
    image = LabelledImage(
        element.attrib["name"],
        _parse_size(element.get("width"), element.get("height")),
        subset=element.get("subset", ""),
        skipped=SKIPPED_TAG in tags,
        is_reviewed=bool(tags & {REVIEWED_TAG, SKIPPED_TAG}),
    )
    if not image.skipped:
        for shape in element:
            if shape.tag != "tag":
                _add_cvat_shape(image, shape, shape.get("label"))
    return image


def _read_cvat_frames(root: Element) -> Iterable[LabelledImage]:
    size = _parse_size(
        root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height")
    )
    frames: dict[int, LabelledImage] = {}
    for track in root.findall("track"):
        for shape in track:
            if shape.get("outside") == "1":
                continue
            frame_index = int(shape.attrib["frame"])
            if frame_index not in frames:
                frames[frame_index] = LabelledImage(f"frame_{frame_index:06}", size)
            _add_cvat_shape(frames[frame_index], shape, track.get("label"))
    return frames.values()


def _add_cvat_shape(image: LabelledImage, shape: Element, class_name: str | None) -> None:
    degrees = float(shape.get("rotation", 0))
    box: Box
    match shape.tag:
        case "box":
            left, top, right, bottom = _parse_floats(shape, CVAT_BOX_EDGES)
            box = rotate_box((left, top, right, bottom), degrees)
        case "polygon" | "polyline":
            coordinates = [float(text) for text in re.split("[,;]", shape.attrib["points"])]
            box = compute_bounds(coordinates[::2], coordinates[1::2])
        case "ellipse":
            x, y, radius_x, radius_y = _parse_floats(shape, ("cx", "cy", "rx", "ry"))
            box = compute_ellipse_bounds(x, y, radius_x, radius_y, degrees)
        case "mask":
            left, top, width, height = _parse_floats(shape, ("left", "top", "width", "height"))
            box = left, top, left + width, top + height
        case _:
            image.unread.append(f"<{shape.tag}>")
            return
    image.add_box(box, class_name)


def _parse_floats(element: Element, attribute_names: Iterable[str]) -> list[float]:
    return [float(element.attrib[name]) for name in attribute_names]


def _parse_size(width: str | None, height: str | None) -> tuple[int, int] | None:
    size = round(float(width or 0)), round(float(height or 0))
    return size if all(size) else None
