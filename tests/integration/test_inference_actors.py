"""Model actors on a real Ray."""

import os

import pytest
import torch

from alround.compute.cached_inference import InferenceJob, compute_missing
from alround.compute.inference_worker import ShardResult
from alround.core.inference_usage import InferenceUsage
from alround.core.resources import Capacity
from alround.filesystem.location import Location
from alround.store.shards import ShardRef
from testkit.command import run_alround
from testkit.factories import make_noise, open_tile_set, write_raster, write_spec_file


@pytest.fixture(scope="module")
def manifest(first_round):
    return first_round.read_file("manifest.json")


@pytest.fixture(scope="module")
def usage(manifest):
    return manifest["inference"]["precompute"]


def test_manifest_reports_the_inference_tile_count_and_rate(manifest, usage):
    assert usage["tiles"] == manifest["tiles_computed"]
    stage_rate = usage["tiles"] / manifest["seconds"]["precompute"]
    assert stage_rate <= usage["tiles_per_second"] * 1.01 < 2 * stage_rate


def test_manifest_reports_gpu_seconds_only_for_a_gpu(usage):
    assert (usage["devices"] == ["cpu"]) == (usage["gpu_seconds"] == 0)


def test_summary_reports_the_device_and_precision(first_round, usage):
    expected = f"tiles/s on {usage['devices'][0]} in {usage['precisions'][0]}"
    assert expected in first_round.result.stdout


@pytest.mark.skipif(torch.cuda.is_available(), reason="requires a machine without CUDA")
def test_gpu_without_cuda_ends_round_with_driver_requirement(tmp_path):
    write_raster(tmp_path / "archive/a.tif", make_noise())
    environment = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
    result = run_alround("run", write_spec_file(tmp_path), exit_code=1, env=environment)
    assert "a GPU that CUDA cannot use" in result.stderr
    assert "a worker was lost" not in result.stderr
    assert not (tmp_path / "project/cache/tiles").exists()


def test_replacement_actor_receives_compiler_artifacts(workspace, executor, tmp_path, monkeypatch):
    # A local class is pickled by value, so the actor need not import this module.
    class ExitingWorker:
        """Exits on its third shard, unless it has artifacts. Names each shard after them."""

        def __init__(self, setup):
            self.artifacts = None
            self.shard_count = 0

        def process(self, request):
            self.artifacts = self.artifacts or request.compiler_artifacts
            self.shard_count += 1
            if self.shard_count > 2 and not self.artifacts:
                os._exit(1)
            shard_ref = ShardRef(Location(f"/{self.artifacts}"), empty=False)
            stored = {tile.key: shard_ref for tile in request.tiles}
            yield ShardResult(stored, [], InferenceUsage(), b"kernels")

    monkeypatch.setattr(executor, "_planned_capacity", Capacity(1, 1, gpus_per_actor=0))
    context = workspace.make_context("two")
    tiles = open_tile_set(context)
    job = InferenceJob("test", Location(str(tmp_path)), ExitingWorker)
    result = compute_missing(job, tiles, tiles.usable_indices, context.runner)
    assert {shard.name for shard in result.shard_by_tile.values()} == {"None", "b'kernels'"}
