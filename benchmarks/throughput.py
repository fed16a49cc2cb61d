"""Precompute through Ray and MinIO, with 30 ms of request latency, against the bare model loop."""

import io
import multiprocessing
import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from alround.core.tile_image import TileImage
from alround.executor.ray_executor import KEEP_FREED_MEMORY, RayExecutor
from alround.iteration import batched
from alround.workflows.round import run_round
from benchmarks import nwpu
from benchmarks.targets import report_targets, require_at_least
from testkit import servers
from testkit.factories import GEOREFERENCING, write_raster
from testkit.proxy import run_proxy

DELAY_SECONDS = 0.03
ARCHIVE_NAMES = "small files", "one scene"


def run_model_loop(process_index, config, rgb_tiles):
    """Return the number of tiles computed."""
    os.environ["CUDA_VISIBLE_DEVICES"] = str(process_index)  # before torch is imported
    from alround.inference.hardware import select_hardware
    from alround.inference.proposer import Proposer
    from testkit.inference import propose

    images = [TileImage(rgb, np.ones(rgb.shape[:2], bool)) for rgb in rgb_tiles]
    return len(propose(Proposer(config, select_hardware()), images))


def time_model_loop(config, rgb_tiles, capacity):
    """Return the seconds for one process per actor, loading its model, with pixels in memory."""
    os.environ.update(KEEP_FREED_MEMORY, OMP_NUM_THREADS=str(capacity.cpus_per_actor))
    process_count = capacity.actor_count
    arguments = [(index, config, rgb_tiles[index::process_count]) for index in range(process_count)]
    start = time.perf_counter()
    with multiprocessing.get_context("spawn").Pool(process_count) as processes:
        tile_counts = processes.starmap(run_model_loop, arguments)
    assert sum(tile_counts) == len(rgb_tiles)
    return time.perf_counter() - start


def upload_archives(bucket, directory, rgb_tiles, tiles_per_row):
    """Store the same tiles twice: as a PNG each, and as one GeoTIFF."""
    filesystem = servers.get_s3_filesystem()
    for index, rgb in enumerate(rgb_tiles):
        file = io.BytesIO()
        Image.fromarray(rgb).save(file, "PNG")
        filesystem.pipe(f"{bucket}/small files/{index}.png", file.getvalue())
    mosaic = np.vstack([np.hstack(row) for row in batched(rgb_tiles, tiles_per_row)])
    path = write_raster(
        directory / "a.tif", mosaic.transpose(2, 0, 1), tiled=True, compress="lzw", **GEOREFERENCING
    )
    filesystem.put(str(path), f"{bucket}/one scene/a.tif")


def time_archives(bucket, directory, tile_side_px, tile_count):
    """Return catalogue and precompute seconds by archive, and the config and capacity used."""
    seconds_by_archive = {}
    for index, name in enumerate(ARCHIVE_NAMES):
        archive = {"uri": f"{bucket}/{name}", "tileSize": tile_side_px, "overlap": 0}
        with RayExecutor() as executor:
            capacity = executor.get_capacity()  # starts Ray, outside the timed stages
            context = nwpu.create_context(executor, directory, archive, project=f"{bucket}/{index}")
            manifest, _ = run_round(context)
        assert manifest.tiles_computed == tile_count
        seconds_by_archive[name] = manifest.seconds["catalogue"] + manifest.seconds["precompute"]
    return seconds_by_archive, context.resolve_models().proposal, capacity


def main():
    options = nwpu.parse_options(__doc__, across=14, side=256)
    paths = random.Random(0).choices(sorted(options.data.glob("images/*")), k=options.across**2)
    tile_size = options.side, options.side
    rgb_tiles = [np.array(Image.open(path).convert("RGB").resize(tile_size)) for path in paths]
    with tempfile.TemporaryDirectory() as scratch, servers.run_minio(Path(scratch)) as environment:
        os.environ.update(environment)
        bucket = servers.create_bucket()
        upload_archives(bucket, Path(scratch), rgb_tiles, options.across)
        with run_proxy(environment["AWS_ENDPOINT_URL"], DELAY_SECONDS) as proxy:
            os.environ["AWS_ENDPOINT_URL"] = proxy.url
            servers.get_s3_filesystem().clear_instance_cache()
            seconds_by_archive, config, capacity = time_archives(
                bucket, Path(scratch), options.side, len(rgb_tiles)
            )
    loop_seconds = time_model_loop(config, rgb_tiles, capacity)
    summary = ", ".join(f"{name}: {seconds:.0f} s" for name, seconds in seconds_by_archive.items())
    print(f"model loop: {loop_seconds:.0f} s; {summary}")
    report_targets(
        *(
            require_at_least(
                f"throughput relative to the model loop, {name}", loop_seconds / seconds, 0.9
            )
            for name, seconds in seconds_by_archive.items()
        )
    )


if __name__ == "__main__":
    main()
