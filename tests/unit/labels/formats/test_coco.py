"""Reading and writing COCO."""

import json

import pytest

from alround.errors import InputError
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.coco_writer import write_coco
from testkit.factories import make_boxes, make_coco
from tests.unit.labels.support import (
    CLASSES,
    PRELABELLED_IMAGE,
    TILE_ID,
    match_content,
    parse_content,
)


@pytest.fixture
def model_output():
    image = AnnotatedImage(TILE_ID, 80, 40, make_boxes([1, 2, 11, 22]))
    return json.loads(write_coco([image], ["tree"], is_model_output=True))


def test_rotated_box_is_read_as_its_bounds():
    content = make_coco({"forêt.tif": [(10, 40, 40, 10)]})
    content["annotations"][0]["attributes"] = {"rotation": 90}
    assert match_content(content)[0].xyxy[0] == pytest.approx([25, 25, 35, 65])


def make_mask_export(is_from_cvat=True, **attributes):
    """Return a file with one run-length mask, on which CVAT sets `iscrowd`."""
    content = make_coco({"forêt.tif": [(10, 40, 40, 10)]})
    content["images"][0]["date_captured"] = 0 if is_from_cvat else "2020-01-02"
    segmentation = {"counts": [1040, 10, 18950], "size": [100, 200]}
    content["annotations"][0] |= {"iscrowd": 1, "segmentation": segmentation}
    content["annotations"][0]["attributes"] = {"occluded": False, **attributes}
    return content


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (make_mask_export(), False),
        (make_mask_export(is_crowd=False), False),
        (make_mask_export(is_crowd=True), True),
        (make_mask_export(is_from_cvat=False), True),
    ],
    ids=["cvat", "cvat-attribute-false", "cvat-attribute-true", "other-tool"],
)
def test_mask_from_cvat_is_crowd_only_by_attribute(content, expected):
    assert match_content(content)[0].crowds.tolist() == [expected]


def test_box_from_cvat_keeps_iscrowd():
    content = make_mask_export()
    content["annotations"][0]["segmentation"] = []
    assert match_content(content)[0].crowds.tolist() == [True]


def test_rotated_ellipse_from_cvat_is_not_rotated_again():
    (region,) = match_content(make_mask_export(rotation=90))
    assert region.xyxy.tolist() == [[10, 40, 50, 50]]


def test_unsearched_classes_round_trip():
    image = AnnotatedImage("forêt.tif", 200, 100, make_boxes([1, 2, 9, 9]), unsearched_classes=[1])
    content = write_coco([image], ["tree", "ship", "crane"], is_model_output=False)
    assert match_content(content)[0].searched == {"tree", "crane"}


def test_box_without_category_is_unclassified():
    (image,) = parse_content(make_coco({"a.tif": [(1, 1, 5, 5, None)]}))
    assert image.classes == ["unclassified"]


def test_unedited_model_output_is_rejected(model_output):
    with pytest.raises(InputError, match="unreviewed"):
        match_content(model_output)


def test_edited_model_output_is_accepted(model_output):
    model_output["annotations"][0]["bbox"][0] = 3
    assert match_content(model_output)[0].xyxy.tolist() == [[103, 52, 113, 72]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_coco({"a.tif": [(1, 1, 5, 5, 7)]}), "category_id 7"),
        (make_coco({"a.tif": [(1, 1, float("nan"), 5)]}), "annotations.0.bbox.2"),
        (make_coco({}) | {"images": [{"id": 1, "file_name": "a.tif"}] * 2}, "the same id"),
    ],
)
def test_validation_error_names_the_file_and_cause(content, message):
    with pytest.raises(InputError, match=f"^in/x.txt: .*{message}"):
        parse_content(content)


@pytest.mark.parametrize("section", ["images", "annotations", "categories"])
def test_write_coco_numbers_ids_from_one(section):
    entries = json.loads(write_coco([PRELABELLED_IMAGE], CLASSES, is_model_output=True))[section]
    assert [entry["id"] for entry in entries] == list(range(1, len(entries) + 1))


def test_write_coco_leaves_segmentation_empty_for_boxes():
    document = json.loads(write_coco([PRELABELLED_IMAGE], CLASSES, is_model_output=True))
    assert [annotation["segmentation"] for annotation in document["annotations"]] == [[], []]
