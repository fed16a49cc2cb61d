"""Reading Label Studio's JSON."""

import json
from collections import Counter

import numpy as np
import pytest

from testkit.annotations import make_annotation, make_region, make_task
from tests.unit.labels.support import (
    TILE_ID,
    find_held_content,
    get_pixel_boxes,
    match_content,
    parse_content,
    parse_path,
)

ANNOTATION = make_annotation(make_region(10, 10, 20, 20))
SHAPES_WITHOUT_BOX = {
    "brushlabels": {"format": "rle", "rle": [0, 1, 2], "brushlabels": ["tree"]},
    "keypointlabels": {"x": 5, "y": 5, "width": 0.4, "keypointlabels": ["tree"]},
    "vectorlabels": {"vertices": [{"x": 5, "y": 5}, {"x": 9, "y": 9}], "vectorlabels": ["tree"]},
    "futurelabels": None,
}
METADATA_RESULTS = [
    {"id": "c", "type": "choices", "value": {"choices": ["cloudy"]}},
    {"id": "t", "type": "textarea", "value": {"text": ["blurred"]}},
    {"type": "relation", "from_id": "r10-10", "to_id": "r10-10", "direction": "right"},
    # Per region: it repeats the id and the position of its box.
    make_region(10, 10, 20, 20, None, choices=["dead"]) | {"type": "choices"},
]


def test_box_rotates_about_its_corner_in_pixels():
    results = [
        make_region(20, 20, 30, 20, size=(1000, 500), id=degrees, rotation=degrees)
        for degrees in (0, 90)
    ]
    (image,) = parse_content([make_task(TILE_ID, make_annotation(*results))])
    expected = np.array([[200, 100, 500, 200], [100, 100, 200, 400]])
    assert get_pixel_boxes(image) == pytest.approx(expected)


def test_shape_result_and_class_result_merge_into_one_box():
    shape_result = make_region(10, 10, 20, 20, None)
    class_result = make_region(10, 10, 20, 20, None, labels=["tree"])
    (region,) = match_content([make_task(TILE_ID, make_annotation(shape_result, class_result))])
    assert (region.xyxy.tolist(), region.classes) == ([[108, 54, 124, 62]], ["tree"])


@pytest.mark.parametrize(
    "content",
    [ANNOTATION | {"task": make_task(TILE_ID)}, make_task(TILE_ID, ANNOTATION)],
    ids=["annotation", "task"],
)
def test_both_target_storage_layouts_yield_same_boxes(content):
    assert match_content(content)[0].xyxy.tolist() == [[108, 54, 124, 62]]


def test_tool_samples_yield_a_box_per_shape(data):
    paths = sorted(data.glob("label-formats/label-studio/test_export_[cy]*/*.json"))
    assert len(paths) == 6
    for path in paths:
        type_counts = Counter(
            result["type"]
            for task in json.loads(path.read_text())
            for annotation in task["annotations"]
            for result in annotation["result"]
        )
        shape_count = type_counts["rectanglelabels"] + type_counts["polygonlabels"]
        assert sum(len(image.boxes) for image in parse_path(path)) == shape_count, path


@pytest.mark.parametrize("boxes", [[], ANNOTATION["result"]], ids=["alone", "with-box"])
@pytest.mark.parametrize(("result_type", "value"), SHAPES_WITHOUT_BOX.items())
def test_shape_without_box_holds_image_and_is_named(result_type, value, boxes):
    annotation = make_annotation(*boxes, {"id": "s", "type": result_type, "value": value})
    expected = [(f"a result of type {result_type}",)]
    assert find_held_content([make_task(TILE_ID, annotation)]) == expected


@pytest.mark.parametrize("result", METADATA_RESULTS)
def test_metadata_result_does_not_hold_image(result):
    (region,) = match_content([make_task(TILE_ID, make_annotation(*ANNOTATION["result"], result))])
    assert (region.classes, region.unread) == (["tree"], ())


def test_annotations_without_ids_get_distinct_stable_ids():
    annotations = [{"result": [make_region(x, 10, 20, 20)]} for x in (10, 50)]
    images = parse_content([make_task(TILE_ID, *annotations)])
    assert [image.annotation for image in images] == ["#0", "#1"]
