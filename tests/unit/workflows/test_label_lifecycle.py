"""The states of an assigned batch's tiles as their labels are imported. No model runs."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alround.core.label_imports import ImportChanges
from alround.core.labels import LabelledRegion
from alround.errors import SpecFieldError, WaitingError
from alround.labels.classes import ClassNames
from alround.labels.formats.coco_writer import write_coco
from alround.labels.formats.cvat_writer import write_cvat
from alround.labels.ledger import Ledger
from alround.reporting.status import format_status
from alround.store.project import Project
from alround.workflows.preconditions import validate_labels
from alround.workflows.project_state import update_project_state
from alround.workflows.status import list_imports, load_project_status, pull_labels
from testkit.annotations import add_cvat_tag, make_annotation, make_region, make_task, submit_tasks
from testkit.factories import make_boxes, make_coco
from testkit.servers import get_s3_filesystem
from tests.unit.workflows.support import (
    PRELABEL_XYXY,
    AssignedBatch,
    commit_round,
    make_box_annotation,
)

CLASSES_BY_OUTCOME = {"labelled": ["tree"], "held": ["unclassified"], "skipped": [], "empty": []}
# Each event is an assignment index, an outcome and an annotator.
ANNOTATION_EVENTS = st.lists(
    st.tuples(st.integers(0, 3), st.sampled_from(list(CLASSES_BY_OUTCOME)), st.integers(0, 2))
)


def count_states(status):
    """Return the non-zero tile counts by state, having checked that they sum to the total."""
    counts = status.tiles.model_dump()
    assert counts.pop("handed_out") == sum(counts.values())
    return {state: count for state, count in counts.items() if count}


def skip_tiles(batch, tile_count):
    annotation = make_box_annotation(was_cancelled=True)
    batch.pull_labels([make_task(tile_id, annotation) for tile_id in batch.tile_ids[:tile_count]])


@pytest.fixture
def mixed_export(batch):
    """A Label Studio export with one tile in each state."""
    return [
        make_task(batch.tile_ids[0], make_box_annotation()),
        make_task(batch.tile_ids[1], make_annotation()),
        make_task(batch.tile_ids[2], make_box_annotation(was_cancelled=True)),
        make_task(batch.tile_ids[3], make_box_annotation(name=None)),
        make_task(batch.tile_ids[4]),
    ]


def test_import_gives_each_tile_one_state(batch, mixed_export):
    expected = {"labelled": 1, "confirmed_empty": 1, "skipped": 1, "held": 1, "pending": 8}
    assert count_states(batch.pull_labels(mixed_export)) == expected


def test_import_of_unchanged_file_stores_nothing(batch, mixed_export):
    expected = count_states(batch.pull_labels(mixed_export))
    assert count_states(batch.pull_labels(mixed_export)) == expected
    assert batch.count_imports() == 1


def test_import_of_identical_file_from_new_source_changes_no_label(batch, mixed_export):
    expected = count_states(batch.pull_labels(mixed_export))
    assert count_states(batch.pull_labels(mixed_export, "copy")) == expected
    _, copy_import = list_imports(batch.make_context())
    assert not any(getattr(copy_import, name) for name in ImportChanges.model_fields)


def test_import_of_correction_makes_held_tile_labelled(batch, mixed_export):
    batch.pull_labels(mixed_export)
    mixed_export[3]["annotations"] = [make_box_annotation(day=2)]
    assert batch.pull_labels(mixed_export).tiles.labelled == 2
    assert batch.count_imports() == 2


@pytest.fixture(scope="module")
def assignments(tmp_path_factory):
    return AssignedBatch(tmp_path_factory.mktemp("assignments")).assignments


def build_ledger(assignments, events):
    regions = []
    for import_index, (assignment_index, outcome, annotator) in enumerate(events):
        classes = CLASSES_BY_OUTCOME[outcome]
        window = assignments[assignment_index].view.window
        region = LabelledRegion(
            "a.tif",
            window,
            np.array([window.xyxy] * len(classes), float).reshape(-1, 4),
            classes,
            np.zeros(len(classes), bool),
            skipped=outcome == "skipped",
            annotation=str(annotator),
            import_index=import_index,
        )
        regions.append(region)
    return Ledger(regions, ClassNames(["tree"]))


@given(ANNOTATION_EVENTS)
def test_returned_tile_never_reverts_to_pending(assignments, events):
    counts = build_ledger(assignments, events).count_states(assignments)
    assert sum(counts.values()) == 12
    assert counts["pending"] == 12 - len({assignment_index for assignment_index, *_ in events})


@given(ANNOTATION_EVENTS)
def test_repeated_annotations_never_accumulate_boxes(assignments, events):
    assert all(len(region.xyxy) <= 1 for region in build_ledger(assignments, events).iter_regions())


@pytest.mark.parametrize("format_name", ["label-studio", "cvat", "coco"])
def test_import_of_unchanged_prelabels_leaves_tiles_pending(batch, format_name):
    content_by_format = {
        "label-studio": batch.tasks,
        "cvat": write_cvat(batch.images, ["tree"], "one"),
        # As another tool exports them, without the mark that identifies model output.
        "coco": write_coco(batch.images, ["tree"], is_model_output=False),
    }
    assert count_states(batch.pull_labels(content_by_format[format_name])) == {"pending": 12}


@pytest.fixture
def cvat_export(batch):
    """Images 0 to 2 are empty, 3 is edited, 0 and 4 are tagged as reviewed, and 1 as skipped."""
    images = [image._replace(boxes=make_boxes([])) for image in batch.images[:3]]
    images += [batch.images[3]._replace(boxes=make_boxes(PRELABEL_XYXY + 2)), *batch.images[4:]]
    xml = write_cvat(images, ["tree"], "one")
    xml = add_cvat_tag(xml, "reviewed", [images[0].file_name, images[4].file_name])
    return add_cvat_tag(xml, "skipped", [images[1].file_name])


def test_cvat_import_returns_only_tagged_or_edited_tiles(batch, cvat_export):
    expected = {"confirmed_empty": 1, "skipped": 1, "labelled": 2, "pending": 8}
    assert count_states(batch.pull_labels(cvat_export)) == expected


def test_cvat_import_returns_every_tile_once_source_is_finished(batch, cvat_export):
    batch.pull_labels(cvat_export)
    expected = {"confirmed_empty": 2, "skipped": 1, "labelled": 9}
    assert count_states(batch.pull_labels(cvat_export, finished=True)) == expected


def test_coco_import_leaves_image_without_annotations_pending(batch):
    coco = json.loads(write_coco(batch.images[:1], ["tree"], is_model_output=False))
    coco["annotations"].pop()
    coco["images"].append({"id": 9, "file_name": batch.tile_ids[1], "width": None, "height": None})
    assert count_states(batch.pull_labels(coco)) == {"labelled": 1, "pending": 11}


@pytest.mark.parametrize(("finished", "expected_count"), [(False, 0), (True, 1)])
def test_empty_coco_image_is_confirmed_only_if_source_is_finished(batch, finished, expected_count):
    status = batch.pull_labels(make_coco({batch.tile_ids[0]: []}), finished=finished)
    assert status.tiles.confirmed_empty == expected_count


def test_status_names_held_tile_and_its_unknown_content(batch):
    brush_result = {"type": "brushlabels", "value": {"rle": [0], "brushlabels": ["tree"]}}
    status = batch.pull_labels([make_task(batch.tile_ids[0], make_annotation(brush_result))])
    assert count_states(status) == {"held": 1, "pending": 11}
    (note,) = status.notes
    assert batch.tile_ids[0] in note
    assert "brushlabels" in note


def test_label_studio_target_storage_import_reads_s3_files_without_suffix(batch, bucket):
    annotation = make_box_annotation() | {"task": make_task(batch.tile_ids[0])}
    empty_task = make_task(batch.tile_ids[1], make_annotation())
    get_s3_filesystem().pipe(f"{bucket}/out/1", json.dumps(annotation).encode())
    get_s3_filesystem().pipe(f"{bucket}/out/2.json", json.dumps(empty_task).encode())
    status = pull_labels(batch.make_context(labels=[{"uri": f"{bucket}/out/"}]))
    assert count_states(status) == {"labelled": 1, "confirmed_empty": 1, "pending": 10}


def test_status_reports_annotation_time(batch):
    export = submit_tasks(batch.tasks)
    for task in export:
        task["annotations"][0]["lead_time"] = 30
    assert batch.pull_labels(export).rounds[0].seconds_a_tile == 30


def test_status_warns_if_prelabels_return_unchanged(batch):
    status = batch.pull_labels(submit_tasks(batch.tasks))
    assert "Over 90% of the pre-labels of one" in format_status(status)


def test_status_counts_edits_against_stored_prelabels(batch):
    export = submit_tasks(batch.tasks)
    batch.pull_labels(export)
    results = [task["annotations"][0]["result"] for task in export]
    results[0][0]["value"]["width"] += 5
    results[1].clear()
    results[2].append(make_region(80, 1, 9, 9, size=(64, 64)))
    (round_status,) = batch.pull_labels(export).rounds
    assert round_status.prelabels == {"accepted": 21, "edited": 1, "deleted": 2, "added": 1}
    assert not round_status.suspicious


def test_status_reports_agreement_of_two_annotators(batch):
    export = [
        make_task(batch.tile_ids[0], make_box_annotation(), make_box_annotation(id=2)),
        make_task(batch.tile_ids[1], make_box_annotation(), make_box_annotation(x=5, id=2)),
    ]
    agreement = batch.pull_labels(export).agreement
    assert (agreement.tiles, agreement.on_objects) == (2, 0.5)


def validate_next_round(batch, **fields):
    context = batch.make_context(after="one", labels=[{"uri": "export"}], **fields)
    validate_labels(context.spec, update_project_state(context, batch.project.read_log()))


def test_next_round_waits_for_tiles_that_are_not_labelled_or_skipped(batch):
    skip_tiles(batch, 10)
    with pytest.raises(WaitingError, match="waiting for labels: 10 of 12"):
        validate_next_round(batch)


@pytest.mark.parametrize("fields", [{"afterShare": 0.8}, {"release": {"pending": ["one"]}}])
def test_next_round_starts_with_lower_share_or_released_tiles(batch, fields):
    skip_tiles(batch, 10)
    validate_next_round(batch, **fields)


def test_release_of_unknown_round_raises(batch):
    with pytest.raises(SpecFieldError, match="no round or tile uno"):
        commit_round(batch.make_context(release={"pending": ["uno"]}))


def test_release_returns_tiles_to_pool_and_budget(batch):
    skip_tiles(batch, 2)
    release = {"pending": ["one"], "skipped": batch.tile_ids[:1]}
    entry = commit_round(batch.make_context(release=release, budget={"tiles": 99, "total": 16}))
    assert (len(entry.released), len(entry.picks)) == (11, 15)
    assert count_states(load_project_status(batch.make_context())) == {"pending": 15, "skipped": 1}


def test_holdout_version_changes_only_when_holdout_label_is_corrected(batch, monkeypatch):
    # The scene is too small to have a holdout of its own.
    (entry,) = batch.project.read_log()
    for assignment in entry.picks[:2]:
        assignment.role = "evaluation"
    monkeypatch.setattr(Project, "read_log", lambda _: [entry])

    def import_and_get_version(*tasks):
        return batch.pull_labels(list(tasks)).holdout.version

    first_id, second_id = batch.tile_ids[:2]
    training_id = batch.tile_ids[5]
    initial_version = import_and_get_version(
        make_task(first_id, make_box_annotation()), make_task(training_id, make_box_annotation())
    )
    extended_version = import_and_get_version(
        make_task(second_id, make_box_annotation()),
        make_task(training_id, make_box_annotation(x=5, day=2)),
    )
    resubmitted_version = import_and_get_version(make_task(first_id, make_box_annotation(day=2)))
    corrected_version = import_and_get_version(make_task(first_id, make_box_annotation(x=5, day=3)))
    assert initial_version == extended_version == resubmitted_version == "v1"
    assert corrected_version == "v2"
