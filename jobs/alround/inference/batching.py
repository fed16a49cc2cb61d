"""Groups tiles into batches of one padded shape, and keeps a device supplied with them."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from alround.arrays import Array
from alround.core.tile_image import TileImage
from alround.errors import AlroundError
from alround.inference.hardware import BatchParameters
from alround.inference.resampling import compute_area_taps, resize_images
from alround.inference.shapes import TOKEN_PX, Shape, compute_padded_shape

# Of a batch before resizing, which bounds pinned host memory: eight of the largest tiles.
MAX_STAGED_PIXELS = 8 * 4096 * 4096


class TileRequest(NamedTuple):
    key: str
    image: TileImage  # copied before the next request is read, so its memory may be reused
    annotations: Array | None = None  # what the model needs besides pixels: prompts, or masks


class StagedTile(NamedTuple):
    key: str
    planes: Tensor  # (4, H, W) uint8 on the host: RGB and validity
    input_shape: Shape
    annotations: Array | None

    @property
    def shape(self) -> Shape:
        return self.planes.shape[1], self.planes.shape[2]


def upload_array(array: Array, device: torch.device) -> Tensor:
    """Return `array` on `device`. From pinned memory, the copy does not wait for the device."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


@dataclass(frozen=True)
class TileBatch:
    """Tiles on the device, each at the top left of its row in `planes`."""

    tiles: Sequence[StagedTile]
    planes: Tensor  # (B, 4, H, W) uint8, undefined outside each tile
    padded_shape: Shape
    parameters: BatchParameters

    @property
    def input_shapes(self) -> list[Shape]:
        return [tile.input_shape for tile in self.tiles]

    @cached_property
    def tile_sizes(self) -> Tensor:
        """(B, 2) rows and columns, in each tile's own pixels."""
        return upload_array(np.array([tile.shape for tile in self.tiles]), self.planes.device)

    def resize_colours(self, shapes: Sequence[Shape], padded_shape: Shape) -> tuple[Tensor, Tensor]:
        """Return (B, 3, *padded_shape) float32 RGB, each tile at its shape, and (B, 2) `shapes`."""
        return self._resize(self.planes[:, :3], np.array(shapes), padded_shape)

    def compute_valid_fractions(self) -> Tensor:
        """Return (B, token count): the fraction of valid pixels in each token, 0 on padding."""
        rows, cols = self.padded_shape
        fractions, _ = self._resize(
            self.planes[:, 3:],
            np.array(self.input_shapes) // TOKEN_PX,
            (rows // TOKEN_PX, cols // TOKEN_PX),
            compute_taps=compute_area_taps,
        )
        return fractions.flatten(1)

    def _resize(
        self, planes: Tensor, shapes: Array, padded_shape: Shape, **options: Any
    ) -> tuple[Tensor, Tensor]:
        max_scale = (np.array([tile.shape for tile in self.tiles]) / shapes).max()
        sizes = upload_array(shapes, planes.device)
        resized = resize_images(planes, self.tile_sizes, sizes, padded_shape, max_scale, **options)
        return resized, sizes


class BatchOutput(NamedTuple):
    tiles: Sequence[StagedTile]
    arrays: list[Array]  # on the host, each with a row for each tile
    device_seconds: float

    @property
    def keys(self) -> list[str]:
        return [tile.key for tile in self.tiles]


def require_finite(is_finite: bool, field: str) -> None:
    """Raise `AlroundError` for the model in the spec's `field`, so that no cache stores it."""
    if not is_finite:
        raise AlroundError(
            f"{field} gave NaN or infinity. Check that its weights are finite, and that it does "
            "not overflow in float16."
        )


class BatchRunner:
    """Launches each batch before it waits for the previous one, so that a GPU never idles."""

    def __init__(
        self,
        forward: Callable[[TileBatch], Sequence[Tensor]],
        get_input_shape: Callable[[TileRequest], Shape],
        device: torch.device,
        parameters: BatchParameters,
        fixed_shape: Shape | None = None,
    ) -> None:
        """With `fixed_shape`, every tile is padded to that."""
        self._forward, self._get_input_shape = forward, get_input_shape
        self._device, self._fixed_shape = device, fixed_shape
        self._is_cuda = device.type == "cuda"
        self.parameters = parameters

    def run(self, requests: Iterable[TileRequest]) -> Iterator[BatchOutput]:
        """Yield the output of every request, in batches, in no particular order."""
        in_flight: deque[Callable[[], BatchOutput]] = deque()
        for tiles in self._group_by_shape(requests):
            for wait_for_output in self._launch_within_memory(tiles):
                in_flight.append(wait_for_output)
                if len(in_flight) > self._is_cuda:
                    yield in_flight.popleft()()
        for wait_for_output in in_flight:
            yield wait_for_output()

    def run_batch(self, tiles: Sequence[StagedTile], parameters: BatchParameters) -> BatchOutput:
        """Return the output of one batch, computed with other `parameters`."""
        return self._launch(tiles, parameters)()

    def stage_tile(self, request: TileRequest) -> StagedTile:
        """Return a copy of `request` in memory that the device can read asynchronously."""
        shape = request.image.valid.shape
        planes = torch.empty(4, *shape, dtype=torch.uint8, pin_memory=self._is_cuda)
        request.image.copy_to_planes(planes.numpy())
        return StagedTile(request.key, planes, self._get_input_shape(request), request.annotations)

    def upload(self, tiles: Sequence[StagedTile], parameters: BatchParameters) -> TileBatch:
        """Return `tiles`, which share a padded shape, as one batch on the device."""
        rows, cols = np.max([tile.shape for tile in tiles], axis=0).tolist()
        planes = torch.empty(len(tiles), 4, rows, cols, dtype=torch.uint8, device=self._device)
        for target, tile in zip(planes, tiles, strict=True):
            target[:, : tile.shape[0], : tile.shape[1]].copy_(tile.planes, non_blocking=True)
        return TileBatch(tiles, planes, self._get_padded_shape(tiles[0], parameters), parameters)

    def _get_padded_shape(self, tile: StagedTile, parameters: BatchParameters) -> Shape:
        if self._fixed_shape:
            return self._fixed_shape
        is_padded = parameters.static_shapes
        return compute_padded_shape(tile.input_shape) if is_padded else tile.input_shape

    def _group_by_shape(self, requests: Iterable[TileRequest]) -> Iterator[list[StagedTile]]:
        pending: dict[Shape, list[StagedTile]] = defaultdict(list)
        for tile in map(self.stage_tile, requests):
            shape = self._get_padded_shape(tile, self.parameters)
            pending[shape].append(tile)
            is_full = len(pending[shape]) >= self.parameters.get_tile_count(shape)
            pixel_count = sum(math.prod(staged.shape) for staged in pending[shape])
            if is_full or pixel_count >= MAX_STAGED_PIXELS:
                yield pending.pop(shape)
        yield from pending.values()

    def _launch_within_memory(self, tiles: list[StagedTile]) -> Iterator[Callable[[], BatchOutput]]:
        """After the device runs out of memory, batches stay smaller."""
        while tiles:
            shape = self._get_padded_shape(tiles[0], self.parameters)
            tile_count = self.parameters.get_tile_count(shape)
            try:
                wait_for_output = self._launch(tiles[:tile_count], self.parameters)
            except torch.OutOfMemoryError as error:
                if self.parameters.halve_memory() == self.parameters:
                    raise AlroundError(
                        "the GPU ran out of memory on a single tile. "
                        "Use a smaller model, or a larger GPU."
                    ) from error
                self.parameters = self.parameters.halve_memory()
            else:
                tiles = tiles[tile_count:]
                yield wait_for_output

    def _launch(
        self, tiles: Sequence[StagedTile], parameters: BatchParameters
    ) -> Callable[[], BatchOutput]:
        """Queue a batch and the copy of its output. Return a function that waits for both."""
        timer = DeviceTimer(self._is_cuda)
        with torch.inference_mode():
            outputs = self._forward(self.upload(tiles, parameters))
            outputs = [output.to("cpu", non_blocking=True) for output in outputs]
        timer.stop()

        def wait_for_output() -> BatchOutput:
            seconds = timer.wait_for_seconds()
            return BatchOutput(tiles, [output.numpy() for output in outputs], seconds)

        return wait_for_output


class DeviceTimer:
    """Times the work that is queued between its construction and `stop`."""

    def __init__(self, is_cuda: bool) -> None:
        self._is_cuda = is_cuda
        self._start = self._end = self._record_time()

    def stop(self) -> None:
        self._end = self._record_time()

    def wait_for_seconds(self) -> float:
        """Wait for the timed work to finish, and return its duration in seconds."""
        if not self._is_cuda:
            return float(self._end - self._start)
        self._end.synchronize()
        return float(self._start.elapsed_time(self._end)) / 1000

    def _record_time(self) -> Any:
        if not self._is_cuda:
            return time.perf_counter()
        # A blocking event sleeps. Any other spins on a core that the readers need.
        event = torch.cuda.Event(enable_timing=True, blocking=True)
        event.record()
        return event
