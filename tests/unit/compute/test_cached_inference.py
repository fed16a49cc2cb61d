from collections.abc import MutableMapping

import numpy as np
import pytest

from alround.compute import cached_inference
from alround.compute.cached_inference import (
    CPU_SHARD_SIZES,
    GPU_SHARD_SIZES,
    InferenceJob,
    compute_missing,
    split_into_shards,
)
from alround.compute.inference_worker import ShardResult
from alround.compute.runner import Runner
from alround.core.inference_usage import InferenceUsage
from alround.core.progress import Progress
from alround.executor.local_executor import LocalExecutor
from alround.filesystem.location import Location
from alround.store.shards import ShardRef
from tests.unit.compute.support import make_tile_set, open_all_scenes

TILE_INDICES = range(10_001)
CACHE_DIRECTORY = Location("/nonexistent/cache")
CACHED_SHARD = ShardRef(CACHE_DIRECTORY / "cached.parquet", empty=False)
COMPUTED_SHARD = ShardRef(CACHE_DIRECTORY / "computed.parquet", empty=False)
MISSING_TILE_COUNT = 40


@pytest.fixture(params=[CPU_SHARD_SIZES, GPU_SHARD_SIZES], ids=["cpu", "gpu"])
def sizes(request):
    return request.param


@pytest.fixture
def shards(sizes):
    return list(split_into_shards(TILE_INDICES, 3, sizes))


def test_split_into_shards_covers_every_tile_in_order(shards):
    assert [index for shard in shards for index in shard] == list(TILE_INDICES)


def test_split_into_shards_shrinks_from_maximum_to_one_step(shards, sizes):
    assert len(shards[0]) == sizes.maximum
    assert len(shards[-2]) == sizes.step


def test_split_into_shards_uses_multiples_of_step_except_last(shards, sizes):
    assert not any(len(shard) % sizes.step for shard in shards[:-1])


class CountingIndex(MutableMapping):
    """A cache index that counts the keys read from it, by lookup or by iteration."""

    def __init__(self, shard_refs):
        self._shard_refs = shard_refs
        self.read_count = 0

    def __getitem__(self, key):
        self.read_count += 1
        return self._shard_refs[key]

    def __iter__(self):
        for key in self._shard_refs:
            self.read_count += 1
            yield key

    def __setitem__(self, key, shard_ref):
        self._shard_refs[key] = shard_ref

    def __delitem__(self, key):
        del self._shard_refs[key]

    def __len__(self):
        return len(self._shard_refs)


class FakeWorker:
    """Reports every tile as stored in `COMPUTED_SHARD`, and writes nothing."""

    def __init__(self, setup):
        pass

    def process(self, request):
        stored = {tile.key: COMPUTED_SHARD for tile in request.tiles}
        yield ShardResult(stored, [], InferenceUsage(), None)

    def close(self):
        pass


@pytest.fixture
def run_inference(monkeypatch):
    """A function that computes `MISSING_TILE_COUNT` tiles, which follow the cached ones."""

    def run_with_cache(cached_count, report_finished=lambda tile_count, index: None):
        tiles = open_all_scenes(make_tile_set(cached_count + MISSING_TILE_COUNT))
        cached_keys = [tiles.get_tile(tile_index).key for tile_index in range(cached_count)]
        index = CountingIndex(dict.fromkeys(cached_keys, CACHED_SHARD))
        monkeypatch.setattr(cached_inference, "find_shards", lambda directory, keys: index)
        return compute_missing(
            InferenceJob("precompute", CACHE_DIRECTORY, FakeWorker),
            tiles,
            tiles.usable_indices,
            Runner(LocalExecutor(), Progress()),
            lambda tile_count: report_finished(tile_count, index),
        )

    return run_with_cache


def test_compute_missing_computes_only_uncached_tiles(run_inference):
    result = run_inference(cached_count=10)
    expected = [CACHED_SHARD] * 10 + [COMPUTED_SHARD] * MISSING_TILE_COUNT
    assert result.shard_refs == dict(enumerate(expected))
    assert (result.cached_count, result.computed_count) == (10, MISSING_TILE_COUNT)


def test_compute_missing_reports_running_total_of_tiles(run_inference):
    totals = []
    run_inference(10, lambda tile_count, index: totals.append(tile_count))
    shards = split_into_shards(range(MISSING_TILE_COUNT), 1, CPU_SHARD_SIZES)
    assert totals == np.cumsum([10, *map(len, shards)]).tolist()


def test_compute_missing_reads_per_shard_are_independent_of_index_size(run_inference):
    def count_reads_per_shard(cached_count):
        read_counts = []
        run_inference(cached_count, lambda _, index: read_counts.append(index.read_count))
        return np.diff(read_counts).tolist()

    small_index_counts = count_reads_per_shard(10)
    assert len(small_index_counts) > 1
    assert count_reads_per_shard(500) == small_index_counts
