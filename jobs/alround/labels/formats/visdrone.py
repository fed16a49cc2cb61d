"""Reads VisDrone's detection text, which has a file per image and a line per box."""

import re

from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.shapes import POINT, ParsedImage

# By category number. Category 0 is a region whose objects are not labelled.
CLASSES = (
    *("", "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle"),
    *("awning-tricycle", "bus", "motor", "others"),
)
_FIELDS = "left, top, width, height, score, category, truncation, occlusion"
_LINE = re.compile(r"(?:-?[\d.]+(?:e-\d+)? *, *){7}-?[\d.]+[ ,]*(?:[\r\n]|$)")


def _read_file(file: InputFile) -> list[ParsedImage]:
    image, ignored_boxes = ParsedImage(file.stem), []
    for line_number, line in enumerate(file.text.splitlines(), 1):
        if not (fields := line.replace(",", " ").split()):
            continue
        if len(fields) != 8:
            raise ValueError(f"line {line_number} has {len(fields)} fields, and needs {_FIELDS}")
        left, top, width, height, score, category, truncation, _ = map(float, fields)
        if category not in range(len(CLASSES)):
            raise ValueError(f"line {line_number} has category {category:g}, and needs 0 to 11")
        # In labels, the score is 1 for an object and 0 for a box that evaluation ignores.
        if score not in (0, 1) or truncation < 0:
            file.reject_as_labels(f"line {line_number} has a confidence")
        box = left, top, left + width, top + height
        if category == 0 or (score == 0 and not file.predictions):
            ignored_boxes += [box] if min(width, height) > 0 else []
        elif min(width, height) <= 0:
            image.unread.append("a box with no area" if width or height else POINT)
        else:
            image.add_box(box, CLASSES[int(category)])
            image.set_score(score)
    if not file.predictions:
        # Training ignores every class inside a crowd box, but the box must have one.
        for box in ignored_boxes:
            image.add_box(box, image.classes[0] if image.classes else None, is_crowd=True)
    return [image]


VISDRONE = LabelFormat(
    "visdrone",
    "VisDrone",
    (".txt",),
    _read_file,
    matches_file=lambda file: file.suffix == ".txt" and bool(_LINE.match(file.head)),
    has_file_per_image=True,
)
