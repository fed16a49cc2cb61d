"""Warm rounds that select 1,000 tiles from generated caches, beside the released code."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from alround.compute.cached_inference import GPU_SHARD_SIZES
from alround.store import formats
from alround.store.shards import TILES_PER_ROW_GROUP
from alround.workflows.context import open_rounds
from alround.workflows.round import run_round
from benchmarks import nwpu
from benchmarks.baseline import RELEASE_REVISION, REPOSITORY_ROOT, extract_revision
from benchmarks.targets import get_peak_memory_gb, report_targets, require_at_most
from testkit import generated
from testkit.factories import write_spec_file
from testkit.rounds import run_until_commit

BATCH_SIZE = 1000
LABELLED_COUNT = 150


def generate_project(options, directory, tile_count, *, is_compact=False):
    """Write a cached archive, a warm spec, and a spec that only fills the scene cache and index.

    In a compact cache, each row group repeats one record, and so compresses.
    """
    write_spec_file(directory, "prime", project="prime", cache="cache", budget={"tiles": 0})
    fields = {"cache": "cache", "budget": {"tiles": BATCH_SIZE}, "labels": [{"uri": "labels.json"}]}
    with open_rounds(write_spec_file(directory, "warm", **fields), None) as (context,):
        archive = context.resolve_uri(context.spec.archive.uri)
        generated.add_scenes(archive, range(tile_count // generated.TILES_PER_SCENE))
        records = generated.load_real_records(context.executor, options, directory)
        tiles_per_shard, record_indices = TILES_PER_ROW_GROUP, None  # as the released code wrote
        if is_compact:
            tiles_per_shard = GPU_SHARD_SIZES.maximum
            record_indices = np.arange(tile_count) // TILES_PER_ROW_GROUP % generated.RECORD_COUNT
        with patch.object(formats, "FORMAT_VERSION", 1):  # the released code refuses a later one
            generated.fill_cache(context, records, LABELLED_COUNT, tiles_per_shard, record_indices)


def time_command(source_directory, directory):
    """Return the seconds of `alround run` on the warm spec, in a new project."""
    paths = os.pathsep.join(str(source_directory / name) for name in ("jobs", "specs"))
    for name in "prime", "warm":
        for project in "prime", "project":
            shutil.rmtree(directory / project, ignore_errors=True)
        command = [sys.executable, "-m", "alround", "run", directory / f"{name}.yaml"]
        start = time.perf_counter()
        subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=True)
    seconds = time.perf_counter() - start
    manifest = json.loads((directory / "project/rounds/warm/manifest.json").read_text())
    assert (manifest["tiles_computed"], manifest["tiles_selected"]) == (0, BATCH_SIZE)
    print(f"{seconds:.0f} s: {manifest['seconds']}, {manifest['reasons']}", flush=True)
    return seconds


def compare_with_release(options):
    """Return the time of a warm round, relative to the released code's on the same cache."""
    with tempfile.TemporaryDirectory(dir=options.cache.parent) as scratch:
        directory = Path(scratch)
        generate_project(options, directory, options.tiles)
        extract_revision(RELEASE_REVISION, directory / "release")
        release_seconds = time_command(directory / "release", directory)
        return time_command(REPOSITORY_ROOT, directory) / release_seconds


def measure_driver(directory):
    """Return the CPU times and the driver's peak memory. Runs in a new process, to isolate it."""
    driver = psutil.Process()
    with open_rounds(directory / "warm.yaml", None) as (context,):
        manifest, _ = run_round(context)
        assert (manifest.tiles_computed, manifest.tiles_selected) == (0, BATCH_SIZE)
        workers = [each for each in driver.children(True) if each.name().startswith("ray::")]
        return {
            "worker_cpu": sum(sum(worker.cpu_times()[:4]) for worker in workers),
            "driver_cpu": time.process_time(),
            "memory_gb": get_peak_memory_gb(),
            **manifest.seconds,
        }


def run_driver_case(options, tile_count):
    with tempfile.TemporaryDirectory(dir=options.cache.parent) as scratch:
        generate_project(options, Path(scratch), tile_count, is_compact=True)
        with open_rounds(Path(scratch, "prime.yaml"), None) as (context,):
            run_until_commit(context)
        command = [sys.executable, "-m", "benchmarks.scale", "--measure", scratch]
        result = json.loads(subprocess.check_output(command))
    summary = ", ".join(f"{name} {value:.3f}" for name, value in result.items())
    print(f"{tile_count:,} tiles: {summary}", flush=True)
    return result


def main():
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure_driver(Path(sys.argv[2]))))
        return
    options = nwpu.parse_options(__doc__, tiles=100_000, cases="release,driver")
    results = []
    if "release" in options.cases:
        results.append(
            require_at_most("time relative to 0.1.0", compare_with_release(options), 0.5)
        )
    if "driver" in options.cases:
        small, large = (run_driver_case(options, factor * options.tiles) for factor in (1, 10))
        cpu_fraction = large["driver_cpu"] / (large["driver_cpu"] + large["worker_cpu"])
        memory_ratio = large["memory_gb"] / small["memory_gb"]
        results += [
            require_at_most("the driver's peak memory in GB", large["memory_gb"], 1),
            require_at_most("that memory, relative to a tenth of the tiles", memory_ratio, 1.1),
            require_at_most("the driver's fraction of CPU time", cpu_fraction, 0.02),
        ]
    report_targets(*results)


if __name__ == "__main__":
    main()
