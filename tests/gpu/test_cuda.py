"""CUDA against the CPU in float32.

These use seeded weights and generated tiles, so they need no download, GDAL or Ray.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from alround.arrays import normalise_l2
from alround.geometry.boxes import compute_iou
from alround.inference.config import PrompterConfig
from alround.inference.detection_model import DetectionModel, convert_to_boxes
from alround.inference.embedder import Embedder
from alround.inference.fine_tuning import run_step
from alround.inference.hardware import Hardware, compute_gpu_parameters
from alround.inference.proposer import Proposer
from testkit.inference import CPU, assert_same_result, build_requests, propose
from testkit.seeded import generate_tile, save_seeded_models

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")]

CUDA = Hardware(torch.device("cuda"), torch.float32)
IMAGES = [generate_tile(*shape, seed) for seed, shape in enumerate([(200, 250), (240, 170)])]
T4_MEMORY_BYTES = 15_360 << 20


@pytest.fixture(autouse=True)
def disable_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return save_seeded_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def cpu_results(config):
    return propose(Proposer(config, CPU), IMAGES)


def test_float32_proposals_match_cpu(config, cpu_results):
    for pair in zip(propose(Proposer(config, CUDA), IMAGES), cpu_results, strict=True):
        assert_same_result(*pair)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_proposals_are_close_to_cpu(config, cpu_results, dtype):
    results = propose(Proposer(config, CUDA._replace(dtype=dtype)), IMAGES)
    for (actual, _), (expected, _) in zip(results, cpu_results, strict=True):
        assert normalise_l2(actual.tile_embedding) @ normalise_l2(expected.tile_embedding) > 0.999
        assert np.median(compute_iou(expected.xyxy, actual.xyxy).max(axis=1)) > 0.8


def test_box_prompts_match_cpu(config):
    config = replace(config, prompter=PrompterConfig("boxes"))
    boxes = [
        np.array([[x, 20, x + 30, 60, 0.9] for x in range(0, 140, 10)] + [[9, 9, 160, 190, 1]])
    ]
    results = [propose(Proposer(config, hardware), IMAGES, boxes * 2) for hardware in (CUDA, CPU)]
    for pair in zip(*results, strict=True):
        assert_same_result(*pair)


def test_on_demand_embeddings_match_cpu(config):
    cell_counts = [np.random.default_rng(0).integers(17, size=(5, 24, 32), dtype=np.uint8)]
    requests = build_requests(IMAGES[:1], cell_counts)
    (actual,), (expected,) = (
        Embedder(config.embedding, hardware).run(requests) for hardware in (CUDA, CPU)
    )
    for pair in zip(actual.arrays, expected.arrays, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-3)


def test_forward_pass_never_waits_for_device(config):
    proposer = Proposer(config, CUDA._replace(dtype=torch.float16))
    propose(proposer, IMAGES)
    tiles = [proposer.runner.stage_tile(request) for request in build_requests(IMAGES)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.inference_mode():
            outputs = proposer.forward(proposer.runner.upload(tiles, proposer.runner.parameters))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert outputs.counts.all()


def test_t4_batch_fits_half_its_memory(config):
    """The other half is for a CUDA graph's own pool."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    parameters = compute_gpu_parameters(T4_MEMORY_BYTES)
    proposer = Proposer(config, CUDA._replace(dtype=torch.float16), parameters)
    propose(proposer, [generate_tile(1024, 1024)] * 8)
    assert proposer.runner.parameters == parameters
    assert torch.cuda.max_memory_reserved() < T4_MEMORY_BYTES / 2


def test_compiled_graph_matches_cpu(config, monkeypatch):
    monkeypatch.setenv("ALROUND_COMPILE", "always")
    config = replace(config, grids=config.grids[:1], embedding=None)  # which compiles sooner
    proposer = Proposer(config, CUDA)
    propose(proposer, IMAGES)
    assert proposer.compiled_forward.failure is None
    assert proposer.compiled_forward.compiled_shapes == [(512, 512)]
    expected = propose(Proposer(config, CPU), IMAGES[::-1])
    for pair in zip(propose(proposer, IMAGES[::-1]), expected, strict=True):
        assert_same_result(*pair)


def build_detector(device):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[16, 32], depths=[1, 1], out_indices=[2]
    )
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=64,
        encoder_layers=1,
        decoder_layers=1,
        num_queries=10,
        num_labels=2,
        dropout=0.0,
    )
    model = transformers.DetrForObjectDetection(config)
    return DetectionModel(model, device, 128, [[0.5] * 3, [0.25] * 3])


def test_detections_match_cpu():
    actual, expected = (
        [
            boxes
            for output in build_detector(hardware.device).run(build_requests(IMAGES))
            for boxes in convert_to_boxes(output)
        ]
        for hardware in (CUDA, CPU)
    )
    for actual_boxes, expected_boxes in zip(actual, expected, strict=True):
        assert actual_boxes.scores[0] == pytest.approx(expected_boxes.scores[0], abs=0.01)
        assert compute_iou(expected_boxes.xyxy[:1], actual_boxes.xyxy).max() > 0.95


def run_training_step(device):
    """Return the loss, and the gradient as one vector."""
    model = build_detector(device).model.train()
    pixels = torch.randn(2, 3, 128, 128).to(device)
    labels = {"class_labels": torch.tensor([1]), "boxes": torch.tensor([[0.3, 0.4, 0.2, 0.1]])}
    labels = {name: value.to(device) for name, value in labels.items()}
    loss = run_step(model, torch.optim.AdamW(model.parameters()), pixels, [labels] * 2)
    gradients = [weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]
    return loss.item(), torch.cat(gradients).cpu().numpy()


@pytest.mark.parametrize(("has_bfloat16", "tolerance"), [(False, 1e-3), (True, 0.1)])
def test_fine_tuning_step_matches_cpu(monkeypatch, has_bfloat16, tolerance):
    if has_bfloat16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("no bfloat16")
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bfloat16)
    loss, gradient = run_training_step(CUDA.device)
    expected_loss, expected_gradient = run_training_step(CPU.device)
    assert loss == pytest.approx(expected_loss, rel=tolerance)
    assert normalise_l2(gradient) @ normalise_l2(expected_gradient) > 1 - tolerance
