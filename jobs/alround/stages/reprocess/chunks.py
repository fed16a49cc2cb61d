"""Divides scenes into chunks: squares of tiles whose results depend on no other scene."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array, concatenate_ranges, find_sorted
from alround.compute.tile_set import TileSet
from alround.executor.interface import Executor
from alround.filesystem.location import Location
from alround.geometry.raster_header import RasterHeader
from alround.hashing import hash_bytes, hash_values
from alround.iteration import batched
from alround.store.chunks import ChunkDetections, ChunkFile, describe_chunk_files, read_chunks

CHUNK_SIDE_TILES = 32
FILES_PER_TASK = 256


class StoredChunk(NamedTuple):
    key: str
    location: Location


@dataclass(frozen=True)
class ChunkTable:
    """A row for each chunk, by scene and then in row-major order."""

    scene_indices: Array  # into the `TileGrid`
    rectangles: Array  # (C, 4) first column, first row, end column and end row of its tiles
    keys: Array  # bytes, which change only with the chunk's own inputs
    # The rest describe the stored results.
    locations: Array  # of files, or None if not stored
    detection_counts: Array
    extents: Array  # (C, 4) the xyxy in scene pixels that contains the detections, or NaN

    @property
    def tile_counts(self) -> Array:
        return np.asarray((self.rectangles[:, 2:] - self.rectangles[:, :2]).prod(axis=1))

    @property
    def stored_mask(self) -> Array:
        return np.asarray(self.locations.astype(bool))

    def take(self, index: Array) -> "ChunkTable":
        return ChunkTable(**{name: values[index] for name, values in vars(self).items()})

    def get_stored_chunk(self, index: int) -> StoredChunk:
        return StoredChunk(self.keys[index].decode(), self.locations[index])

    def with_files(self, files: Iterable[ChunkFile]) -> "ChunkTable":
        """Return a table in which the chunks that `files` hold are stored."""
        locations, counts = self.locations.copy(), self.detection_counts.copy()
        extents, order = self.extents.copy(), np.argsort(self.keys)
        sorted_keys = self.keys[order]
        for file in files:
            found_mask, positions = find_sorted(sorted_keys, file.keys)
            rows = order[positions]
            locations[rows] = file.location
            counts[rows], extents[rows] = file.counts[found_mask], file.extents[found_mask]
        return replace(self, locations=locations, detection_counts=counts, extents=extents)


def list_chunks(tiles: TileSet, scene_digests: Mapping[str, str]) -> ChunkTable:
    """Return the chunks of the opened scenes, none of them stored.

    `scene_digests` identifies any other input that differs by scene, such as predictions.
    """
    grid = tiles.grid
    usable_mask = np.array([scene.name not in tiles.rejects for scene in grid.scenes])
    chunk_grid_sizes = -(-grid.grid_sizes // CHUNK_SIDE_TILES)
    chunk_counts = chunk_grid_sizes.prod(axis=1) * usable_mask
    scene_indices = np.repeat(np.arange(len(chunk_counts)), chunk_counts)
    positions = concatenate_ranges(0 * chunk_counts, chunk_counts)
    rows, columns = np.divmod(positions, chunk_grid_sizes[scene_indices, 0])
    starts = np.column_stack([columns, rows]) * CHUNK_SIDE_TILES
    ends = np.minimum(starts + CHUNK_SIDE_TILES, grid.grid_sizes[scene_indices])
    rectangles = np.hstack([starts, ends])

    scene_keys = np.array(list(_iter_scene_keys(tiles, scene_digests)), bytes)[scene_indices]
    keys = np.fromiter(
        (hash_bytes(key + row.tobytes()) for key, row in zip(scene_keys, rectangles, strict=True)),
        "S20",
    )
    locations, extents = np.full(len(keys), None), np.full((len(keys), 4), np.nan)
    return ChunkTable(scene_indices, rectangles, keys, locations, np.zeros(len(keys), int), extents)


def find_stored_chunks(chunks: ChunkTable, directory: Location, executor: Executor) -> ChunkTable:
    """Return `chunks` with the results that `directory` has."""
    files = directory.list_files()
    results = executor.select_for_files(len(files)).map(
        partial(describe_chunk_files, directory), batched(files, FILES_PER_TASK)
    )
    return chunks.with_files(file for group in results for file in group)


def iter_stored_chunks(chunks: Sequence[StoredChunk]) -> Iterator[dict[str, ChunkDetections]]:
    """Yield the detections of `chunks` by key, one file at a time."""
    keys_by_location = defaultdict(list)
    for key, location in chunks:
        keys_by_location[location].append(key)
    return (read_chunks(location, keys) for location, keys in keys_by_location.items())


def read_stored_chunks(chunks: Sequence[StoredChunk]) -> dict[str, ChunkDetections]:
    return {key: part for by_key in iter_stored_chunks(chunks) for key, part in by_key.items()}


def split_by_size(sizes: Array, max_size: int, end_mask: Array | None = None) -> list[Array]:
    """Return runs of indices whose `sizes` total at most `max_size`, or that have one index.

    A run also ends after each index in `end_mask`.
    """
    starts, total_size = [], 0
    for index, size in enumerate(sizes.tolist()):
        if index and (
            total_size + size > max_size or (end_mask is not None and end_mask[index - 1])
        ):
            starts.append(index)
            total_size = 0
        total_size += size
    return np.split(np.arange(len(sizes)), starts) if len(sizes) else []


def hash_header(header: RasterHeader) -> str:
    """Return a digest that is equal whether the header was read from its file or from the cache."""
    return hash_values(json.loads(json.dumps(header._replace(date=None)), parse_int=float))


def _iter_scene_keys(tiles: TileSet, scene_digests: Mapping[str, str]) -> Iterator[str]:
    grid = tiles.grid
    tilings = np.hstack([grid.sizes, grid.window_sizes, grid.strides, grid.max_offsets])
    area_digests = [hash_bytes(b"".join(shapely.to_wkb(shapes))) for shapes in grid.areas]
    cropped_mask = grid.tile_counts < grid.grid_sizes.prod(axis=1)
    prompts = tiles.prompts.by_scene if tiles.prompts else {}
    for index, scene in enumerate(grid.scenes):
        opened_scene = tiles.opened_scenes.get(scene.name)
        yield hash_values(
            scene.name,
            opened_scene and opened_scene.profile,
            hash_header(scene.header),
            tilings[index].tolist(),
            area_digests if cropped_mask[index] else None,
            hash_bytes(prompts[scene.name].tobytes()) if scene.name in prompts else None,
            scene_digests.get(scene.name),
        )
