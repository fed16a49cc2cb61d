"""What `geometry: auto` becomes, by the format and the shape of the labels."""

import pytest

from tests.unit.ledger.support import make_coco_document

DIAMOND = [20, 10, 30, 20, 20, 30, 10, 20]
ARROW = [10, 10, 30, 20, 10, 30, 14, 22, 14, 18]


def write_coco(project, outline, name="a.tif"):
    document = make_coco_document({name: []}, ["tree"])
    annotation = {"image_id": document["images"][0]["id"], "bbox": [10, 10, 20, 20]}
    annotation |= {"category_id": document["categories"][0]["id"], "segmentation": [outline]}
    return project.write_file("labels.json", document | {"annotations": [annotation]})


def test_project_without_labels_has_box_geometry(two_scenes):
    assert two_scenes.import_labels().ledger.resolve_geometry("auto") == "box"


@pytest.mark.parametrize(("outline", "expected"), [(DIAMOND, "rotated"), (ARROW, "box")])
def test_coco_outline_shows_rotation_and_otherwise_supplements_its_box(
    two_scenes, outline, expected
):
    ledger = two_scenes.import_labels(write_coco(two_scenes, outline)).ledger
    assert ledger.resolve_geometry("auto") == expected
    assert next(ledger.iter_regions()).shapes[0].area < 400


def test_coco_outline_of_a_polygon_task_keeps_the_project_polygon(two_scenes):
    (assignment,) = two_scenes.commit_round("one", geometry="polygon")
    source = write_coco(two_scenes, ARROW, assignment.tile_id)
    assert two_scenes.import_labels(source).ledger.resolve_geometry("auto") == "polygon"


def test_polygon_with_no_box_makes_the_project_polygon(two_scenes):
    points = [ARROW[index : index + 2] for index in range(0, len(ARROW), 2)]
    shape = {"label": "tree", "shape_type": "polygon", "points": points}
    source = two_scenes.write_file("a.json", {"imagePath": "a.tif", "shapes": [shape]})
    assert two_scenes.import_labels(source).ledger.resolve_geometry("auto") == "polygon"


def test_explicit_geometry_overrides_the_labels(two_scenes):
    ledger = two_scenes.import_labels(write_coco(two_scenes, DIAMOND)).ledger
    assert ledger.resolve_geometry("box") == "box"
