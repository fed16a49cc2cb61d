"""Times precompute from GeoTIFFs to stored shards, through Ray."""

import math
import os
import random
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import psutil
from PIL import Image

from alround.core.manifest import InferenceRecord
from alround.reporting.progress import ConsoleProgress
from alround.workflows.round import run_round
from benchmarks import nwpu
from testkit.factories import GEOREFERENCING, write_raster

TILES_PER_SCENE = 25
SCENE_SIDE_PX = 4 * 896 + 1024
PATCH_PX = 512
DISTINCT_SCENE_COUNT = 4


class Sample(NamedTuple):
    time: float
    tile_count: int
    cpu_seconds: float  # of this process and all its descendants


class Measurement(NamedTuple):
    usage: InferenceRecord  # of precompute
    first: Sample  # when a quarter of the tiles were stored, so that start-up is over
    last: Sample

    @property
    def tiles_per_second(self):
        return (self.last.tile_count - self.first.tile_count) / (self.last.time - self.first.time)

    @property
    def cpu_ms_per_tile(self):
        cpu_seconds = self.last.cpu_seconds - self.first.cpu_seconds
        return 1000 * cpu_seconds / (self.last.tile_count - self.first.tile_count)

    def get_step_ms(self, step):
        return 1000 * self.usage.step_seconds[step] / self.usage.tiles

    def format_summary(self):
        steps = "read_wait", "dispatch_cpu", "device", "encode_cpu", "write"
        step_summary = ", ".join(f"{step} {self.get_step_ms(step):.2f}" for step in steps)
        return (
            f"{self.usage.tiles:,} tiles: {self.tiles_per_second:.1f} per second after start-up, "
            f"{self.usage.tiles_per_second:.1f} with it; {self.cpu_ms_per_tile:.1f} core-ms\n"
            f"ms per tile: {step_summary}"
        )


def build_mosaic(data_directory, seed):
    """Return a (3, side, side) scene of random NWPU crops, at their native resolution."""
    paths = sorted(data_directory.glob("images/*"))
    random.Random(seed).shuffle(paths)
    images = (image for image in map(Image.open, paths) if min(image.size) >= PATCH_PX)
    patches = (image.convert("RGB").crop((0, 0, PATCH_PX, PATCH_PX)) for image in images)
    patches_per_side = SCENE_SIDE_PX // PATCH_PX
    rows = [
        np.hstack([next(patches) for _ in range(patches_per_side)]) for _ in range(patches_per_side)
    ]
    return np.vstack(rows).transpose(2, 0, 1)


def write_archive(data_directory, directory, tile_count):
    """Write tiled, deflated GeoTIFFs. Most are hard links, which count as distinct scenes."""
    for index in range(math.ceil(tile_count / TILES_PER_SCENE)):
        path = directory / f"{index}.tif"
        if index < DISTINCT_SCENE_COUNT:
            write_raster(
                path,
                build_mosaic(data_directory, index),
                tiled=True,
                compress="deflate",
                **GEOREFERENCING,
            )
        else:
            os.link(directory / f"{index % DISTINCT_SCENE_COUNT}.tif", path)


def measure_cpu_seconds():
    total = 0
    for process in psutil.Process(), *psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])  # with the children that it has waited for
    return total


def measure_precompute(executor, directory, archive_uri, **fields):
    """Run a round, and return its `Measurement`. `fields` are those of the spec."""
    samples = []

    def record_sample(tiles_done=0, tiles_total=0, **_):
        # The actor exits once its last shard is stored, and its CPU time is then lost.
        if 0 < tiles_done < tiles_total:
            samples.append(Sample(time.monotonic(), tiles_done, measure_cpu_seconds()))

    context = nwpu.create_context(
        executor, directory, {"uri": archive_uri}, holdout={"share": 0}, **fields
    )
    manifest, _ = run_round(replace(context, progress=ConsoleProgress(record_sample)))
    usage = manifest.inference["precompute"]
    first = next(sample for sample in samples if sample.tile_count >= usage.tiles / 4)
    return Measurement(usage, first, samples[-1])
