"""Rounds that import labels, on the first round's cache."""

import re
from subprocess import CompletedProcess
from typing import NamedTuple

import numpy as np
import pytest

from alround.core.manifest import Manifest
from alround.errors import InputError
from alround.geometry.boxes import compute_iou
from alround.workflows.export import datasets
from scripts.demo import build_label_studio_export, load_crown_boxes
from testkit.command import run_alround
from testkit.exports import collect_detections, collect_proposals
from testkit.factories import make_coco
from tests.support.rounds import get_image_xyxy, read_picked_ids, to_coco, to_xywh
from tests.support.workspace import LABELS, STAGES, Workspace


class PublishedRound(NamedTuple):
    workspace: Workspace
    manifest: Manifest
    result: CompletedProcess | None = None  # if the command ran it


@pytest.fixture(scope="module")
def second_round(create_workspace):
    """Run by the command, with labels on all of the first batch."""
    workspace = create_workspace()
    workspace.label_round("one")
    result = run_alround("run", workspace.write_spec_file("two", labels=LABELS, after="one"))
    manifest = Manifest.model_validate(workspace.read_round_file("two", "manifest.json"))
    return PublishedRound(workspace, manifest, result)


def test_stderr_has_one_finished_line_per_stage(second_round):
    stderr = second_round.result.stderr
    assert second_round.manifest.detector
    assert re.findall(r"^\S+ (.*): finished in ", stderr, re.MULTILINE) == STAGES, stderr
    assert stderr.count("finished") == len(STAGES)


def test_stderr_has_no_to_do_line(second_round):
    assert "to do" not in second_round.result.stderr


def test_second_round_computes_no_tile(second_round):
    assert second_round.manifest.tiles_computed == 0
    assert second_round.manifest.tiles_cached == 18


def test_second_round_selects_half_its_batch_by_uncertainty(second_round):
    assert second_round.manifest.reasons == {"fdsu-ocds": 2, "coverage": 2}


def test_second_round_repeats_no_tile(second_round):
    workspace = second_round.workspace
    assert not workspace.read_picked_ids("one") & workspace.read_picked_ids("two")


def test_second_round_prelabels_have_the_project_class(second_round):
    prelabels = second_round.workspace.read_round_file("two", "coco.json")
    assert prelabels["categories"] == [{"id": 1, "name": "tree"}]


def test_second_round_prelabels_match_the_ground_truth(second_round):
    workspace = second_round.workspace
    prelabels = workspace.read_round_file("two", "coco.json")
    truth = build_label_studio_export(workspace.read_round_file("two", "selection.parquet"))
    best_ious = []
    for image in truth["images"]:
        name = image["file_name"]
        ious = compute_iou(get_image_xyxy(prelabels, name), get_image_xyxy(truth, name))
        best_ious.extend(ious.max(axis=1))
    assert len(best_ious) >= 8
    assert (np.array(best_ious) >= 0.5).mean() >= 0.5


def test_top_exported_detections_match_the_ground_truth(second_round):
    context = second_round.workspace.make_context("two", labels=LABELS, after="one")
    detections = to_coco(collect_detections(context))
    top_xyxy = get_image_xyxy(detections, "OSBS_029.tif")[:30]
    best_ious = compute_iou(top_xyxy, load_crown_boxes("OSBS_029.tif")).max(axis=1)
    assert (best_ious >= 0.5).mean() >= 0.6


def compute_switched_fraction(workspace):
    """Return the fraction of round two's pre-labels whose box is that of a SAM2 proposal."""
    proposals = to_coco(collect_proposals(workspace.make_context("two")))
    prelabels = workspace.read_round_file("two", "coco.json")
    switched_masks = []
    for row in workspace.read_round_file("two", "selection.parquet"):
        offset = [row["col_off"], row["row_off"]] * 2
        scene_xyxy = get_image_xyxy(prelabels, f"{row['tile_id']}.png") + offset
        ious = compute_iou(scene_xyxy, get_image_xyxy(proposals, row["scene"]))
        switched_masks.append(ious.max(axis=1) > 0.998)
    return np.concatenate(switched_masks).mean()


def test_dsbs_switches_boxes_when_always_enabled(workspace):
    workspace.label_round("one")
    manifest = workspace.run_round("two", labels=LABELS, prelabels={"switchBoxes": "always"})
    assert manifest.switched == ["tree"]
    assert compute_switched_fraction(workspace) > 0.4


@pytest.mark.parametrize(
    "prelabels",
    [{"switchBoxes": "never"}, {"switchBoxes": "always", "switchRounds": 1}],
    ids=["disabled", "expired"],
)
def test_dsbs_switches_no_box_outside_its_schedule(workspace, prelabels):
    workspace.label_round("one")
    assert workspace.run_round("two", labels=LABELS, prelabels=prelabels).switched == []
    assert compute_switched_fraction(workspace) == 0


@pytest.fixture(scope="module")
def labelled_scene_round(create_workspace):
    """Run with labels on the whole of OSBS_029.tif."""
    workspace = create_workspace()
    labels = make_coco({"OSBS_029.tif": to_xywh(load_crown_boxes("OSBS_029.tif"))})
    workspace.write_json("labels/scene.json", labels)
    return PublishedRound(workspace, workspace.run_round("two", 2, labels=LABELS))


def test_labelled_scene_trains_the_detector_on_all_its_tiles(labelled_scene_round):
    assert labelled_scene_round.manifest.counts["trained_on"] == 9


def test_labelled_scene_is_excluded_from_the_pool(labelled_scene_round):
    rows = labelled_scene_round.workspace.read_round_file("two", "selection.parquet")
    assert {row["scene"] for row in rows} == {"SOAP_061.png"}


def test_labelled_scene_is_exported_unchanged(labelled_scene_round):
    context = labelled_scene_round.workspace.make_context("three")
    exported = to_coco(datasets.collect_labels(context))
    assert [image["file_name"] for image in exported["images"]] == ["OSBS_029.tif"]
    expected = load_crown_boxes("OSBS_029.tif")
    assert np.array_equal(get_image_xyxy(exported, "OSBS_029.tif"), expected)


def test_labels_of_overlapping_tiles_are_exported_once_each(workspace):
    workspace.run_round("two", 12)
    for name in "one", "two":
        workspace.label_round(name)
    exported = to_coco(datasets.collect_labels(workspace.make_context("three", labels=LABELS)))
    for scene in "OSBS_029.tif", "SOAP_061.png":
        expected = sorted(load_crown_boxes(scene).tolist())
        assert sorted(get_image_xyxy(exported, scene).tolist()) == expected


def read_review_rows(workspace):
    rows = workspace.read_round_file("two", "selection.parquet")
    return [row for row in rows if row["role"] == "review"]


@pytest.fixture(scope="module")
def review_round(create_workspace):
    workspace = create_workspace()
    workspace.label_round("one")
    manifest = workspace.run_round("two", 1, labels=LABELS, review={"share": 0.3})
    return PublishedRound(workspace, manifest)


@pytest.fixture(scope="module")
def reviewed_manifest(review_round):
    """Of the round after a second opinion that has half of the first one's boxes."""
    workspace = review_round.workspace
    second_opinion = build_label_studio_export(read_review_rows(workspace))
    second_opinion["annotations"] = second_opinion["annotations"][::2]
    workspace.write_json("labels/review.json", second_opinion)
    return workspace.run_round("three", 0, labels=LABELS, review={"share": 0.3})


def test_review_assigns_its_share_of_the_labelled_tiles_once(review_round, reviewed_manifest):
    assert review_round.manifest.tiles_review == 2
    assert reviewed_manifest.tiles_review == 0


def test_review_tiles_have_new_ids(review_round):
    review_ids = {row["tile_id"] for row in read_review_rows(review_round.workspace)}
    assert not review_ids & review_round.workspace.read_picked_ids("one")


def test_second_opinion_is_compared_with_the_labels(reviewed_manifest):
    assert reviewed_manifest.agreement.tiles == 2
    assert reviewed_manifest.agreement.on_objects == pytest.approx(2 / 3, abs=0.06)


def test_second_opinion_does_not_change_the_detector(review_round, reviewed_manifest):
    assert reviewed_manifest.detector.file == review_round.manifest.detector.file


@pytest.fixture(scope="module")
def untrained_round(create_workspace):
    """Run with one tile labelled as empty, and no other label."""
    workspace = create_workspace()
    tile_id = read_picked_ids(workspace.project, "one")[0]
    workspace.write_json("labels/empty.json", make_coco({tile_id: []}))
    return PublishedRound(workspace, workspace.run_round("two", labels=LABELS))


def test_round_with_too_few_labels_selects_by_coverage_with_a_note(untrained_round):
    assert untrained_round.manifest.reasons == {"coverage": 4}
    assert untrained_round.manifest.notes[0].startswith("Too few labelled objects")


def test_tile_without_boxes_is_counted_as_confirmed_empty(untrained_round):
    assert untrained_round.manifest.counts["confirmed_empty"] == 1
    assert untrained_round.manifest.counts["pending"] == 5


def test_detection_export_rejects_a_round_without_a_detector(untrained_round):
    with pytest.raises(InputError, match="has no detector"):
        collect_detections(untrained_round.workspace.make_context("two", labels=LABELS))
