"""Box prompts, on the real weights."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from alround.geometry.boxes import compute_iou
from alround.inference.config import FILLED_BOXES, PrompterConfig
from alround.inference.loading import load_model
from alround.inference.proposer import Proposer
from alround.inference.revisions import ModelRef, resolve_hub_revision
from scripts.demo import load_crown_boxes
from testkit.inference import (
    CPU,
    STATIC_PARAMETERS,
    assert_same_result,
    propose,
    propose_one,
    run_box_prompter,
)
from testkit.models import DETR, get_default_config, load_forest_image

IMAGE = load_forest_image(200, 160)

TREE_XYXY = load_crown_boxes("OSBS_029.tif")
TREE_XYXY = TREE_XYXY[(TREE_XYXY[:, 2] <= 160) & (TREE_XYXY[:, 3] <= 200)]


def build_proposer(**changes):
    return Proposer(replace(get_default_config(), **changes), CPU)


def test_batched_box_prompts_give_unbatched_results():
    proposer = build_proposer(prompter=PrompterConfig("boxes"))
    scored_boxes = np.column_stack([TREE_XYXY, np.linspace(0.5, 1, len(TREE_XYXY))])
    images = [IMAGE, load_forest_image(180, 150), load_forest_image(170, 140)]
    boxes = [
        scored_boxes,
        np.array([[5, 5, 140, 150, 0.9], [20, 30, 40, 50, 0.8]]),
        np.zeros((0, 5)),
    ]
    expected = propose(proposer, images[:2], boxes[:2])
    proposer.runner.parameters = replace(STATIC_PARAMETERS, pixel_count=4 * 512 * 512)
    *actual, (unprompted, _) = propose(proposer, images, boxes)
    for pair in zip(actual, expected, strict=True):
        assert_same_result(*pair)
    assert len(unprompted.xyxy) == 0


def test_each_box_prompt_gives_one_proposal_on_its_object():
    proposer = build_proposer(prompter=PrompterConfig("boxes"))
    proposals, masks = propose_one(
        proposer, IMAGE, np.column_stack([TREE_XYXY, np.ones(len(TREE_XYXY))])
    )
    assert len(proposals.xyxy) == len(masks.counts) == len(TREE_XYXY)
    assert compute_iou(TREE_XYXY, proposals.xyxy).max(axis=1).mean() > 0.75
    assert propose_one(proposer, IMAGE, np.zeros((0, 5)))[0].embeddings.shape == (0, 384)


def test_upn_is_called_as_chatrex_defines_it(monkeypatch):
    class UPNWrapper:
        def __init__(self, ckpt):
            assert ckpt == "/upn.pth"

        def inference(self, images, prompt_type):
            assert (images[0].size, prompt_type) == ((160, 200), "coarse_grained_prompt")
            boxes, scores = np.zeros((1, 900, 4)), torch.zeros(1, 900, 1)
            boxes[0, -len(TREE_XYXY) :], scores[0, -len(TREE_XYXY) :] = TREE_XYXY, 0.9
            return {"original_xyxy_boxes": boxes, "scores": scores}

    upn = PrompterConfig("upn", ModelRef("/upn.pth", ""), "coarse")
    monkeypatch.setitem(sys.modules, "chatrex.upn", SimpleNamespace(UPNWrapper=UPNWrapper))
    proposals, _ = propose_one(build_proposer(prompter=upn, keep=len(TREE_XYXY)), IMAGE)
    assert compute_iou(TREE_XYXY, proposals.xyxy).max(axis=1).mean() > 0.75


@torch.inference_mode()
def test_detector_prompts_match_transformers_boxes():
    model = ModelRef(DETR, resolve_hub_revision(DETR, "", "detr"))
    proposals = run_box_prompter(model, [IMAGE.rgb[:30], IMAGE.rgb[:60]])[1]
    processor = transformers.AutoImageProcessor.from_pretrained(DETR)
    output = load_model(transformers.AutoModelForObjectDetection, model)(
        **processor(IMAGE.rgb[:60], return_tensors="pt")
    )
    (expected,) = processor.post_process_object_detection(output, 0, [(60, 160)])
    assert proposals == pytest.approx(
        np.column_stack([expected["boxes"], expected["scores"]]), abs=0.01
    )


def test_filled_boxes_give_one_proposal_with_each_box():
    proposer = build_proposer(prompter=PrompterConfig(FILLED_BOXES))
    xyxy = np.array([[30, 41, 75, 66], [0, 0, 160, 200], [100, 180, 160, 200], [90, 20, 92, 22]])
    proposals, _ = propose_one(proposer, IMAGE, np.column_stack([xyxy, np.ones(len(xyxy))]))
    ious = compute_iou(xyxy, proposals.xyxy)
    assert sorted(ious.argmax(axis=1)) == [0, 1, 2, 3]
    assert ious.max(axis=1)[:3].min() > 0.9
    assert np.linalg.norm(proposals.embeddings, axis=1)[ious.argmax(axis=1)[[0, 2, 3]]].all()
