"""What a GPU needs of the forward pass, as far as a CPU can show it, on the real weights."""

from dataclasses import replace

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from alround.inference.compilation import CompiledForward
from alround.inference.config import PrompterConfig
from alround.inference.embedder import Embedder
from alround.inference.hardware import (
    Hardware,
    compute_gpu_parameters,
)
from alround.inference.proposer import Proposer
from testkit.inference import (
    CPU,
    STATIC_PARAMETERS,
    assert_same_result,
    build_requests,
    propose,
)
from testkit.models import get_default_config, load_forest_image
from testkit.seeded import generate_tile

# The meta device holds no values, so reading one fails, as does a tensor left on the CPU.
META = Hardware(torch.device("meta"), torch.bfloat16)

H100_PARAMETERS = compute_gpu_parameters(80 << 30)


class OperationCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += 1
        return operation(*args, **kwargs or {})


def run_forward(model, images, annotations=None):
    """Return the outputs of one batch, and the number of operations in its forward pass."""
    tiles = [model.runner.stage_tile(request) for request in build_requests(images, annotations)]
    batch = model.runner.upload(tiles, model.runner.parameters)
    with torch.inference_mode(), OperationCounter() as counter:
        return model.forward(batch), counter.count


def test_forward_pass_reads_no_value_and_has_no_loop_over_tiles():
    proposer = Proposer(get_default_config(), META, H100_PARAMETERS)
    images = [generate_tile(600 + 40 * index, 1024 + 50 * index) for index in range(4)]
    _, pair_operation_count = run_forward(proposer, images[:2])
    outputs, operation_count = run_forward(proposer, images)
    assert outputs.run_boundaries.shape == (4, 300, 256, 24)
    assert operation_count == pair_operation_count


def test_box_prompts_read_no_value():
    config = replace(get_default_config(), prompter=PrompterConfig("boxes"))
    boxes = [np.array([[0, 0, 9, 9, 1], [0, 0, 300, 300, 1]]), np.zeros((0, 5))]
    proposer = Proposer(config, META, H100_PARAMETERS)
    outputs, _ = run_forward(proposer, [generate_tile(400, 400)] * 2, boxes)
    assert outputs.xyxy.shape == (2, 6, 4)


def test_on_demand_embedding_reads_no_value():
    embedder = Embedder(get_default_config().embedding, META, H100_PARAMETERS)
    cell_counts = [np.ones((5, 8, 6), np.uint8), np.ones((2, 4, 8), np.uint8)]
    images = [generate_tile(64, 48), generate_tile(32, 64)]
    (embeddings, _), _ = run_forward(embedder, images, cell_counts)
    assert embeddings.shape == (2, 5, 384)


def test_tile_sizes_of_one_padded_shape_compile_to_one_graph(monkeypatch):
    monkeypatch.setenv("ALROUND_COMPILE", "always")
    graphs = []

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    config = replace(get_default_config(), grids=((32, 8),))
    proposer = Proposer(config, CPU, replace(STATIC_PARAMETERS, pixel_count=2 * 256 * 256))
    proposer.compiled_forward = CompiledForward(proposer.network.forward, CPU.device, record_graph)
    images = [
        load_forest_image(100, 120),
        load_forest_image(128, 70),
        load_forest_image(64, 64),
        load_forest_image(90, 50),
        load_forest_image(100, 120),
    ]
    eager, *_, compiled = propose(proposer, images)
    assert (proposer.compiled_forward.failure, len(graphs)) == (None, 1)
    assert_same_result(compiled, eager)
