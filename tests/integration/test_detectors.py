"""The contract of every detector type, and the behaviour specific to each."""

from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

from alround.core.manifest import Manifest
from alround.core.resources import Capacity
from alround.evaluation.average_precision import compute_ap50
from alround.geometry.boxes import compute_iou
from scripts.demo import load_crown_boxes
from testkit.exports import collect_detections, collect_proposals
from testkit.factories import make_boxes
from testkit.models import save_rt_detr_config
from tests.support.rounds import get_image_xyxy, read_picked_ids, to_coco, to_xywh
from tests.support.workspace import LABELS, Workspace

SCENES = "OSBS_029.tif", "SOAP_061.png"
PREDICTION_FILE = "predictions.json"
PREDICTION_DETECTOR = {"type": "predictions", "uri": PREDICTION_FILE}
# On the archive. inference/test_fine_tuning.py tests the accuracy of a fine-tuned detector.
MIN_AP50 = {"probe": 30, "predictions": 95}


def build_predictions():
    """Return the COCO results of a detector that finds every tree, one pixel to the right."""
    return [
        {"image_id": scene, "category_id": 1, "bbox": [left + 1, *rest], "score": 0.6}
        for scene in SCENES
        for left, *rest in to_xywh(load_crown_boxes(scene))
    ]


def prepare_detector(workspace, detector_name):
    """Write the detector's input files, and return spec.detector."""
    if detector_name == "predictions":
        workspace.write_json(PREDICTION_FILE, build_predictions())
        return PREDICTION_DETECTOR
    if detector_name == "rt-detr":
        return save_rt_detr_config(workspace.directory / "config") | {"size": 160, "epochs": 1}
    return {}


def load_weights(workspace, detector_record):
    return load_file(workspace.project / "detectors" / detector_record.file)


class DetectorRound(NamedTuple):
    detector_name: str
    workspace: Workspace
    manifest: Manifest
    exported_images: list


@pytest.fixture(scope="module", params=["probe", "predictions", "rt-detr"])
def detector_round(request, create_workspace):
    workspace = create_workspace()
    workspace.label_round("one")
    fields = {
        "labels": LABELS,
        "detector": prepare_detector(workspace, request.param),
        "prelabels": {"confidence": 0.01},
    }
    manifest = workspace.run_round("two", **fields)
    # The export must need only the stored detector.
    (workspace.directory / PREDICTION_FILE).unlink(missing_ok=True)
    dataset = collect_detections(workspace.make_context("two", **fields))
    return DetectorRound(request.param, workspace, manifest, dataset.images)


def test_detector_selects_half_the_batch(detector_round):
    assert detector_round.manifest.reasons == {"fdsu-ocds": 2, "coverage": 2}


def test_detector_reuses_the_cached_proposals(detector_round):
    assert detector_round.manifest.tiles_computed == 0


def test_detector_is_stored_with_a_format_version(detector_round):
    weights = load_weights(detector_round.workspace, detector_round.manifest.detector)
    assert "format_version" in weights


def test_detector_prelabels_have_the_project_class(detector_round):
    annotations = detector_round.workspace.read_round_file("two", "coco.json")["annotations"]
    assert {annotation["category_id"] for annotation in annotations} == {1}


def test_exported_scores_are_probabilities_in_descending_order(detector_round):
    for image in detector_round.exported_images:
        assert (np.diff(image.boxes.scores) <= 0).all()
        assert 0 <= image.boxes.scores.min() <= image.boxes.scores.max() <= 1


def test_exported_boxes_are_within_their_scene(detector_round):
    for image in detector_round.exported_images:
        assert 0 <= image.boxes.xyxy.min() < image.boxes.xyxy.max() <= 400


def test_exported_detections_reach_the_minimum_ap50(detector_round):
    samples = [
        (make_boxes(load_crown_boxes(image.file_name)), np.zeros((0, 4)), image.boxes)
        for image in detector_round.exported_images
    ]
    assert compute_ap50(samples) >= MIN_AP50.get(detector_round.detector_name, 0)


class ResumedTraining(NamedTuple):
    workspace: Workspace
    settings: dict  # spec.detector
    manifest: Manifest
    step_counts: list[int]  # as reported after the interruption


@pytest.fixture(scope="module")
def resumed_training(create_workspace, executor):
    """Round two fine-tunes on two workers, is interrupted after three steps, and runs again."""
    workspace = create_workspace()
    workspace.label_round("one")
    settings = save_rt_detr_config(workspace.directory / "config") | {"size": 96, "epochs": 4}
    train = executor.train
    step_counts = []

    def train_with_interruption(task, max_worker_count, report_steps, validate_gpu):
        def record_steps(step_count):
            step_counts.append(step_count)
            report_steps(step_count)
            if step_counts == [1] * 3:
                raise KeyboardInterrupt

        train(task, max_worker_count, record_steps, validate_gpu)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(executor, "_planned_capacity", Capacity(2, 1, gpus_per_actor=0))
        monkeypatch.setattr(executor, "train", train_with_interruption)
        with pytest.raises(KeyboardInterrupt):
            workspace.run_round("two", 3, labels=LABELS, detector=settings)
        manifest = workspace.run_round("two", 3, labels=LABELS, detector=settings)
    return ResumedTraining(workspace, settings, manifest, step_counts[3:])


@pytest.fixture(scope="module")
def continued_manifest(resumed_training):
    """Of the next round, whose learning rate is too small to change a weight."""
    workspace = resumed_training.workspace
    workspace.label_round("two")
    settings = resumed_training.settings | {"epochs": 1, "learningRate": 1e-9}
    return workspace.run_round("three", 0, labels=LABELS, detector=settings, selection={"seed": 1})


@pytest.mark.slow
def test_interrupted_training_resumes_from_its_checkpoint(resumed_training):
    assert resumed_training.step_counts[0] >= 2
    assert sum(resumed_training.step_counts) == 8


@pytest.mark.slow
def test_finished_training_deletes_its_checkpoint(resumed_training):
    assert not list(resumed_training.workspace.project.glob("cache/training/*"))


@pytest.mark.slow
def test_training_starts_from_the_previous_detector(resumed_training, continued_manifest):
    previous_weights = load_weights(resumed_training.workspace, resumed_training.manifest.detector)
    weights = load_weights(resumed_training.workspace, continued_manifest.detector)
    name = "model.enc_score_head.weight"
    assert weights[name] == pytest.approx(previous_weights[name], abs=1e-6)


@pytest.mark.slow
def test_validation_ap50_requires_a_previous_detector(resumed_training, continued_manifest):
    assert resumed_training.manifest.detector.folds_ap50 is None
    assert continued_manifest.detector.folds_ap50 is not None


BOX_PROMPT_FIELDS = {
    "project": "prompted",
    "detector": PREDICTION_DETECTOR,
    "saSource": {"proposer": {"type": "boxes", "uri": PREDICTION_FILE}},
    "embedding": {"onDemand": True},
    "selection": {"strata": [], "expansion": 1},
    "holdout": {"share": 0},
}


class PromptedRound(NamedTuple):
    workspace: Workspace
    manifest: Manifest
    cached_tile_counts: list[int]  # of each directory in cache/tiles
    proposals: dict  # COCO


@pytest.fixture(scope="module")
def prompted_round(create_workspace):
    """A new project, in which a file of predictions prompts SAM2."""
    workspace = create_workspace()
    workspace.write_json(PREDICTION_FILE, build_predictions())
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("alround.selection.strategies.SAMPLED_TILES", 1)
        monkeypatch.setattr("alround.selection.greedi.MIN_WINNERS", 1)
        manifest = workspace.run_round("one", 2, **BOX_PROMPT_FIELDS)
    directories = workspace.directory.glob("prompted/cache/tiles/*")
    tile_counts = [
        sum(pq.read_metadata(path).num_rows for path in directory.glob("*.parquet"))
        for directory in directories
    ]
    proposals = collect_proposals(workspace.make_context("one", 2, **BOX_PROMPT_FIELDS))
    return PromptedRound(workspace, manifest, tile_counts, to_coco(proposals))


def test_on_demand_embedding_is_computed_only_for_candidates(prompted_round):
    embedded_count, proposed_count = sorted(prompted_round.cached_tile_counts)
    selected_ids = read_picked_ids(prompted_round.workspace.directory / "prompted", "one")
    assert prompted_round.manifest.tiles_computed == proposed_count == 18
    assert len(selected_ids) <= embedded_count < proposed_count


def test_box_prompts_give_proposals_that_match_the_boxes(prompted_round):
    proposal_xyxy = get_image_xyxy(prompted_round.proposals, SCENES[0])
    best_ious = compute_iou(load_crown_boxes(SCENES[0]), proposal_xyxy).max(axis=1)
    assert (best_ious > 0.5).mean() > 0.9


def test_removed_box_prompt_recomputes_only_its_tiles(prompted_round):
    workspace = prompted_round.workspace
    workspace.write_json(PREDICTION_FILE, build_predictions()[1:])
    assert 0 < workspace.run_round("two", 0, **BOX_PROMPT_FIELDS).tiles_computed <= 4
