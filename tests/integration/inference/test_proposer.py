"""The proposer, on the real SAM 2.1 and DINOv2 weights."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from pycocotools import mask as rle
from torchvision.ops import masks_to_boxes

from alround.arrays import normalise_l2
from alround.core.tile_image import TileImage
from alround.errors import AlroundError
from alround.filesystem.location import Location
from alround.geometry.boxes import compute_iou
from alround.inference import box_geometry
from alround.inference.hardware import (
    CPU_PARAMETERS,
)
from alround.inference.proposer import Proposer
from alround.store.index import find_shards
from alround.store.shards import decode_proposals, read_proposals
from scripts.demo import load_crown_boxes
from testkit.factories import store_proposals
from testkit.inference import (
    CPU,
    STATIC_PARAMETERS,
    assert_same_result,
    propose,
    propose_one,
)
from testkit.models import get_default_config, load_forest_image


@pytest.fixture(scope="module")
def config():
    return get_default_config()


@pytest.fixture(scope="module")
def proposer(config):
    return Proposer(config, CPU)


@pytest.fixture(scope="module")
def result(proposer):
    return propose_one(proposer, load_forest_image(cols=320))


def test_proposals_find_real_trees(result):
    proposals, _ = result
    trees = load_crown_boxes("OSBS_029.tif")
    assert (compute_iou(trees[trees[:, 2] <= 320], proposals.xyxy).max(axis=1) >= 0.5).mean() > 0.7


def test_proposals_are_the_top_300_by_descending_score(result):
    proposals, _ = result
    assert len(proposals.xyxy) == 300
    assert (np.diff(proposals.scores) <= 0).all()


def test_fragment_weights_are_between_0_and_1(result):
    proposals, _ = result
    assert ((proposals.weights >= 0) & (proposals.weights <= 1)).all()


def decode_masks(masks):
    """Return (rows, cols, N) zeros and ones."""
    return rle.decode([{"size": [masks.rows, masks.cols], "counts": code} for code in masks.counts])


def test_fill_feature_matches_each_proposals_mask(result):
    proposals, masks = result
    cells = decode_masks(masks)
    box_areas = cells.any(axis=0).sum(axis=0) * cells.any(axis=1).sum(axis=0)
    assert proposals.traits[:, 5] == pytest.approx(cells.sum(axis=(0, 1)) / box_areas)


def test_each_mask_fills_its_box(result):
    proposals, masks = result
    cells = torch.from_numpy(decode_masks(masks)).permute(2, 0, 1)
    cell_xyxy = masks_to_boxes(cells).numpy() + np.array([0, 0, 1, 1])
    cell_px = 400 / masks.rows
    assert np.abs(cell_xyxy * cell_px - proposals.xyxy).max() <= cell_px / 2 + 1e-3


@pytest.fixture
def shard_index(tmp_path, result):
    return store_proposals(tmp_path, {"full": result}, ["empty"])


def test_index_lists_full_and_empty_tiles_of_shard(tmp_path, shard_index):
    assert find_shards(Location(str(tmp_path)), shard_index) == shard_index
    assert (shard_index["full"].empty, shard_index["empty"].empty) == (False, True)


@pytest.mark.usefixtures("shard_index")
def test_shard_of_one_tile_is_at_most_150_kb(tmp_path):
    (path,) = tmp_path.iterdir()
    assert path.stat().st_size <= 150_000


def test_shard_preserves_masks_boxes_and_embeddings(shard_index, result):
    proposals, masks = result
    shard = shard_index["full"].shard
    assert pq.read_table(shard.uri)["masks"][0].as_py() == vars(masks)
    (stored,) = decode_proposals(read_proposals(shard), ["full"])
    assert np.array_equal(stored.xyxy, proposals.xyxy)
    similarities = (normalise_l2(stored.embeddings) * normalise_l2(proposals.embeddings)).sum(1)
    assert similarities.min() > 0.99


def test_nodata_yields_no_proposals(proposer):
    image = load_forest_image(160, 160)
    image.rgb[:, :80], image.valid[:, :80] = 0, False
    xyxy = propose_one(proposer, image)[0].xyxy
    assert len(xyxy) > 5
    assert (xyxy[:, 2] > 80).all()


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (64, 64)])
def test_tiny_and_uniform_tiles_can_be_stored(tmp_path, proposer, shape):
    result = propose_one(proposer, TileImage(np.zeros((*shape, 3), np.uint8), np.ones(shape, bool)))
    shard = store_proposals(tmp_path, {"a": result})["a"].shard
    assert next(decode_proposals(read_proposals(shard), "a")).embeddings.shape == (
        len(result[0].xyxy),
        384,
    )


def test_half_precision_finds_the_same_objects(config, proposer):
    full, _ = propose_one(proposer, load_forest_image(96, 96))
    half, _ = propose_one(
        Proposer(config, CPU._replace(dtype=torch.bfloat16)), load_forest_image(96, 96)
    )
    assert compute_iou(full.xyxy[:10], half.xyxy).max(axis=1).mean() > 0.9


def test_flat_windows_are_skipped_without_losing_objects(proposer, monkeypatch):
    rgb = np.random.default_rng(0).normal((20, 50, 60), 4, (256, 256, 3)).astype(np.uint8)
    rgb[40:48, 30:54] = 200
    window_sides = []
    decode = proposer.network.decoder.decode

    def record_windows(features, points, windows):
        window_sides.extend([windows.token_indices.shape[1]] * len(points))
        return decode(features, points, windows)

    monkeypatch.setattr(proposer.network.decoder, "decode", record_windows)
    proposals, _ = propose_one(proposer, TileImage(rgb, np.ones((256, 256), bool)))
    assert compute_iou(np.array([[30, 40, 54, 48]]), proposals.xyxy[:3]).max() > 0.7
    assert 0 < window_sides.count(8) < 16 * 16 / 4


def crop_tiles():
    """Return tiles of four sizes in two padded shapes. One is partly nodata, and one is thin."""
    tiles = [
        load_forest_image(100, 120),
        load_forest_image(90, 140),
        load_forest_image(128, 128),
        load_forest_image(20, 110),
    ]
    tiles[2].valid[:, :40] = False
    return tiles


@pytest.fixture(scope="module")
def unpadded_results(proposer):
    return propose(proposer, crop_tiles())


def test_padded_batches_give_unpadded_results(proposer, unpadded_results, monkeypatch):
    monkeypatch.setattr(proposer.runner, "parameters", STATIC_PARAMETERS)
    for actual, expected in zip(propose(proposer, crop_tiles()), unpadded_results, strict=True):
        assert_same_result(actual, expected)


def test_unfinished_suppression_is_computed_again(proposer, unpadded_results, monkeypatch):
    monkeypatch.setattr(proposer.runner, "parameters", STATIC_PARAMETERS)
    monkeypatch.setattr(box_geometry, "SUPPRESSION_ITERATIONS", 1)
    rerun_keys = []
    run_batch = proposer.runner.run_batch

    def record_rerun(tiles, parameters):
        rerun_keys.extend(tile.key for tile in tiles)
        return run_batch(tiles, parameters)

    monkeypatch.setattr(proposer.runner, "run_batch", record_rerun)
    flat_tile = TileImage(np.full((100, 100, 3), 90, np.uint8), np.ones((100, 100), bool))
    flat, actual = propose(proposer, [flat_tile, crop_tiles()[0]])
    assert (rerun_keys, len(flat[0].xyxy)) == (["1"], 0)
    assert_same_result(actual, unpadded_results[0])


@pytest.mark.parametrize("layer", ["transformer.layer_norm_final_attn", "upscale_layer_norm"])
def test_non_finite_output_raises_error(config, layer):
    proposer = Proposer(replace(config, embedding=None), CPU, CPU_PARAMETERS)
    proposer.network.decoder._decoder.get_submodule(layer).weight[0] = torch.nan
    with pytest.raises(AlroundError, match="NaN or infinity"):
        propose_one(proposer, load_forest_image(32, 32))


def test_default_config_gives_results_of_format_1_caches(proposer):
    """While this holds, `ALGORITHM_VERSION` may stay, and stored caches stay valid."""
    expected = json.loads(Path(__file__).with_name("format_1_proposals.json").read_text())
    proposals, masks = propose_one(proposer, load_forest_image(100, 120))
    count = len(expected["scores"])
    assert [code.decode() for code in masks.counts[:count]] == expected.pop("masks")
    for name, values in expected.items():
        actual = getattr(proposals, name)[:count].reshape(count, -1)[:, :13]
        assert actual == pytest.approx(np.reshape(values, actual.shape), abs=0.005), name
