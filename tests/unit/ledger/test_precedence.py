"""Which labels apply when files or sources disagree, and how a wrong delivery is undone."""

import re

import pytest

from alround.errors import InputError
from tests.unit.ledger.support import make_labels, make_studio_annotation, make_studio_task

GOOD_BOXES = make_labels(20)
BAD_BOXES = make_labels(1)
CORRECTED_BOXES = make_labels(19, top=32)


@pytest.fixture(params=["coco", "label-studio"])
def write_delivery(request, two_scenes):
    """Label Studio's annotations have timestamps, which must not defeat a remedy."""

    def write_delivery(path, boxes, day):
        if request.param == "coco":
            return two_scenes.write_coco(path, {"a.tif": boxes})
        annotation = make_studio_annotation(boxes, id=1, day=day)
        return two_scenes.write_file(path, [make_studio_task("a.tif", annotation)])

    return write_delivery


def import_truncated_delivery(project, uri):
    """Import a truncated delivery, by accepting the code that refuses it."""
    with pytest.raises(InputError, match="would remove 19 of the 20 boxes") as refusal:
        project.import_labels(uri)
    source = {"uri": uri, "accept": re.findall(r"removed-\w+", str(refusal.value))}
    assert project.import_boxes(source) == {"a.tif": BAD_BOXES}


def test_deleting_a_truncated_redelivery_restores_the_labels(two_scenes, write_delivery):
    write_delivery("returned/good.json", GOOD_BOXES, day=1)
    two_scenes.import_labels("returned")
    write_delivery("returned/truncated.json", BAD_BOXES, day=2)
    import_truncated_delivery(two_scenes, "returned")
    two_scenes.delete_file("returned/truncated.json")
    assert two_scenes.import_boxes("returned") == {"a.tif": GOOD_BOXES}
    assert two_scenes.import_boxes() == {"a.tif": GOOD_BOXES}


def test_restoring_an_overwritten_file_restores_the_labels(two_scenes, write_delivery):
    two_scenes.import_labels(write_delivery("labels.json", GOOD_BOXES, day=1))
    import_truncated_delivery(two_scenes, write_delivery("labels.json", BAD_BOXES, day=2))
    source = write_delivery("labels.json", GOOD_BOXES, day=1)
    assert two_scenes.import_boxes(source) == {"a.tif": GOOD_BOXES}


@pytest.mark.parametrize("sources", [["good.json"], ["truncated.json", "good.json"]], ids=str)
def test_listing_the_good_file_again_restores_the_labels(two_scenes, write_delivery, sources):
    two_scenes.import_labels(write_delivery("good.json", GOOD_BOXES, day=1))
    import_truncated_delivery(two_scenes, write_delivery("truncated.json", BAD_BOXES, day=2))
    assert two_scenes.import_boxes(*sources) == {"a.tif": GOOD_BOXES}
    next_source = two_scenes.write_coco("next.json", {"b.tif": []})
    assert two_scenes.import_boxes(next_source) == {"a.tif": GOOD_BOXES, "b.tif": []}


def test_withdrawing_a_truncated_redelivery_restores_the_labels(two_scenes, write_delivery):
    two_scenes.import_labels(write_delivery("good.json", GOOD_BOXES, day=1))
    import_truncated_delivery(two_scenes, write_delivery("truncated.json", BAD_BOXES, day=2))
    boxes = two_scenes.import_boxes("truncated.json", withdrawImports=[1])
    assert boxes == {"a.tif": GOOD_BOXES}


def test_listed_order_persists_when_the_next_spec_omits_both_sources(two_scenes, write_delivery):
    sources = write_delivery("x.json", BAD_BOXES, 2), write_delivery("y.json", GOOD_BOXES, 1)
    two_scenes.import_labels(*sources)
    next_source = two_scenes.write_coco("next.json", {"b.tif": []})
    assert two_scenes.import_boxes(next_source) == {"a.tif": GOOD_BOXES, "b.tif": []}


def test_stale_export_does_not_replace_a_later_annotation(two_scenes):
    for path, boxes, day in ("new.json", GOOD_BOXES, 2), ("old.json", CORRECTED_BOXES, 1):
        task = make_studio_task("a.tif", make_studio_annotation(boxes, day=day))
        two_scenes.pull_labels(two_scenes.write_file(path, [task]))
    assert two_scenes.import_boxes() == {"a.tif": GOOD_BOXES}


def test_committed_spec_keeps_its_order_when_its_first_source_changes(two_scenes):
    sources = (
        two_scenes.write_coco("first.json", {"a.tif": BAD_BOXES}),
        two_scenes.write_coco("last.json", {"a.tif": GOOD_BOXES}),
    )
    two_scenes.commit_round("one", *sources)
    two_scenes.write_coco("first.json", {"a.tif": CORRECTED_BOXES})
    assert two_scenes.import_boxes(*sources, name="one") == {"a.tif": GOOD_BOXES}


def test_pulled_correction_survives_an_unrelated_change_to_a_listed_source(two_scenes):
    sources = (
        two_scenes.write_coco("first.json", {"b.tif": []}),
        two_scenes.write_coco("last.json", {"a.tif": GOOD_BOXES}),
    )
    two_scenes.import_labels(*sources)
    two_scenes.pull_labels(two_scenes.write_coco("correction.json", {"a.tif": CORRECTED_BOXES}))
    two_scenes.write_coco("first.json", {"b.tif": BAD_BOXES})
    assert two_scenes.import_boxes(*sources) == {"a.tif": CORRECTED_BOXES, "b.tif": BAD_BOXES}


def test_pulled_correction_survives_the_first_listing_of_a_pulled_source(two_scenes):
    two_scenes.import_labels(two_scenes.write_coco("seed.json", {"b.tif": []}))
    two_scenes.pull_labels(two_scenes.write_coco("returned.json", {"a.tif": GOOD_BOXES}))
    two_scenes.pull_labels(two_scenes.write_coco("correction.json", {"a.tif": CORRECTED_BOXES}))
    assert two_scenes.import_boxes("returned.json")["a.tif"] == CORRECTED_BOXES


def test_renaming_a_file_does_not_undo_its_correction(two_scenes):
    two_scenes.write_coco("returned/first.json", {"a.tif": GOOD_BOXES})
    two_scenes.import_labels("returned")
    two_scenes.write_coco("returned/second.json", {"a.tif": CORRECTED_BOXES})
    two_scenes.import_labels("returned")
    two_scenes.delete_file("returned/first.json")
    two_scenes.write_coco("returned/third.json", {"a.tif": GOOD_BOXES})
    assert two_scenes.import_boxes("returned") == {"a.tif": CORRECTED_BOXES}


@pytest.mark.parametrize("path", ["returned/monday.json", "returned/tuesday.json"])
def test_deleted_annotation_yields_to_the_remaining_one(two_scenes, path):
    first = make_studio_annotation(GOOD_BOXES, id=1, day=1)
    second = make_studio_annotation([], id=2, day=2)
    two_scenes.write_file("returned/monday.json", [make_studio_task("a.tif", first, second)])
    assert two_scenes.import_boxes("returned") == {"a.tif": []}
    two_scenes.delete_file("returned/monday.json")
    two_scenes.write_file(path, [make_studio_task("a.tif", first)])
    assert two_scenes.import_boxes("returned") == {"a.tif": GOOD_BOXES}


def test_new_files_of_one_source_that_conflict_are_refused(two_scenes, write_delivery):
    write_delivery("returned/x.json", GOOD_BOXES, day=1)
    two_scenes.write_coco("returned/y.json", {"a.tif": BAD_BOXES})
    with pytest.raises(InputError, match=r"x\.json and y\.json.*conflicting labels"):
        two_scenes.import_labels("returned")


@pytest.mark.parametrize(("later_boxes", "note_count"), [(CORRECTED_BOXES, 1), (GOOD_BOXES, 0)])
def test_unlisted_source_that_still_replaces_labels_is_named(two_scenes, later_boxes, note_count):
    two_scenes.write_coco("first.json", {"a.tif": GOOD_BOXES})
    two_scenes.write_coco("second.json", {"a.tif": later_boxes})
    two_scenes.import_labels("first.json", "second.json")
    notes = two_scenes.import_labels("first.json").notes
    assert sum("second.json is no longer listed" in note for note in notes) == note_count
