"""Precompute against three ways to run stock SAM2, on the same weights and hardware."""

import random
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from alround.core.tile_image import TileImage
from alround.executor.ray_executor import RayExecutor
from alround.inference.hardware import select_hardware
from alround.inference.proposer import Proposer
from alround.workflows.round import run_round
from alround_specs.models import SaSource
from benchmarks import nwpu, peers
from benchmarks.targets import report_targets, require_at_least, require_at_most
from testkit.inference import propose

HARDWARE = select_hardware()
HAS_GPU = HARDWARE.device.type == "cuda"


def time_precompute(options, image_names):
    """Return the proposal config, and the seconds per tile on one device.

    The time includes starting actors, loading models, reading and writing.
    """
    with tempfile.TemporaryDirectory() as scratch, RayExecutor() as executor:
        directory = Path(scratch)
        nwpu.link_images(options.data, image_names, directory / "archive")
        context = nwpu.create_context(
            executor, directory, directory / "archive", saSource={"model": options.model}
        )
        manifest, _ = run_round(context)
        config = context.resolve_models().proposal
        device_count = executor.get_capacity().actor_count if HAS_GPU else 1
    return config, device_count * manifest.seconds["precompute"] / manifest.tiles_computed


def time_calls(function, inputs):
    """Return the mean seconds that `function` takes for one of `inputs`."""
    if HAS_GPU:
        function(inputs[0])  # warm-up
    start = time.perf_counter()
    for value in inputs:
        function(value)
    return (time.perf_counter() - start) / len(inputs)


def time_by_content(config, image):
    """Return the model loop's seconds for a dense tile, and for three that should cost less."""
    proposer = Proposer(config, HARDWARE)
    valid_mask = np.ones((1024, 1024), bool)
    land_mask = valid_mask & (np.arange(1024) < 160)
    rgb = np.array(image.resize(valid_mask.shape))
    water_rgb = np.random.default_rng(0).normal((20, 50, 60), 4, rgb.shape).astype(np.uint8)
    tiles = {
        "dense": TileImage(rgb, valid_mask),
        "256 px": TileImage(rgb[:256, :256], valid_mask[:256, :256]),
        "85% water": TileImage(np.where(land_mask[..., None], rgb, water_rgb), valid_mask),
        "85% nodata": TileImage(rgb * land_mask[..., None], land_mask),
    }
    copy_count = 64 if HAS_GPU else 1

    def propose_copies(tile):
        return propose(proposer, [tile] * copy_count)

    propose(proposer, [tiles["dense"]])  # warm-up
    return {name: time_calls(propose_copies, [tile]) / copy_count for name, tile in tiles.items()}


def main():
    counts = {"tiles": 650, "peer_tiles": 16} if HAS_GPU else {"tiles": 32, "peer_tiles": 1}
    options = nwpu.parse_options(__doc__, model=SaSource().model, **counts)
    names = random.Random(0).sample(nwpu.load_image_names(options.data), options.tiles)
    config, alround_seconds = time_precompute(options, names)
    device, dtype = HARDWARE
    print(f"alround ({device}, {dtype}): {alround_seconds:.3f} s per tile", flush=True)

    images = [Image.open(options.data / "images" / name).convert("RGB") for name in names]
    content_seconds = time_by_content(config, images[0])
    summary = ", ".join(f"{name} {seconds:.3f} s" for name, seconds in content_seconds.items())
    print(f"the model loop: {summary}")

    speedups = {}
    for name, load_peer in peers.LOADERS.items():
        seconds = time_calls(load_peer(config.sam, device, dtype), images[: options.peer_tiles])
        speedups[name] = seconds / alround_seconds
        print(f"{name}: {seconds:.3f} s per tile, {speedups[name]:.1f}x alround's time", flush=True)

    dense_seconds = content_seconds.pop("dense")
    targets = {peers.PIPELINE: 35 if dtype == torch.float32 else 60, peers.TUNED: 10}
    report_targets(
        *(
            require_at_least(f"speed-up over the {name}", speedups[name], target)
            for name, target in targets.items()
        ),
        *(
            require_at_most(f"time relative to a dense tile: {name}", seconds / dense_seconds, 0.9)
            for name, seconds in content_seconds.items()
        ),
    )


if __name__ == "__main__":
    main()
