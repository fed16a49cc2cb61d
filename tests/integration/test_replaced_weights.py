"""A probe is valid only for the weights that it was trained on, even if their path is unchanged."""

import re

import pytest
import torch
import transformers
from PIL import Image

from alround import api
from alround.errors import InputError
from alround.executor.local_executor import LocalExecutor
from alround.geometry.boxes import clip_boxes, compute_areas
from scripts.demo import DEMO, load_crown_boxes
from testkit.exports import collect_detections
from testkit.factories import make_coco
from testkit.models import LIGHT
from tests.support.rounds import to_xywh
from tests.support.workspace import LABELS, Workspace

SOURCE_SCENE = "OSBS_029.tif"
# Each is one tile. Round one trains on the first, and assigns the others for training and holdout.
CHIP_WINDOWS = {
    "a.png": (0, 0, 200, 200),
    "b.png": (200, 0, 400, 200),
    "c.png": (0, 200, 200, 400),
}
SPEC_FIELDS = {
    "archive": {"uri": "archive", "tileSize": 200, "overlap": 0},
    "classes": ["tree"],
    "labels": LABELS,
    "holdout": {"share": 0.34},
    "saSource": LIGHT["saSource"],
    "embedding": {"model": "./dinov2", "size": 224},
}


def save_tiny_dinov2(directory, seed):
    torch.manual_seed(seed)
    config = transformers.Dinov2Config(hidden_size=32, num_attention_heads=2, num_hidden_layers=1)
    transformers.Dinov2Model(config).save_pretrained(directory)


def label_chip(workspace, name):
    window = CHIP_WINDOWS[name]
    xyxy = clip_boxes(load_crown_boxes(SOURCE_SCENE), window) - window[:2] * 2
    labels = make_coco({name: to_xywh(xyxy[compute_areas(xyxy) > 50])})
    workspace.write_json(f"labels/{name}.json", labels)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Rounds one to three use the original weights, which are then replaced."""
    workspace = Workspace(tmp_path_factory.mktemp("weights"), LocalExecutor(), SPEC_FIELDS)
    archive = workspace.directory / "archive"
    archive.mkdir()
    scene = Image.open(DEMO / "imagery" / SOURCE_SCENE).convert("RGB")
    for name, window in CHIP_WINDOWS.items():
        scene.crop(window).save(archive / name)

    save_tiny_dinov2(workspace.directory / "dinov2", seed=0)
    label_chip(workspace, "a.png")
    workspace.run_round("one", 1)
    label_chip(workspace, "b.png")
    label_chip(workspace, "c.png")
    workspace.run_round("two", 0)
    workspace.run_round("three", 0)
    save_tiny_dinov2(workspace.directory / "dinov2", seed=1)
    return workspace


@pytest.fixture(scope="module")
def replaced_manifest(workspace):
    """Of a round with the spec and labels of round three, and the new weights."""
    return workspace.run_round("four", 0)


def read_manifest(workspace, name):
    return workspace.make_context(name).project.read_manifest(name)


def list_history_rounds(manifest):
    return [round_name for round_name, _, _ in manifest.detector.holdout.history]


def test_reprocessing_reuses_the_probe_if_the_weights_are_unchanged(workspace):
    manifest = read_manifest(workspace, "three")
    assert manifest.detector == read_manifest(workspace, "two").detector
    assert "This round ran the detector of round 'two', and trained none." in manifest.notes


def test_reprocessing_trains_a_new_probe_if_the_weights_are_replaced(workspace, replaced_manifest):
    previous_manifest = read_manifest(workspace, "three")
    assert replaced_manifest.spec == previous_manifest.spec
    assert replaced_manifest.counts["trained_on"] == previous_manifest.counts["trained_on"]
    assert replaced_manifest.detector.file != previous_manifest.detector.file
    assert "trained none" not in str(replaced_manifest.notes)


def test_holdout_history_includes_a_probe_of_the_same_weights(workspace):
    assert list_history_rounds(read_manifest(workspace, "two")) == ["one", "two"]


def test_holdout_history_omits_a_probe_of_replaced_weights(replaced_manifest):
    assert list_history_rounds(replaced_manifest) == ["four"]


def test_detection_export_of_an_old_round_names_the_replaced_path(workspace):
    with pytest.raises(InputError, match=re.escape(str(workspace.directory / "dinov2"))):
        collect_detections(workspace.make_context("two", 0))


def test_api_tiles_of_an_old_round_names_the_replaced_path(workspace):
    with pytest.raises(InputError, match=re.escape(str(workspace.directory / "dinov2"))):
        api.tiles(workspace.write_spec_file("two", 0))
