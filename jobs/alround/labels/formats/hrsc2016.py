"""Reads HRSC2016's XML. An object's class is its `Class_ID`, which `spec.aliases` can name."""

import math

from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.shapes import ParsedImage, add_rotated_box, compute_centred_box
from alround.labels.formats.xml_formats import parse_children, parse_size

# The angle is in radians, clockwise on screen, as mmrotate reads it.
_ROTATED_BOX = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
_BOX_EDGES = ("box_xmin", "box_ymin", "box_xmax", "box_ymax")


def _read_file(file: InputFile) -> list[ParsedImage]:
    root = file.xml_root
    image = ParsedImage(
        root.findtext("Img_FileName", "").strip() or file.stem,
        parse_size(root.findtext("Img_SizeWidth"), root.findtext("Img_SizeHeight")),
        is_reviewed=False if root.findtext("Annotated", "").strip() == "0" else None,
    )
    image.unread = [
        f"<{child.tag}>"
        for child in [*root, *root.iterfind("HRSC_Objects/*")]
        if len(child) and child.tag not in ("HRSC_Objects", "HRSC_Object")
    ]
    for element in root.iter("HRSC_Object"):
        if element.findtext("mbox_cx", "").strip():
            x, y, width, height, radians = parse_children(element, _ROTATED_BOX)
            box = compute_centred_box(x, y, width, height)
        else:
            left, top, right, bottom = parse_children(element, _BOX_EDGES)
            box, radians = (left, top, right, bottom), 0
        add_rotated_box(image, box, math.degrees(radians), element.findtext("Class_ID"))
    return [image]


HRSC2016 = LabelFormat(
    "hrsc2016",
    "HRSC2016",
    (".xml",),
    _read_file,
    matches_file=lambda file: file.root_tag == "HRSC_Image",
    has_file_per_image=True,
)
