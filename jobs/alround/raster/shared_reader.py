"""Reads tiles ahead of a model, on all of a worker's cores, into shared memory."""

import mmap
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from threading import Event
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.core.scenes import RejectedScene, Tile
from alround.core.tile_image import TileImage
from alround.iteration import batched
from alround.raster import tile_reader
from alround.raster.reader_process import ReaderPool

# More processes than cores, since each spends much of its time waiting for storage.
PROCESSES_PER_CORE = 3
MAX_PROCESSES = 16
MAX_BUFFER_BYTES = 1 << 30
MAX_SEGMENT_TILES = 16
# Segments in addition to one per process. They hold tiles that are waiting for the model.
SPARE_SEGMENTS = 2
PLANE_COUNT = 4  # red, green, blue and validity


class _Destination(NamedTuple):
    """Consecutive slots of the buffer, for tiles of one scene."""

    descriptor: int
    slot_bytes: int
    first_slot_index: int
    tiles: Sequence[Tile]

    def get_planes(self, buffer: mmap.mmap, index: int) -> Array:
        view = self.tiles[index].view
        offset = (self.first_slot_index + index) * self.slot_bytes
        return np.ndarray((PLANE_COUNT, view.height, view.width), np.uint8, buffer, offset)


class _SegmentRead(NamedTuple):
    destinations: list[_Destination]
    rejects: Future[list[RejectedScene | None]]
    consumed: Event


class SharedTileReader:
    """A ring of segments. A subprocess fills each as soon as its previous tiles are consumed."""

    def __init__(self, cpu_count: int, max_tile_pixels: int) -> None:
        process_count = min(PROCESSES_PER_CORE * cpu_count, MAX_PROCESSES)
        self._slot_bytes = PLANE_COUNT * max_tile_pixels
        segment_count = process_count + SPARE_SEGMENTS
        slot_count = MAX_BUFFER_BYTES // self._slot_bytes
        self._tiles_per_segment = min(max(1, slot_count // segment_count), MAX_SEGMENT_TILES)
        self._descriptor = _create_anonymous_file()
        os.ftruncate(self._descriptor, segment_count * self._tiles_per_segment * self._slot_bytes)
        self._buffer = mmap.mmap(self._descriptor, 0)
        self._processes = ReaderPool([self._descriptor])
        self._threads = ThreadPoolExecutor(process_count)
        self._consumed_events: list[Event | None] = [None] * segment_count
        self._next_segment_index = 0

    def read(self, tiles: Sequence[Tile]) -> Iterator[tuple[Tile, TileImage | RejectedScene]]:
        """Start reading `tiles`, and return an iterator over them, in order.

        An image is valid until the iterator advances. Calls must not be concurrent, and their
        iterators must be exhausted in the order of the calls.
        """
        reads = [self._submit_segment(batch) for batch in batched(tiles, self._tiles_per_segment)]
        return (result for read in reads for result in self._iter_images(read))

    def close(self) -> None:
        self._threads.shutdown()
        self._processes.stop()
        os.close(self._descriptor)

    def _submit_segment(self, tiles: Sequence[Tile]) -> _SegmentRead:
        segment_index = self._next_segment_index
        self._next_segment_index = (segment_index + 1) % len(self._consumed_events)
        destinations = []
        slot_index = segment_index * self._tiles_per_segment
        # One thread reads each run: neighbouring tiles share requests and decoded blocks.
        for run in tile_reader.group_by_scene(tiles, len(tiles)):
            destinations.append(_Destination(self._descriptor, self._slot_bytes, slot_index, run))
            slot_index += len(run)
        previous_consumed = self._consumed_events[segment_index]
        rejects = self._threads.submit(self._fill_segment, destinations, previous_consumed)
        consumed = Event()
        self._consumed_events[segment_index] = consumed
        return _SegmentRead(destinations, rejects, consumed)

    def _fill_segment(
        self, destinations: list[_Destination], previous_consumed: Event | None
    ) -> list[RejectedScene | None]:
        if previous_consumed:
            previous_consumed.wait()
        requests = [(destination.tiles[0].scene.name, destination) for destination in destinations]
        return self._processes.run(_read_into_buffer, requests)

    def _iter_images(self, read: _SegmentRead) -> Iterator[tuple[Tile, TileImage | RejectedScene]]:
        for destination, reject in zip(read.destinations, read.rejects.result(), strict=True):
            for index, tile in enumerate(destination.tiles):
                planes = destination.get_planes(self._buffer, index)
                yield tile, reject or TileImage.from_planes(planes)
        read.consumed.set()


def _create_anonymous_file() -> int:
    """A memfd, unlike /dev/shm, has no size limit in a container and cannot outlive its worker."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("alround-tiles")
    with tempfile.TemporaryFile() as file:  # macOS
        return os.dup(file.fileno())


@cache
def _map_buffer(descriptor: int) -> mmap.mmap:
    return mmap.mmap(descriptor, 0)


def _read_into_buffer(destination: _Destination) -> RejectedScene | None:
    """Copy the tiles' images to shared memory. Runs in a reader process."""
    images = tile_reader.read_tiles(destination.tiles)
    if isinstance(images, RejectedScene):
        return images
    for index, image in enumerate(images):
        image.copy_to_planes(destination.get_planes(_map_buffer(destination.descriptor), index))
    return None
