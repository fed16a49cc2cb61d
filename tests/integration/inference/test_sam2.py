"""The windowed decoder against transformers and the `sam2` package, on the real weights."""

from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from alround.geometry.boxes import compute_paired_iou
from alround.inference.candidates import compute_mask_boxes
from alround.inference.loading import load_model
from alround.inference.proposer import Proposer
from alround.inference.revisions import ModelRef
from alround.inference.shapes import CELLS_PER_TOKEN
from alround_specs.models import SaSource
from scripts.demo import DEMO, load_crown_boxes
from testkit.fine_tuning import read_nwpu_labels
from testkit.inference import (
    CPU,
    decode_prompts,
)
from testkit.models import get_default_config, load_forest_image
from testkit.sam2_package import load_sam2_package_model


@pytest.fixture(scope="module")
def config():
    return get_default_config()


@pytest.fixture(scope="module")
def network(config):
    return Proposer(config, CPU).network


@pytest.fixture(scope="module")
def stock_model(config):
    return load_model(transformers.Sam2Model, config.sam)


@torch.inference_mode()
def decode_with_both_models(stock_model, network, path, xyxy, windows):
    """Return, for boxes and for their centres, stock SAM2's output and `network`'s by window."""
    processor = transformers.Sam2Processor.from_pretrained(SaSource().model)
    image = Image.open(path).convert("RGB")
    pixels = processor(image, return_tensors="pt").pixel_values
    embeddings = stock_model.get_image_embeddings(pixels)
    unnormalised = processor(image, do_normalize=False, do_rescale=False, return_tensors="pt")
    features = network.encoder.encode(
        unnormalised.pixel_values.float(), torch.tensor([[1024, 1024]]), is_padded=False
    )
    boxes = torch.tensor(xyxy * 1024 / (image.size * 2), dtype=torch.float32)
    points = (boxes[:, :2] + boxes[:, 2:]) / 2
    inputs = {"input_boxes": boxes[None], "input_points": points[None, :, None]}
    return {
        kind: (
            stock_model(image_embeddings=embeddings, **{kind: prompts}),
            {
                window: decode_prompts(network, features, prompts.view(len(xyxy), -1), window)
                for window in windows
            },
        )
        for kind, prompts in inputs.items()
    }


def test_full_window_matches_stock_sam2(stock_model, network):
    xyxy = np.vstack([load_crown_boxes("OSBS_029.tif")[:2], [0, 0, 9, 9], [390, 390, 400, 400]])
    results = decode_with_both_models(
        stock_model, network, DEMO / "imagery/OSBS_029.tif", xyxy, [64]
    )
    for expected, actual in results.values():
        torch.testing.assert_close(actual[64].logits, expected.pred_masks[0], atol=2e-3, rtol=1e-4)
        torch.testing.assert_close(
            actual[64].predicted_iou, expected.iou_scores[0], atol=1e-4, rtol=0
        )


@pytest.mark.slow
def test_small_windows_match_stock_sam2_boxes(stock_model, network, data):
    objects = {image.name: np.array(image.boxes) for image in read_nwpu_labels(data / "nwpu-vhr10")}
    overlaps = defaultdict(list)
    for name in sorted(objects)[::65]:
        xyxy = objects[name][:10]
        results = decode_with_both_models(
            stock_model, network, data / "nwpu-vhr10/images" / name, xyxy, [8, 16]
        )
        for (kind, (expected, actual)), window in product(results.items(), (8, 16)):
            best = np.arange(len(xyxy)), expected.iou_scores[0].numpy().argmax(1)
            corner = (actual[window].origin_xy * CELLS_PER_TOKEN).repeat(1, 2)
            expected_xyxy = (compute_mask_boxes(expected.pred_masks[0][best]) - corner).numpy()
            inside_mask = ((expected_xyxy > 0) & (expected_xyxy < window * CELLS_PER_TOKEN)).all(
                axis=1
            )
            ious = np.stack(
                [
                    compute_paired_iou(compute_mask_boxes(logits).numpy(), expected_xyxy)
                    for logits in actual[window].logits.unbind(1)
                ],
                1,
            )
            # A point's three masks can change order, and all three become candidates.
            matched_ious = ious[best] if kind == "input_boxes" else ious.max(axis=1)
            overlaps[kind, window].extend(matched_ious[inside_mask])
    assert min(map(len, overlaps.values())) >= 20
    means = {key: np.mean(values) for key, values in overlaps.items()}
    assert min(means["input_boxes", 8], means["input_boxes", 16], means["input_points", 16]) >= 0.93
    assert means["input_points", 8] >= 0.89


@torch.inference_mode()
def test_sam2_checkpoint_gives_same_masks_as_sam2_package(tmp_path, config):
    from sam2.sam2_image_predictor import SAM2ImagePredictor

    # A wrongly mapped name would give the package's model the wrong weights, and so other masks.
    package_model = load_sam2_package_model(load_model(transformers.Sam2Model, config.sam))
    torch.save({"model": package_model.state_dict()}, tmp_path / "tuned.pt")

    rgb = load_forest_image().rgb
    trees = load_crown_boxes("OSBS_029.tif")
    boxes = trees[(trees[:, 2] <= 160) & (trees[:, 3] <= 200)][:6].astype(np.float32)
    predictor = SAM2ImagePredictor(package_model)
    predictor.set_image(rgb)
    _, ious, logits = predictor.predict(box=boxes)
    checkpoint = ModelRef(str(tmp_path / "tuned.pt"), "")
    network = Proposer(replace(config, sam=checkpoint, embedding=None), CPU).network
    pixels = torch.from_numpy(rgb).permute(2, 0, 1)[None].float()
    pixels = torch.nn.functional.interpolate(pixels, (1024, 1024), mode="bilinear")
    features = network.encoder.encode(pixels, torch.tensor([[1024, 1024]]), is_padded=False)
    actual = decode_prompts(network, features, torch.from_numpy(boxes * 1024 / 400), 64)
    assert actual.logits.clamp(-32, 32).numpy() == pytest.approx(logits, abs=0.02)
    assert actual.predicted_iou.numpy() == pytest.approx(ious, abs=1e-3)
