"""Imports are guarded, listed and withdrawn."""

import re

import pytest

from alround.errors import InputError, SpecFieldError
from tests.unit.ledger.support import (
    make_area_geojson,
    make_geojson,
    make_labels,
    make_studio_annotation,
    make_studio_task,
    make_yolo_text,
)

BOXES = make_labels(20)
OTHER_BOXES = make_labels(2, top=32)
SUB_PIXEL_BOX = ("tree", 50, 50, 50.5, 50.5)
SUSPICIOUS_DELIVERIES = {
    "removed": (BOXES[:3], "would remove 17 of the 20 boxes"),
    "subpixel": ([*BOXES[:12], SUB_PIXEL_BOX], "13 new boxes, of which 1 are under one pixel"),
    "duplicated": (BOXES * 2, "40 new boxes, of which 20 repeat another box"),
}


@pytest.fixture
def imported(two_scenes):
    """Import 0 is labels.json, with `BOXES` on a.tif."""
    two_scenes.import_labels(two_scenes.write_coco("labels.json", {"a.tif": BOXES}))
    return two_scenes


def get_refusal_codes(project, *sources):
    with pytest.raises(InputError, match="Nothing was imported") as refusal:
        project.import_labels(*sources)
    return re.search(r"accept: \[(.*)\]", str(refusal.value))[1].split(", ")


@pytest.mark.parametrize("kind", SUSPICIOUS_DELIVERIES)
def test_suspicious_import_is_refused_with_a_count_and_stores_nothing(imported, kind):
    boxes, message = SUSPICIOUS_DELIVERIES[kind]
    valid_source = imported.write_coco("valid.json", {"b.tif": OTHER_BOXES})
    stored_files = imported.read_stored_files()
    with pytest.raises(InputError, match=f"{message}.*accept: \\[{kind}-"):
        imported.import_labels(valid_source, imported.write_coco("new.json", {"a.tif": boxes}))
    assert imported.read_stored_files() == stored_files


@pytest.mark.parametrize("kind", SUSPICIOUS_DELIVERIES)
def test_accepted_import_is_stored_and_requires_its_code_only_once(imported, kind):
    boxes, _ = SUSPICIOUS_DELIVERIES[kind]
    uri = imported.write_coco("new.json", {"a.tif": boxes})
    imported.import_labels({"uri": uri, "accept": get_refusal_codes(imported, uri)})
    assert imported.load_status(uri).boxes == len(boxes)


def test_code_does_not_accept_another_removal(imported):
    uri = imported.write_coco("new.json", {"a.tif": BOXES[:3]})
    codes = get_refusal_codes(imported, uri)
    imported.write_coco(uri, {"a.tif": []})
    assert get_refusal_codes(imported, {"uri": uri, "accept": codes}) != codes


def test_removal_of_half_of_the_boxes_requires_no_code(imported):
    source = imported.write_coco("labels.json", {"a.tif": BOXES[:10]})
    assert imported.import_boxes(source) == {"a.tif": BOXES[:10]}


def test_one_sliver_among_many_boxes_gives_a_note(two_scenes):
    source = two_scenes.write_coco("labels.json", {"a.tif": [*BOXES, SUB_PIXEL_BOX]})
    (note,) = two_scenes.import_labels(source).notes
    assert "1 are under one pixel" in note


def test_deletion_of_annotations_is_guarded(two_scenes):
    two_scenes.write_file("export.json", [make_studio_task("a.tif", make_studio_annotation(BOXES))])
    two_scenes.import_labels("export.json")
    two_scenes.write_file("export.json", [make_studio_task("a.tif")])
    with pytest.raises(InputError, match="would remove 20 of the 20 boxes"):
        two_scenes.import_labels("export.json")


def test_status_reports_a_refusal_and_counts_the_stored_labels(imported):
    status = imported.load_status(imported.write_coco("new.json", {"a.tif": []}))
    assert status.boxes == 20
    assert "would remove 20" in status.notes[0]


def test_invalid_import_stores_nothing(imported):
    source = imported.write_coco("new.json", {"b.tif": BOXES, "missing.tif": BOXES})
    stored_files = imported.read_stored_files()
    with pytest.raises(InputError, match=r"missing\.tif"):
        imported.import_labels(source)
    assert imported.read_stored_files() == stored_files


def test_importing_twice_stores_nothing(two_scenes):
    two_scenes.write_file("yolo/a.txt", make_yolo_text(BOXES))
    task = make_studio_task("b.tif", make_studio_annotation(BOXES))
    sources = [
        "yolo",
        two_scenes.write_coco("coco.json", {"a.tif": BOXES}),
        two_scenes.write_file("studio.json", [task]),
        {
            "uri": two_scenes.write_file("boxes.geojson", make_geojson({0: BOXES})),
            "area": two_scenes.write_file("area.geojson", make_area_geojson([0])),
        },
    ]
    two_scenes.import_labels(*sources)
    stored_files = two_scenes.read_stored_files()
    two_scenes.import_labels(*sources)
    two_scenes.pull_labels(*sources)
    assert two_scenes.read_stored_files() == stored_files


def test_list_imports_counts_tiles_and_boxes(imported):
    content = {"a.tif": [*BOXES[:15], *OTHER_BOXES], "b.tif": OTHER_BOXES}
    imported.import_labels(imported.write_coco("new.json", content))
    rows = imported.list_imports()
    assert [(row.number, row.files) for row in rows] == [(0, ["labels.json"]), (1, ["new.json"])]
    tile_counts = [(row.tiles_added, row.tiles_changed, row.tiles_removed) for row in rows]
    assert tile_counts == [(1, 0, 0), (1, 1, 0)]
    box_counts = [(row.boxes_added, row.boxes_changed, row.boxes_removed) for row in rows]
    assert box_counts == [(20, 0, 0), (2, 2, 3)]


def test_list_imports_counts_a_tile_whose_only_annotation_was_deleted(two_scenes):
    for annotations in [make_studio_annotation(OTHER_BOXES)], []:
        task = make_studio_task("a.tif", *annotations)
        two_scenes.import_labels(two_scenes.write_file("export.json", [task]))
    row = two_scenes.list_imports()[1]
    assert (row.tiles_removed, row.boxes_removed) == (1, 2)


def test_withdrawal_persists_through_the_log(imported):
    source = imported.write_coco("wrong.json", {"a.tif": make_labels(20, top=32)})
    imported.import_labels(source)
    imported.commit_round("one", withdrawImports=[1])
    assert imported.import_boxes(source) == {"a.tif": BOXES}
    assert [row.withdrawn for row in imported.list_imports()] == [False, True]


def test_withdrawal_of_an_unknown_import_is_refused(imported):
    with pytest.raises(SpecFieldError, match="has no import 1"):
        imported.import_labels(withdrawImports=[1])


def test_withdrawal_applies_to_a_renamed_file(two_scenes):
    two_scenes.write_coco("returned/x.json", {"a.tif": BOXES})
    two_scenes.import_labels("returned")
    (two_scenes.directory / "returned/x.json").rename(two_scenes.directory / "returned/y.json")
    two_scenes.import_labels("returned")
    assert two_scenes.import_boxes("returned", withdrawImports=[0]) == {}


class TestCumulativeFile:
    """Import 1 is a version of labels.json that adds b.tif."""

    @pytest.fixture(autouse=True)
    def import_second_version(self, imported):
        content = {"a.tif": BOXES, "b.tif": OTHER_BOXES}
        imported.import_labels(imported.write_coco("labels.json", content))

    def test_withdrawal_of_the_last_version_removes_only_its_changes(self, imported):
        assert imported.import_boxes("labels.json", withdrawImports=[1]) == {"a.tif": BOXES}
        assert len(imported.list_imports()) == 2

    def test_version_after_a_withdrawal_is_imported(self, imported):
        content = {"a.tif": BOXES[1:], "b.tif": OTHER_BOXES}
        source = imported.write_coco("labels.json", content)
        assert imported.import_boxes(source, withdrawImports=[1]) == content

    def test_withdrawal_of_the_first_version_keeps_what_the_listed_file_has(self, imported):
        for _ in range(2):
            boxes = imported.import_boxes("labels.json", withdrawImports=[0])
            assert boxes == {"a.tif": BOXES, "b.tif": OTHER_BOXES}
        assert len(imported.list_imports()) == 3
