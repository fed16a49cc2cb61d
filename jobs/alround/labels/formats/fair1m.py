"""Reads FAIR1M's XML, which has VOC's header and a ring of points for each object."""

import re

from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.shapes import ParsedImage, add_polygon
from alround.labels.formats.voc import read_voc_header
from alround.labels.formats.xml_formats import list_unknown_elements

_ROOT_ELEMENTS = {"source", "research", "size", "objects"}
_OBJECT_ELEMENTS = {"coordinate", "type", "description", "possibleresult", "points"}


def _is_fair1m(file: InputFile) -> bool:
    return file.root_tag == "annotation" and bool(re.search(r"<objects[\s/>]", file.head))


def _read_file(file: InputFile) -> list[ParsedImage]:
    image = read_voc_header(file)
    image.unread = list_unknown_elements(file.xml_root, _ROOT_ELEMENTS)
    for element in file.xml_root.iterfind("objects/*"):
        image.unread += list_unknown_elements(element, _OBJECT_ELEMENTS)
        points = [(point.text or "").split(",") for point in element.iterfind("points/point")]
        unit = (element.findtext("coordinate") or "pixel").strip()
        if unit != "pixel" or not points:
            image.unread.append(f"an <{element.tag}> with no <points> in pixels")
            continue
        if any(len(point) != 2 for point in points):
            raise ValueError("each <point> must be two numbers with a comma between them")
        coordinates = [float(text) for point in points for text in point]
        if len(points) > 1 and coordinates[:2] == coordinates[-2:]:
            del coordinates[-2:]
        add_polygon(image, coordinates, element.findtext("possibleresult/name"))
        # The benchmark's submissions have this element.
        if score := element.findtext("possibleresult/probability"):
            file.reject_as_labels("an <object> has a <probability>")
        image.set_score(score or None)
    return [image]


FAIR1M = LabelFormat(
    "fair1m", "FAIR1M", (".xml",), _read_file, matches_file=_is_fair1m, has_file_per_image=True
)
