"""Precompute on one GPU: by stage, eager, compiled, against stock SAM2, and end to end.

Without NWPU, it runs on seeded weights and generated tiles, needs no download, GDAL or Ray, and
skips the end-to-end run.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Thread
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from alround.core.tile_image import TileImage
from alround.inference import proposal_network
from alround.inference.batching import DeviceTimer
from alround.inference.compilation import COMPILE_VARIABLE
from alround.inference.hardware import select_hardware
from alround.inference.proposer import Proposer
from benchmarks import peers
from benchmarks.targets import report_targets, require_at_least, require_at_most
from testkit.inference import build_requests
from testkit.seeded import generate_tile, save_seeded_models

LOOP_TILE_COUNT, PEER_TILE_COUNT = 256, 4


@contextmanager
def sample_utilisation():
    """Yield a function that returns the GPU's mean busy fraction between two monotonic times."""
    query = "--query-gpu=utilization.gpu --format=csv,noheader,nounits --id=0 --loop-ms=100"
    samples = []
    with subprocess.Popen(["nvidia-smi", *query.split()], stdout=subprocess.PIPE) as process:

        def record_samples():
            for line in process.stdout:
                samples.append((time.monotonic(), int(line) / 100))

        def get_mean_utilisation(start, end):
            return np.mean(
                [fraction for timestamp, fraction in samples if start <= timestamp <= end]
            )

        thread = Thread(target=record_samples)
        thread.start()
        try:
            yield get_mean_utilisation
        finally:
            process.terminate()
            thread.join()


def run_tiles(proposer, images, tile_count):
    requests = build_requests([images[index % len(images)] for index in range(tile_count)])
    return sum(len(output.tiles) for output in proposer.run(requests))


def time_stages(proposer, images):
    """Return the device's milliseconds for each tile in each stage of eager execution."""
    network = proposer.network
    timers = defaultdict(list)
    stages = {
        "upload": (proposer.runner, "upload"),
        "resize": (network, "preprocess"),
        "SAM2 encoder": (network.encoder, "encode"),
        "DINOv2": (network.extractor, "extract"),
        "SAM2 decoder": (proposal_network, "find_candidates"),
        "selection and masks": (network, "_select_proposals"),
    }

    def add_timer(name, function):
        def run_timed(*arguments, **options):
            timers[name].append(timer := DeviceTimer(is_cuda=True))
            result = function(*arguments, **options)
            timer.stop()
            return result

        return run_timed

    with ExitStack() as stack:
        for name, (owner, attribute) in stages.items():
            timed_function = add_timer(name, getattr(owner, attribute))
            stack.enter_context(patch.object(owner, attribute, timed_function))
        tile_count = run_tiles(proposer, images, 64)
    return {
        name: 1000 * sum(timer.wait_for_seconds() for timer in timers[name]) / tile_count
        for name in stages
    }


def time_model_loop(config, hardware, images, compile_mode, get_utilisation):
    """Return the seconds for each tile, from pixels in memory to outputs on the host."""
    os.environ[COMPILE_VARIABLE] = compile_mode
    proposer = Proposer(config, hardware)
    run_tiles(proposer, images, 32)
    start = time.monotonic()
    run_tiles(proposer, images, LOOP_TILE_COUNT)
    end = time.monotonic()
    compiled = proposer.compiled_forward
    seconds = (end - start) / LOOP_TILE_COUNT
    name = f"compiled in {compiled.compile_seconds:.0f} s" if compiled.compiled_shapes else "eager"
    print(
        f"{compiled.failure or name}: {1000 * seconds:.2f} ms per tile, "
        f"{get_utilisation(start, end):.0%} busy, {torch.cuda.max_memory_reserved() / 1e9:.1f} GB"
    )
    if compile_mode == "never":
        stage_ms = time_stages(proposer, images)
        print("  " + ", ".join(f"{stage} {ms:.2f}" for stage, ms in stage_ms.items()))
    return seconds


def time_peer(name, config, hardware, images):
    generate_masks = peers.LOADERS[name](config.sam, *hardware)
    pil_images = [Image.fromarray(image.rgb) for image in images[:PEER_TILE_COUNT]]
    generate_masks(pil_images[0])
    start = time.monotonic()
    for pil_image in pil_images:
        generate_masks(pil_image)
    return (time.monotonic() - start) / len(pil_images)


def load_real_inputs(data_directory):
    from benchmarks.pipeline import build_mosaic
    from testkit.models import get_default_config

    mosaic = build_mosaic(data_directory, 0)
    crops = [mosaic[:, 512 * index :, 512 * index :][:, :1024, :1024] for index in range(8)]
    valid_mask = np.ones((1024, 1024), bool)
    return get_default_config(), [
        TileImage(crop.copy().transpose(1, 2, 0), valid_mask) for crop in crops
    ]


def measure_end_to_end(data_directory, directory, tile_count):
    from alround.executor.ray_executor import RayExecutor
    from benchmarks import pipeline

    pipeline.write_archive(data_directory, directory / "archive", tile_count)
    with RayExecutor() as executor:
        return pipeline.measure_precompute(executor, directory, str(directory / "archive"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="NWPU, with images/")
    parser.add_argument("--tiles", type=int, default=6000, help="in the end-to-end run")
    options = parser.parse_args()
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    hardware = select_hardware(gpu_required=True)
    print(f"{hardware.device_name}, {hardware.precision}, PyTorch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch, sample_utilisation() as get_utilisation:
        if options.data:
            config, images = load_real_inputs(options.data)
        else:
            config = save_seeded_models(Path(scratch))
            images = [generate_tile(1024, 1024, seed) for seed in range(8)]
        for compile_mode in "never", "always":
            seconds = time_model_loop(config, hardware, images, compile_mode, get_utilisation)
            torch.cuda.empty_cache()
        for name in peers.TUNED, peers.PIPELINE:
            peer_seconds = time_peer(name, config, hardware, images)
            ratio = peer_seconds / seconds
            print(f"{name}: {1000 * peer_seconds:.0f} ms, {ratio:.1f}x alround's time")
        results = [require_at_most("model loop, ms per tile", 1000 * seconds, 10)]
        if options.data:
            torch.cuda.empty_cache()
            measurement = measure_end_to_end(options.data, Path(scratch), options.tiles)
            print(measurement.format_summary(), measurement.usage, sep="\n")
            utilisation = get_utilisation(measurement.first.time, measurement.last.time)
            results += [
                require_at_most("end to end, ms per tile", 1000 / measurement.tiles_per_second, 10),
                require_at_least("end to end, GPU utilisation", utilisation, 0.85),
            ]
    report_targets(*results)


if __name__ == "__main__":
    main()
