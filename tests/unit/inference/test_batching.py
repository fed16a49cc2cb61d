"""Batch sizes, on a fake forward pass."""

import numpy as np
import pytest
import torch

from alround.errors import AlroundError
from alround.inference import batching
from alround.inference.batching import BatchRunner
from alround.inference.hardware import (
    compute_gpu_parameters,
)
from testkit.inference import (
    CPU,
    build_requests,
)
from testkit.seeded import generate_tile

H100_PARAMETERS = compute_gpu_parameters(80 << 30)


def test_batch_is_bounded_by_pixels_before_resizing(monkeypatch):
    monkeypatch.setattr(batching, "MAX_STAGED_PIXELS", 3 * 40 * 40)
    runner = BatchRunner(lambda _: [], lambda _: (32, 32), CPU.device, H100_PARAMETERS)
    outputs = runner.run(build_requests([generate_tile(40, 40)] * 7))
    assert [len(output.tiles) for output in outputs] == [3, 3, 1]


def test_batches_shrink_after_out_of_memory():
    batch_sizes = []

    def run_forward(batch):
        batch_sizes.append(len(batch.tiles))
        if len(batch.tiles) > 2:
            raise torch.OutOfMemoryError
        return [batch.planes[:, 0, 0, 0]]

    runner = BatchRunner(run_forward, lambda _: (1024, 1024), CPU.device, H100_PARAMETERS)
    images = [generate_tile(4, 4) for _ in range(11)]
    for index, image in enumerate(images):
        image.rgb[0, 0] = index
    outputs = list(runner.run(build_requests(images)))
    assert batch_sizes == [8, 4, 2, 2, 2, 2, 2, 1]
    assert [key for output in outputs for key in output.keys] == list(map(str, range(11)))
    assert np.concatenate([output.arrays[0] for output in outputs]).tolist() == list(range(11))


def test_out_of_memory_on_single_tile_raises_error():
    def run_forward(_):
        raise torch.OutOfMemoryError

    runner = BatchRunner(run_forward, lambda _: (1024, 1024), CPU.device, H100_PARAMETERS)
    images = [generate_tile(4, 4)] * 11
    with pytest.raises(AlroundError, match="out of memory on a single tile"):
        list(runner.run(build_requests(images)))
