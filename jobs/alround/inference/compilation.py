"""Compiles the forward pass for each padded shape with enough work to amortise the cost."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from alround.errors import InputError
from alround.inference.batching import DeviceTimer, TileBatch
from alround.inference.box_geometry import compute_iou
from alround.inference.hardware import FULL_TILE_DECODER_TOKENS, BatchParameters
from alround.inference.proposal_network import NetworkInputs, NetworkOutputs
from alround.inference.shapes import Shape

COMPILE_VARIABLE = "ALROUND_COMPILE"
COMPILE_MODES = ("auto", "always", "never")
# A shape is compiled if it has this much eager work left. That amortises a compilation of two
# minutes that saves 40% of each batch.
BREAK_EVEN_SECONDS = 300
# The first batches of a shape also load kernels, so they overstate the time of the rest.
WARM_UP_BATCHES = 2
MAX_COMPILED_SHAPES = 6
# The compiler unrolls the decoder's loop over chunks, of which the default grids make four.
MAX_DECODER_TOKENS = 16 * FULL_TILE_DECODER_TOKENS

# Rounding reorders proposals of similar score, so compiled and eager output are compared by
# matching each tile's best boxes.
COMPARED_PROPOSALS, MIN_MATCH_IOU, MIN_MATCHED_FRACTION = 50, 0.7, 0.8
MAX_RELATIVE_ERROR = 0.2

Forward = Callable[[NetworkInputs, BatchParameters], NetworkOutputs[Tensor]]


@dataclass
class _ShapeStatistics:
    tile_count: int = 0
    timer: DeviceTimer | None = None  # of the first batch after the warm-up
    timed_tile_count: int = 0
    batch_count: int = 0


class CompiledForward:
    """Runs `forward` eagerly or as a compiled CUDA graph. After any failure it stays eager."""

    def __init__(
        self,
        forward: Forward,
        device: torch.device,
        backend: Any = "inductor",
        decoder_token_count: int = 0,
    ) -> None:
        """`decoder_token_count` is the number of window tokens that a full tile decodes."""
        self._decoder_token_count = decoder_token_count
        self._mode = os.environ.get(COMPILE_VARIABLE) or "auto"
        if self._mode not in COMPILE_MODES:
            raise InputError(
                f"{COMPILE_VARIABLE} is {self._mode!r}. Set it to auto, always or never."
            )
        self._forward, self._backend, self._is_cuda = forward, backend, device.type == "cuda"
        self._statistics: dict[Shape, _ShapeStatistics] = {}
        self._graphs: dict[Shape, _Graph] = {}
        self._graph_parameters: BatchParameters | None = None
        self._imported_artifacts: bytes | None = None
        self._has_new_artifacts = False
        self.remaining_tile_count = 0  # this worker's part of the job, which the caller estimates
        self.compile_seconds = 0.0
        self.failure: str | None = None

    @property
    def compiled_shapes(self) -> list[Shape]:
        return list(self._graphs)

    def __call__(self, inputs: NetworkInputs, batch: TileBatch) -> NetworkOutputs[Tensor]:
        """Return the outputs, which the next call may overwrite."""
        shape, parameters = batch.padded_shape, batch.parameters
        if not parameters.static_shapes:
            return self._forward(inputs, parameters)
        if parameters != self._graph_parameters:  # the device ran out of memory
            self._graphs, self._graph_parameters = {}, parameters
        statistics = self._statistics.setdefault(shape, _ShapeStatistics())
        statistics.tile_count += len(batch.tiles)
        statistics.batch_count += 1
        if shape in self._graphs:
            return self._graphs[shape].run(inputs)

        is_due = self._is_due(statistics)
        timer = DeviceTimer(self._is_cuda)
        outputs = self._forward(inputs, parameters)
        timer.stop()
        if statistics.batch_count > WARM_UP_BATCHES and statistics.timer is None:
            statistics.timer, statistics.timed_tile_count = timer, len(batch.tiles)
        # A batch without proposals would pass any comparison.
        if is_due and outputs.counts.any():
            self._compile(inputs, outputs, shape, parameters)
        return outputs

    def import_artifacts(self, artifacts: bytes) -> None:
        """Take the result of another worker's `export_artifacts`, for the next compilation."""
        self._imported_artifacts = artifacts

    def export_artifacts(self) -> bytes | None:
        """Return the compiler's cache entries, once after each compilation.

        They hold pickles and code, so they may pass between a job's workers but not to storage.
        """
        if not self._has_new_artifacts:
            return None
        self._has_new_artifacts = False
        exported = torch.compiler.save_cache_artifacts()
        return exported[0] if exported else None

    def _is_due(self, statistics: _ShapeStatistics) -> bool:
        if self._mode == "never" or self.failure or len(self._graphs) >= MAX_COMPILED_SHAPES:
            return False
        if self._mode == "always":
            return True
        if statistics.timer is None:
            return False
        seconds_per_tile = statistics.timer.wait_for_seconds() / statistics.timed_tile_count
        total_tile_count = sum(other.tile_count for other in self._statistics.values())
        expected_tile_count = self.remaining_tile_count * statistics.tile_count / total_tile_count
        return expected_tile_count * seconds_per_tile >= BREAK_EVEN_SECONDS

    def _compile(
        self,
        inputs: NetworkInputs,
        expected: NetworkOutputs[Tensor],
        shape: Shape,
        parameters: BatchParameters,
    ) -> None:
        if self._decoder_token_count > MAX_DECODER_TOKENS:
            self.failure = "not compiled: spec.saSource.grids would make too large a graph"
            return
        start = time.perf_counter()
        try:
            if self._imported_artifacts:
                torch.compiler.load_cache_artifacts(self._imported_artifacts)
                self._imported_artifacts = None
            compiled = torch.compile(
                self._forward, fullgraph=True, dynamic=False, backend=self._backend
            )
            graph = _Graph(
                lambda static_inputs: compiled(static_inputs, parameters),
                inputs,
                parameters.get_tile_count(shape),
                list(self._graphs.values()),
            )
            difference = describe_difference(expected, graph.run(inputs))
        except Exception as error:  # the compiler has no common error type
            cause = " ".join(str(error).strip().splitlines()[:2])[:300]
            self.failure = f"compilation failed: {type(error).__name__}: {cause}"
        else:
            if difference:
                self.failure = f"compiled output differs from eager output: {difference}"
            else:
                self._graphs[shape], self._has_new_artifacts = graph, True
        if self.failure:
            self._graphs.clear()
        self.compile_seconds += time.perf_counter() - start


class _Graph:
    """A compiled function on fixed input buffers, recorded as a CUDA graph on that device."""

    def __init__(
        self,
        function: Callable[[NetworkInputs], NetworkOutputs[Tensor]],
        example: NetworkInputs,
        tile_count: int,
        other_graphs: Sequence["_Graph"],
    ) -> None:
        # A partial batch leaves the other rows as they are, so every row must hold a real tile.
        self._inputs = NetworkInputs(
            *(tensor[:1].repeat(tile_count, *[1] * (tensor.ndim - 1)) for tensor in example)
        )
        self._function, self._outputs = function, function(self._inputs)
        self._cuda_graph: torch.cuda.CUDAGraph | None = None
        if example.pixels.is_cuda:
            # Graphs run one at a time and their outputs are copied at once, so they share memory.
            pools = [graph._cuda_graph.pool() for graph in other_graphs if graph._cuda_graph]
            self._cuda_graph = torch.cuda.CUDAGraph()
            capture = torch.cuda.graph(
                self._cuda_graph, pools[0] if pools else None, capture_error_mode="thread_local"
            )
            # A failed capture would leave its own stream current.
            with torch.cuda.stream(torch.cuda.current_stream()), capture:
                self._outputs = function(self._inputs)

    def run(self, inputs: NetworkInputs) -> NetworkOutputs[Tensor]:
        tile_count = len(inputs.pixels)
        for buffer, tensor in zip(self._inputs, inputs, strict=True):
            buffer[:tile_count] = tensor
        if self._cuda_graph:
            self._cuda_graph.replay()
        else:
            self._outputs = self._function(self._inputs)
        return NetworkOutputs(*(output[:tile_count] for output in self._outputs))


def describe_difference(
    expected: NetworkOutputs[Tensor], actual: NetworkOutputs[Tensor]
) -> str | None:
    """Return how `actual` differs from `expected` by more than rounding explains, or None."""
    ranks = torch.arange(expected.xyxy.shape[1], device=expected.xyxy.device)
    is_compared = ranks < expected.counts.clamp(max=COMPARED_PROPOSALS)[:, None]
    overlaps = compute_iou(expected.xyxy[:, :, None], actual.xyxy[:, None])
    best_iou, matches = torch.where(ranks < actual.counts[:, None, None], overlaps, 0).max(2)
    is_matched = is_compared & (best_iou >= MIN_MATCH_IOU)
    matched_count, compared_count = int(is_matched.sum()), int(is_compared.sum())
    if matched_count < MIN_MATCHED_FRACTION * compared_count:
        return f"only {matched_count} of {compared_count} boxes match"

    tile_indices, expected_ranks = is_matched.nonzero(as_tuple=True)
    pairs = {"tile_embeddings": (expected.tile_embeddings, actual.tile_embeddings)}
    for name in "scores", "weights", "embeddings", "shape_features", "run_boundaries":
        pairs[name] = (
            getattr(expected, name)[tile_indices, expected_ranks],
            getattr(actual, name)[tile_indices, matches[is_matched]],
        )
    for name, (expected_values, actual_values) in pairs.items():
        if name == "run_boundaries":  # by column, since an outline may move by a cell
            expected_values, actual_values = expected_values.any(2), actual_values.any(2)
        expected_values, actual_values = expected_values.float(), actual_values.float()
        error = (actual_values - expected_values).abs().sum()
        relative_error = float(error / expected_values.abs().sum().clamp(min=1e-9))
        if not relative_error <= MAX_RELATIVE_ERROR:  # true for NaN too
            return f"{name} have a relative error of {relative_error:.2f}"
    if (expected.finite_mask & ~actual.finite_mask).any():
        return "it is not finite"
    return None
