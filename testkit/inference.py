"""Runs the proposer, and compares its results. This needs neither GDAL nor Ray."""

from types import SimpleNamespace

import numpy as np
import torch

from alround.core.proposals import Masks, Proposals
from alround.geometry.boxes import compute_iou
from alround.inference.batching import StagedTile, TileRequest
from alround.inference.config import PrompterConfig
from alround.inference.hardware import BatchParameters, Hardware
from alround.inference.prompters import load_prompter
from alround.inference.proposer import convert_to_columns
from alround.inference.sam2.decoder import locate_windows

CPU = Hardware(torch.device("cpu"), torch.float32)
# What a GPU uses, in batches small enough for a test on a CPU.
STATIC_PARAMETERS = BatchParameters(4 * 256 * 256, 16_384, static_shapes=True)


def build_requests(images, annotations=None):
    """Return a `TileRequest` for each image, keyed by its index."""
    pairs = zip(images, annotations or [None] * len(images), strict=True)
    return [TileRequest(str(index), *pair) for index, pair in enumerate(pairs)]


def propose(proposer, images, boxes=None):
    """Return each image's `(Proposals, Masks)`, in input order."""
    results = {}
    for output in proposer.run(build_requests(images, boxes)):
        results.update(zip(output.keys, split_columns(convert_to_columns(output)), strict=True))
    return [results[str(index)] for index in range(len(images))]


def propose_one(proposer, image, boxes=None):
    """Return one image's `(Proposals, Masks)`."""
    return propose(proposer, [image], [boxes])[0]


def decode_prompts(network, features, prompts_px, window):
    """Return the decoder's output for prompts on the first tile of `features`."""
    tile_indices = torch.zeros(len(prompts_px), dtype=torch.long)
    windows = locate_windows(features, prompts_px, tile_indices, window)
    logits, predicted_iou = network.decoder.decode(features, prompts_px, windows)
    return SimpleNamespace(logits=logits, predicted_iou=predicted_iou, origin_xy=windows.origins_xy)


def split_columns(columns):
    """Yield each tile's `(Proposals, Masks)` from `ProposalColumns`."""
    codes = np.split(columns.mask_codes, np.cumsum(columns.mask_code_lengths))
    for index, end in enumerate(np.cumsum(columns.counts)):
        rows = slice(end - columns.counts[index], end)
        yield (
            Proposals(
                columns.xyxy[rows],
                columns.scores[rows],
                columns.weights[rows],
                columns.embeddings[rows],
                columns.tile_embeddings[index],
                columns.traits[rows],
            ),
            Masks(*columns.mask_shapes[index].tolist(), [code.tobytes() for code in codes[rows]]),
        )


def assert_same_result(actual, expected, tolerance=0.01):
    """Assert that 90% of the proposals match. Rounding may flip a mask cell or break a tie."""
    (actual, actual_masks), (expected, expected_masks) = actual, expected
    assert (actual_masks.rows, actual_masks.cols) == (expected_masks.rows, expected_masks.cols)
    assert np.allclose(actual.tile_embedding, expected.tile_embedding, atol=tolerance)
    assert abs(len(actual.xyxy) - len(expected.xyxy)) <= 0.1 * len(expected.xyxy)
    assert len(expected.xyxy) > 0
    matches = compute_iou(expected.xyxy, actual.xyxy).argmax(axis=1)
    is_equal = {
        name: np.isclose(getattr(actual, name)[matches], getattr(expected, name), atol=tolerance)
        for name in ("xyxy", "scores", "weights", "embeddings", "traits")
    }
    is_equal["masks"] = np.array(actual_masks.counts)[matches] == np.array(expected_masks.counts)
    fractions = {
        name: rows.reshape(len(matches), -1).all(1).mean() for name, rows in is_equal.items()
    }
    assert min(fractions.values()) >= 0.9, fractions


def run_box_prompter(model, rgb_images):
    """Return each image's (N, 5) xyxy and scores from a transformers prompter `model`."""
    tiles = [
        StagedTile("", torch.tensor(rgb.copy()).permute(2, 0, 1), (0, 0), None)
        for rgb in rgb_images
    ]
    return load_prompter(PrompterConfig("transformers", model), CPU.device)(tiles)
