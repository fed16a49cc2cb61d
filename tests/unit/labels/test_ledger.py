"""Current labels and tile states."""

import pytest

from alround.labels.classes import ClassNames
from alround.labels.ledger import LabelState, Ledger
from testkit.annotations import make_annotation, make_region, make_task
from testkit.factories import make_coco
from tests.unit.labels.support import (
    ASSIGNMENT,
    TILE_ID,
    TILE_SCENE,
    TILE_VIEW,
    TREE_CLASS_NAMES,
    match_content,
    resolve_content,
)

TREE = make_region(10, 10, 20, 20)


def build_task_ledger(*annotations, **task_fields):
    return resolve_content([make_task(TILE_ID, *annotations, **task_fields)]).ledger


def test_get_boxes_maps_classes_by_name_or_alias_not_by_id():
    boxes = [(1, 1, 5, 5, category_id) for category_id in (1, 2, 3)]
    content = make_coco({TILE_ID: boxes}, [" SHIP", "Boat ", "crane"])
    class_names = ClassNames(["crane", "ship"], {"boat": "Ship"})
    (region,) = match_content(content, class_names)
    assert Ledger([region], class_names).get_boxes(region).classes.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("exports", "expected"),
    [
        ([{"2020/a.tif": []}], LabelState.PENDING),
        ([{TILE_ID: []}], LabelState.EMPTY),
        ([{TILE_ID: [(1, 1, 5, 5)]}], LabelState.LABELLED),
        ([{TILE_ID: [(1, 1, 5, 5), (9, 9, 5, 5, 2)]}], LabelState.HELD),
        ([{TILE_SCENE: [(110, 60, 5, 5)]}], LabelState.LABELLED),
        ([{TILE_SCENE: [(1, 1, 5, 5)]}], LabelState.EMPTY),
        ([{TILE_ID: [(1, 1, 5, 5)]}, {TILE_ID: []}], LabelState.EMPTY),
        ([{TILE_SCENE: []}, {TILE_ID: [(1, 1, 5, 5)]}], LabelState.LABELLED),
    ],
)
def test_get_state_follows_newest_region_that_contains_tile(exports, expected):
    history = [
        region
        for boxes_by_image in exports
        for region in match_content(make_coco(boxes_by_image, [" TREE", "unclassified"]))
    ]
    assert Ledger(history, TREE_CLASS_NAMES).get_state(ASSIGNMENT) == expected


@pytest.mark.parametrize(
    ("annotations", "task_fields", "expected"),
    [
        ([], {}, LabelState.PENDING),
        (
            [],
            {"drafts": [{"result": [TREE]}], "predictions": [{"result": [TREE]}]},
            LabelState.PENDING,
        ),
        ([make_annotation()], {}, LabelState.EMPTY),
        ([make_annotation(TREE)], {}, LabelState.LABELLED),
        ([make_annotation(TREE, was_cancelled=True)], {}, LabelState.SKIPPED),
        (
            [make_annotation(TREE), make_annotation(id=2, day=2, was_cancelled=True)],
            {},
            LabelState.LABELLED,
        ),
        ([make_annotation(TREE, make_region(50, 50, 9, 9, name=None))], {}, LabelState.HELD),
        ([make_annotation(make_region(50, 50, 9, 9, name="unclassified"))], {}, LabelState.HELD),
    ],
)
def test_get_state_counts_only_submitted_annotations(annotations, task_fields, expected):
    assert build_task_ledger(*annotations, **task_fields).get_state(ASSIGNMENT) == expected


@pytest.mark.parametrize(
    ("first_fields", "expected_left_edge"), [({}, 140), ({"ground_truth": True}, 108)]
)
def test_one_of_two_annotations_becomes_a_second_opinion(first_fields, expected_left_edge):
    ledger = build_task_ledger(
        make_annotation(TREE, **first_fields),
        make_annotation(make_region(50, 10, 20, 20), id=2, day=2),
    )
    (region,) = ledger.iter_regions()
    assert region.xyxy[:, 0].tolist() == [expected_left_edge]
    assert len(ledger.second_opinions) == 1


def test_get_training_boxes_ignores_crowds_and_mostly_truncated_boxes():
    boxes = [(95, 55, 20, 10), (82, 55, 20, 10), (150, 60, 9, 9), (1, 1, 5, 5)]
    content = make_coco({TILE_SCENE: boxes})
    content["annotations"][2]["iscrowd"] = 1
    (region,) = match_content(content)
    objects, ignored_xyxy = Ledger([region], ClassNames([])).get_training_boxes(region, TILE_VIEW)
    assert objects.xyxy.tolist() == [[0, 5, 15, 15]]
    assert ignored_xyxy.tolist() == [[0, 5, 2, 15], [50, 10, 59, 19]]
