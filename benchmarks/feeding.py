"""The tiles per second that the host can supply to a GPU, with the forward pass replayed.

Reading, batching, run-length coding, Ray and storage are real. The result is not a GPU's speed.
"""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

from alround.core.tile_image import TileImage
from alround.executor.ray_executor import RayExecutor
from alround.stages import precompute
from benchmarks import nwpu, pipeline, replay
from benchmarks.targets import report_targets, require_at_least, require_at_most
from testkit import servers
from testkit.models import get_default_config

# Ray then schedules the actor as on a node with one GPU.
SIMULATED_GPU_ENVIRONMENT = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "ALROUND_DEVICE": "cpu"}


def record_batch(data_directory, cache_directory):
    """Return the file of the real model's outputs for one batch of distinct tiles."""
    config = get_default_config()
    path = cache_directory / f"replay-{config.key}.npz"
    if not path.exists():
        mosaic = pipeline.build_mosaic(data_directory, 0).transpose(1, 2, 0)
        crops = [mosaic[y : y + 1024, x : x + 1024] for y in (0, 896) for x in range(0, 3584, 896)]
        cache_directory.mkdir(parents=True, exist_ok=True)
        images = [TileImage(crop, np.ones((1024, 1024), bool)) for crop in crops]
        replay.record_outputs(config, images, path)
    return path


def main():
    options = nwpu.parse_options(__doc__, tiles=6000, storage="disk")
    worker_class = replay.build_replay_worker(record_batch(options.data, options.cache))
    os.environ.update(SIMULATED_GPU_ENVIRONMENT)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pipeline.write_archive(options.data, directory / "archive", options.tiles)
        root_uri = str(directory)
        if options.storage == "minio":
            os.environ.update(stack.enter_context(servers.run_minio(directory)))
            root_uri = servers.create_bucket()
            servers.get_s3_filesystem().put(
                f"{directory}/archive/", f"{root_uri}/archive/", recursive=True, batch_size=4
            )
        stack.enter_context(patch.object(precompute, "ProposalWorker", worker_class))
        executor = stack.enter_context(RayExecutor())
        measurement = pipeline.measure_precompute(
            executor, directory, f"{root_uri}/archive", project=f"{root_uri}/project"
        )
    print(measurement.format_summary())
    report_targets(
        require_at_least("replayed tiles per second", measurement.tiles_per_second, 80),
        require_at_most("host core-ms per tile", measurement.cpu_ms_per_tile, 20),
        require_at_most(
            "of which on the dispatching thread", measurement.get_step_ms("dispatch_cpu"), 3
        ),
    )


if __name__ == "__main__":
    main()
