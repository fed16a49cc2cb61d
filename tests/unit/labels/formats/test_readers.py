"""The format table: recognition, round trips, parse errors and real tools' samples."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alround.errors import InputError
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.coco_writer import write_coco
from alround.labels.formats.cvat_writer import write_cvat
from alround.labels.formats.label_studio_writer import build_task
from alround.labels.formats.readers import LABEL_FORMATS
from alround.labels.formats.text_writers import write_yolo
from alround_specs.round import LabelSource
from testkit.annotations import submit_tasks
from testkit.factories import make_boxes
from tests.unit.labels.support import (
    CLASSES,
    PNG_LOCATION,
    TILE_ID,
    get_pixel_boxes,
    parse_content,
    read_path,
)

WRITERS = {
    "coco": lambda image: write_coco([image], CLASSES, is_model_output=False),
    "cvat": lambda image: write_cvat([image], CLASSES, "one"),
    "label-studio": lambda image: submit_tasks([build_task(image, CLASSES, "one", PNG_LOCATION)]),
    "yolo": lambda image: write_yolo(
        image.boxes.xyxy, image.boxes.classes, image.width, image.height
    ),
}


@st.composite
def generate_images(draw):
    width = draw(st.integers(16, 4096))
    height = draw(st.integers(16, 4096))
    normalised_box_and_class = st.tuples(*[st.floats(0, 1)] * 4, st.integers(0, len(CLASSES) - 1))
    rows = np.reshape(draw(st.lists(normalised_box_and_class, max_size=6)), (-1, 5))
    corners = np.sort(rows[:, :4].reshape(-1, 2, 2) * [width - 1, height - 1], axis=1)
    xyxy = corners.reshape(-1, 4) + np.array([0, 0, 1, 1])
    return AnnotatedImage(f"{TILE_ID}.png", width, height, make_boxes(xyxy, classes=rows[:, 4]))


def test_format_table_matches_spec_format_names():
    literal_type, _ = get_args(LabelSource.model_fields["format"].annotation)
    assert {label_format.name for label_format in LABEL_FORMATS} == set(get_args(literal_type))


@pytest.mark.parametrize("second_format", WRITERS)
@pytest.mark.parametrize("first_format", WRITERS)
@given(original=generate_images())
def test_boxes_round_trip_through_every_pair_of_formats(first_format, second_format, original):
    converted = original
    for format_name in first_format, second_format:
        (parsed,) = parse_content(WRITERS[format_name](converted))
        xyxy = get_pixel_boxes(parsed, (original.width, original.height))
        class_indices = list(map(int if format_name == "yolo" else CLASSES.index, parsed.classes))
        converted = original._replace(boxes=make_boxes(xyxy, classes=class_indices))
    assert converted.boxes.xyxy == pytest.approx(original.boxes.xyxy, abs=0.05)
    assert converted.boxes.classes.tolist() == original.boxes.classes.tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"0 0.5 0.5 0.1 0.1 0.9", "line 1 ends in a confidence"),
        (b"0 0.5 0.5 0.1 0.1\n0.5 0.5 0.5 0.1 0.1", "line 2 has class 0.5"),
        (b"0 50 50 10 10", "in pixels"),
        (b"1 1 1 5 5 5 5 1 ship 0\n1 1 1", "line 2 has 3 fields"),
        (b"<annotations><image name='a'>", "cannot be read as cvat"),
        (b"<annotation><object><bndbox/></object></annotation>", "cannot be read as voc"),
        (b'[{"data": {"image": "a.png"}, "annotations": [{}]}]', "not well-formed label-studio"),
        ([{"image_id": 1}], "COCO results"),
        ([{"annotation_id": 1, "image": "a.png"}], "JSON-MIN"),
    ],
)
def test_parse_error_names_the_file_and_cause(content, message):
    with pytest.raises(InputError, match=f"^in/x.txt: .*{message}"):
        parse_content(content)


@pytest.mark.parametrize(
    ("path", "image_count", "first_box", "first_class"),
    [
        ("yolo/strict", 1, [0, 2, 4, 4], "label_2"),
        ("yolo/labels", 2, [0, 2, 4, 4], "label_2"),
        ("yolo/annotations", 1, [0, 2, 4, 4], "label_2"),
        ("dota", 3, [0, 0, 2, 2], "label_0"),
        ("voc", 1, [1, 2, 3, 4], "cat"),
        ("coco", 2, [2, 2, 5, 3], "b"),
        ("cvat/for_images/export_task", 2, [0, 2, 4, 4], "label1"),
        ("cvat/for_images/export_project", 6, [0, 2, 4, 4], "label1"),
        ("cvat/for_video", 2, [3, 4, 10, 5], "II"),
        (
            "label-studio/test_export_coco/data.json",
            1,
            [159.7, 13.2, 191.5, 44.9],
            "rectangle_label",
        ),
    ],
)
def test_tool_sample_yields_expected_boxes(data, path, image_count, first_box, first_class):
    files = read_path(data / "label-formats" / path)
    images = [image for file in files for image in file.images]
    assert len(images) == image_count
    name = images[0].classes[0]
    assert (files[0].classes[int(name)] if files[0].format == "yolo" else name) == first_class
    xyxy = get_pixel_boxes(images[0], images[0].size or (15, 10))
    assert xyxy[0] == pytest.approx(first_box, abs=0.1)
