"""The actor that turns lists of tiles into cache shards.

    reader processes -> shared memory -> dispatch thread -> device
                                                            -> the shard's own thread -> storage

Ray calls `process` for several shards at once. So while the device computes one, the next is being
read and the previous one is being written.
"""

import os
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from queue import Queue
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from alround.arrays import Array
from alround.core.inference_usage import InferenceUsage
from alround.core.resources import ActorResources
from alround.core.scenes import RejectedScene, Tile
from alround.core.tile_image import TileImage
from alround.filesystem.location import Location
from alround.store.shards import ShardRef, write_shard

if TYPE_CHECKING:
    from alround.inference.batching import BatchOutput, TileRequest
    from alround.inference.compilation import CompiledForward
    from alround.inference.hardware import Hardware

# Batches that may wait to be encoded, in pinned memory.
MAX_QUEUED_BATCHES = 4


class ShardRequest(NamedTuple):
    tiles: Sequence[Tile]
    remaining_tile_count: int = 0  # this actor's share of the stage's remaining tiles
    compiler_artifacts: bytes | None = None  # from another actor


class ShardResult(NamedTuple):
    stored: dict[str, ShardRef]
    rejects: list[RejectedScene]
    usage: InferenceUsage
    compiler_artifacts: bytes | None


class ShardInputs(NamedTuple):
    """What a shard needs besides pixels, by tile key."""

    annotations: Mapping[str, Array] = {}  # for `TileRequest`
    stored_rows: Mapping[str, pa.Table] = {}  # of an earlier shard, for `encode_batch`


class WorkerSetup(NamedTuple):
    directory: Location  # where shards are written
    max_tile_pixels: int
    resources: ActorResources


class _ShardState:
    """What the dispatch thread and the shard's own thread share."""

    def __init__(self, request: ShardRequest) -> None:
        self.request = request
        self.outputs: Queue[BatchOutput | None] = Queue(MAX_QUEUED_BATCHES)
        self.empty_keys: list[str] = []
        self.rejects: dict[str, RejectedScene] = {}
        self.usage = InferenceUsage(step_seconds=defaultdict(float))
        self.compiler_artifacts: bytes | None = None

    @contextmanager
    def measure(self, step: str, clock: Callable[[], float] = time.monotonic) -> Iterator[None]:
        start = clock()
        yield
        self.usage.step_seconds[step] += clock() - start


class InferenceWorker(ABC):
    """After an exception it must be discarded, as the actor pool does."""

    schema: pa.Schema

    def __init__(self, setup: WorkerSetup) -> None:
        from alround.raster.shared_reader import SharedTileReader

        self._directory, self._resources = setup.directory, setup.resources
        self._last_report_time = time.monotonic()
        # The compiler would start a process for each of the node's cores, whatever the pod's limit.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(self._resources.cpu_count))
        self._reader = SharedTileReader(self._resources.cpu_count, setup.max_tile_pixels)
        self._dispatcher, self._lock = ThreadPoolExecutor(1), Lock()

    @abstractmethod
    def load_model(self, hardware: "Hardware") -> Any:
        """Return an object whose `run` maps `TileRequest`s to `BatchOutput`s."""

    @abstractmethod
    def encode_batch(self, output: "BatchOutput", inputs: ShardInputs) -> pa.Table:
        """Return the batch's rows of the shard, in `schema`."""

    def load_inputs(self, tiles: Sequence[Tile]) -> ShardInputs:
        return ShardInputs()

    def get_metadata(self) -> dict[str, str]:
        precision = self.get_precision(self._hardware)
        return {"device": self._hardware.device.type, "precision": precision}

    def get_precision(self, hardware: "Hardware") -> str:
        return hardware.precision

    def get_compiled_forward(self, model: Any) -> "CompiledForward | None":
        return None

    def process(self, request: ShardRequest) -> Iterator[int | ShardResult]:
        """Yield counts as tiles finish, and then the shard's result."""
        state, inputs = _ShardState(request), self.load_inputs(request.tiles)
        with self._lock:  # shards must be dispatched in the order that they are read
            images = self._reader.read(request.tiles)
            dispatch = self._dispatcher.submit(self._dispatch, state, images, inputs.annotations)
        tables = []
        while output := state.outputs.get():
            with state.measure("encode_cpu", time.thread_time):
                tables.append(self.encode_batch(output, inputs))
            yield len(output.tiles)
        dispatch.result()
        yield len(request.tiles) - sum(map(len, tables))

        stored = {}
        if tables or state.empty_keys:
            with state.measure("write"):
                stored = write_shard(
                    self._directory, self.schema, tables, state.empty_keys, **self.get_metadata()
                )
        usage = self._finish_usage(state.usage, len(stored))
        yield ShardResult(stored, list(state.rejects.values()), usage, state.compiler_artifacts)

    def close(self) -> None:
        self._dispatcher.shutdown()
        self._reader.close()

    @cached_property
    def _hardware(self) -> "Hardware":
        from alround.inference.hardware import select_hardware

        return select_hardware(gpu_required=self._resources.has_gpu)

    @cached_property
    def _model(self) -> Any:
        return self.load_model(self._hardware)

    def _dispatch(
        self,
        state: _ShardState,
        images: Iterator[tuple[Tile, TileImage | RejectedScene]],
        annotations: Mapping[str, Array],
    ) -> None:
        try:
            with state.measure("load"):
                model = self._model
            with self._track_compilation(state), state.measure("dispatch_cpu", time.thread_time):
                for output in model.run(_build_requests(state, images, annotations)):
                    state.usage.step_seconds["device"] += output.device_seconds
                    state.outputs.put(output)
        finally:
            state.outputs.put(None)

    @contextmanager
    def _track_compilation(self, state: _ShardState) -> Iterator[None]:
        compiled = self.get_compiled_forward(self._model)
        if compiled is None:
            yield
            return
        compiled.remaining_tile_count = state.request.remaining_tile_count
        if state.request.compiler_artifacts:
            compiled.import_artifacts(state.request.compiler_artifacts)
        previous_seconds = compiled.compile_seconds
        yield
        state.usage.step_seconds["compile"] = compiled.compile_seconds - previous_seconds
        state.usage.compiled_shapes.update(compiled.compiled_shapes)
        state.usage.compile_failures.update(filter(None, [compiled.failure]))
        state.compiler_artifacts = compiled.export_artifacts()

    def _finish_usage(self, usage: InferenceUsage, tile_count: int) -> InferenceUsage:
        with self._lock:
            previous_time, self._last_report_time = self._last_report_time, time.monotonic()
            if self._hardware.device.type == "cuda":
                usage.gpu_seconds = self._last_report_time - previous_time
        usage.devices.add(self._hardware.device_name)
        usage.precisions.add(self.get_precision(self._hardware))
        usage.tile_count = tile_count
        return usage


def _build_requests(
    state: _ShardState,
    images: Iterator[tuple[Tile, TileImage | RejectedScene]],
    annotations: Mapping[str, Array],
) -> Iterator["TileRequest"]:
    """Yield a request for each tile that needs the model, and record the others in `state`."""
    from alround.inference.batching import TileRequest

    for _ in state.request.tiles:
        with state.measure("read_wait"):
            tile, image = next(images)
        if isinstance(image, RejectedScene):
            state.rejects[image.scene] = image
        elif image.empty:
            state.empty_keys.append(tile.key)
        else:
            yield TileRequest(key := tile.key, image, annotations.get(key))
    next(images, None)  # releases the last tiles' memory
