"""Rounds with real proposals, after a class is added or the imagery changes."""

import logging
import shutil

import numpy as np
import pytest
from PIL import Image

from alround.executor.local_executor import LocalExecutor
from alround.geometry.boxes import clip_boxes, compute_areas
from alround.workflows.export.datasets import collect_labels
from alround.workflows.status import load_project_status
from scripts.demo import DEMO, load_crown_boxes
from testkit.factories import make_coco
from testkit.models import LIGHT
from tests.support.rounds import get_image_xyxy, to_coco, to_xywh
from tests.support.workspace import Workspace

SOURCE_SCENE = "OSBS_029.tif"
CHIP_WINDOWS = {
    "january/a.png": (0, 0, 200, 200),
    "january/b.png": (200, 0, 400, 200),
    "february/a.png": (0, 200, 200, 400),
    "february/c.png": (200, 200, 400, 400),
}
TILING = {"tileSize": 200, "overlap": 0}
JANUARY, FEBRUARY = {"uri": "january", **TILING}, {"uri": "february", **TILING}
SPEC_FIELDS = {
    "archive": JANUARY,
    "classes": ["tree"],
    "holdout": {"share": 0},
    "prelabels": {"confidence": 0.2},
    **LIGHT,
}
TWO_CLASSES = ["tree", "pond"]
POND_XYWH = [150, 150, 30, 30]


def get_tree_boxes(path):
    window = CHIP_WINDOWS[path]
    xyxy = clip_boxes(load_crown_boxes(SOURCE_SCENE), window) - window[:2] * 2
    return to_xywh(xyxy[compute_areas(xyxy) > 50])


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """Round one has trained on january/a.png, and assigned january/b.png."""
    workspace = Workspace(tmp_path_factory.mktemp("ledger"), LocalExecutor(), SPEC_FIELDS)
    scene = Image.open(DEMO / "imagery" / SOURCE_SCENE).convert("RGB")
    for path, window in CHIP_WINDOWS.items():
        (workspace.directory / path).parent.mkdir(exist_ok=True)
        scene.crop(window).save(workspace.directory / path)
    workspace.write_json("trees.json", make_coco({"a.png": get_tree_boxes("january/a.png")}))
    workspace.run_round("one", 1, labels=[{"uri": "trees.json"}])
    return workspace.directory


def copy_workspace(source_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("copy")
    shutil.copytree(source_directory, directory, dirs_exist_ok=True)
    return Workspace(directory, LocalExecutor(), SPEC_FIELDS)


@pytest.fixture(scope="module")
def february(trained_directory, tmp_path_factory):
    """Round two has selected from a new prefix, which reuses the name a.png."""
    workspace = copy_workspace(trained_directory, tmp_path_factory)
    workspace.run_round("two", 1, archive=FEBRUARY, labels=[{"uri": "trees.json"}])
    return workspace


def read_manifest(workspace, name):
    return workspace.make_context(name).project.read_manifest(name)


def test_round_on_new_imagery_trains_on_the_earlier_labels(february):
    first, second = read_manifest(february, "one"), read_manifest(february, "two")
    assert second.counts["trained_on"] == 1
    assert not any("trained none" in note for note in second.notes)
    assert second.detector.folds_ap50 == first.detector.folds_ap50


def test_round_on_new_imagery_publishes_classified_prelabels(february):
    coco = february.read_round_file("two", "coco.json")
    assert coco["categories"] == [{"id": 1, "name": "tree"}]
    assert coco["annotations"]


def test_image_that_reuses_a_labelled_name_stays_in_the_pool(february):
    assert read_manifest(february, "two").counts["pool"] == 2


def test_reused_name_is_reported_before_precompute(february, tmp_path_factory, caplog):
    workspace = copy_workspace(february.directory, tmp_path_factory)
    with caplog.at_level(logging.INFO, "alround"):
        workspace.run_round("three", 1, archive=FEBRUARY)
    first_stage_messages = "\n".join(caplog.messages).partition("precompute:")[0]
    assert "different images" in first_stage_messages


def test_round_reuses_the_detector_when_labelled_tiles_are_gone(
    trained_directory, tmp_path_factory
):
    workspace = copy_workspace(trained_directory, tmp_path_factory)
    shutil.rmtree(workspace.project / "cache")
    original_scene = trained_directory / "january/a.png"
    hidden_scene = original_scene.rename(original_scene.with_suffix(".hidden"))
    try:
        manifest = workspace.run_round("two", 1, archive=FEBRUARY | {"uri": "february/c.png"})
    finally:
        hidden_scene.rename(original_scene)
    assert manifest.detector.file == read_manifest(workspace, "one").detector.file
    assert any("trained none" in note for note in manifest.notes)


@pytest.fixture(scope="module")
def relabelling(trained_directory, tmp_path_factory):
    """Round two has added a class, and assigned a.png again for it."""
    workspace = copy_workspace(trained_directory, tmp_path_factory)
    workspace.run_round("two", 0, classes=TWO_CLASSES, relabel={"unsearched": 5})
    return workspace


def return_relabelled_tile(workspace, tmp_path_factory, new_boxes):
    """Return round three, whose source has round two's pre-labels and `new_boxes`."""
    workspace = copy_workspace(workspace.directory, tmp_path_factory)
    (tile_id,) = workspace.read_picked_ids("two")
    xyxy = get_image_xyxy(workspace.read_round_file("two", "coco.json"), f"{tile_id}.png")
    export = make_coco({f"{tile_id}.png": [*to_xywh(xyxy), *new_boxes]}, TWO_CLASSES)
    workspace.write_json("relabelled.json", export)
    # The original labels are listed last, and still must not take precedence.
    sources = [{"uri": "relabelled.json"}, {"uri": "trees.json"}]
    return workspace.make_context("three", 0, classes=TWO_CLASSES, labels=sources)


def test_relabel_assigns_the_unsearched_tile(relabelling):
    rows = relabelling.read_round_file("two", "selection.parquet")
    assert [(row["scene"], row["role"]) for row in rows] == [("a.png", "relabel")]


def test_relabel_publishes_the_labels_as_prelabels(relabelling):
    coco = relabelling.read_round_file("two", "coco.json")
    boxes = [annotation["bbox"] for annotation in coco["annotations"]]
    assert np.array(boxes) == pytest.approx(np.array(get_tree_boxes("january/a.png")))


def test_pending_relabel_is_not_assigned_twice(relabelling, tmp_path_factory):
    workspace = copy_workspace(relabelling.directory, tmp_path_factory)
    fields = {"classes": TWO_CLASSES, "relabel": {"unsearched": 5}}
    assert workspace.run_round("three", 0, **fields).tiles_relabel == 0


def test_unedited_relabel_stays_pending(relabelling, tmp_path_factory):
    context = return_relabelled_tile(relabelling, tmp_path_factory, [])
    assert load_project_status(context).relabels_pending == 1


def test_edited_relabel_replaces_the_labels_for_every_class(relabelling, tmp_path_factory):
    context = return_relabelled_tile(relabelling, tmp_path_factory, [(*POND_XYWH, 2)])
    coco = to_coco(collect_labels(context))
    (image,) = coco["images"]
    assert "not_exhaustive_category_ids" not in image
    assert [box["bbox"] for box in coco["annotations"]][-1] == POND_XYWH
    assert len(coco["annotations"]) == len(get_tree_boxes("january/a.png")) + 1
