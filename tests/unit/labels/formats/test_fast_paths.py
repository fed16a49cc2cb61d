"""A faster way to read a file gives the same result as the general one."""

import gc
import json

import pytest
import shapely

from alround.core.label_imports import LabelFile
from alround.errors import InputError
from alround.labels.files import LabelFileSet
from alround.labels.formats.interface import InputFile
from alround.labels.formats.readers import read_label_file

ORIENTED_LINES = "0 .5 .1 .9 .5 .5 .9 .1 .5\n\n1 .6 .6 .8 .6 .8 .7 .6 .7\n"


def read_file(path, format_name, text):
    label_file = LabelFile("source", path, "digest", format_name)
    read_label_file(LabelFileSet("in", {path: text.encode()}, {}), label_file)
    return label_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    "text",
    [
        "[0.1, 1.0, -0.0, -0, 5e-324, 1e400, 0.30000000000000004, 123456789012345678901234567890]",
        "[NaN, Infinity, -Infinity]",
        '{"a": 1, "b": "forêt", "a": 2}',
        r'["\ud800"]',
    ],
)
def test_json_document_equals_that_of_the_standard_library(text, encoding):
    file = InputFile(LabelFileSet("in", {"a.json": text.encode(encoding)}, {}), "a.json")
    assert repr(file.json_document) == repr(json.loads(text))


def test_yolo_table_of_oriented_boxes_equals_the_same_lines_in_a_mixed_file():
    (image,) = read_file("a.txt", "yolo", ORIENTED_LINES).images
    (mixed_image,) = read_file("a.txt", "yolo", ORIENTED_LINES + "0 .5 .5 .1 .1").images
    assert image.xyxy.tolist() == mixed_image.xyxy[:2].tolist()
    assert image.classes == mixed_image.classes[:2] == ["0", "1"]
    expected_shapes = [shapely.Polygon([(0.5, 0.1), (0.9, 0.5), (0.5, 0.9), (0.1, 0.5)]), None]
    assert image.shapes.tolist() == mixed_image.shapes[:2].tolist() == expected_shapes


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0.5 .5 .1 .9 .5 .5 .9 .1 .5", "line 4 has class 0.5"),
        ("0 50 10 90 50 50 90 10 50", "line 4 has the coordinate 90"),
        ("0 .5 .1 .9 .5 .5 .9 .1 .5 # note", "line 4 must have only numbers"),
        ("0 .5 .1 .9 .5 .5 .9 .1 nan", "non-finite"),
    ],
)
def test_invalid_line_among_oriented_boxes_is_reported(line, message):
    with pytest.raises(InputError, match=message):
        read_file("a.txt", "yolo", ORIENTED_LINES + line)


def test_garbage_collection_resumes_after_a_parse_error():
    with pytest.raises(InputError):
        read_file("a.json", "json", "{")
    assert gc.isenabled()
