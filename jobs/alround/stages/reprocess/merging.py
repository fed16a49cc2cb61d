"""Runs a predictor over chunks, merges the detections across tile seams, and gives each an id."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.compute.partitions import compute_partition_size
from alround.compute.runner import LoadedTile, Runner, iter_batches
from alround.compute.tile_set import TileSet
from alround.core.proposals import Proposals
from alround.core.tile_grid import TileGrid
from alround.detectors.interface import Predictor
from alround.errors import StorageError
from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.geometry.seams import EDGE_MARGIN_PX, find_linked_boxes, match_seams, merge_seams
from alround.geometry.windows import Window
from alround.hashing import hash_bytes, hash_values
from alround.iteration import LazyMap
from alround.stages.reprocess.chunks import ChunkTable, split_by_size
from alround.store.chunks import ID_DTYPE, ChunkDetections, ChunkFile, write_chunks

MAX_TILES_PER_TASK = 1024
# How far beyond its chunk an object is followed, which bounds a task's memory.
MAX_HALO_TILES = 32
OUTWARD_SIGNS = np.array([-1, -1, 1, 1])  # of a rectangle's four sides
NO_PROPOSALS = Proposals.of(np.zeros((0, 4)), [], np.zeros((0, 1)))

TileDetections = tuple[Window, Instances]  # in scene pixels


class _MergingRequest(NamedTuple):
    tiles: TileSet  # can load the chunks' tiles and their halos
    chunks: ChunkTable  # whose `scene_indices` are those of `tiles`


@dataclass(frozen=True)
class MergingTask:
    """Of the chunks that detect an object, the one that has its best box reports it."""

    predictor: Predictor
    reads_proposals: bool
    classes: Sequence[str]
    directory: Location
    fallback_directory: Location  # since a shared cache may be read-only

    def __call__(self, request: _MergingRequest) -> ChunkFile:
        tiles, chunks = request
        by_number = dict(self._iter_detections(tiles, _list_numbers(tiles.grid, chunks)))
        rows = zip(chunks.keys.astype(str), chunks.scene_indices, chunks.rectangles, strict=True)
        results = {
            str(key): self._merge_chunk(tiles, scene_index, rectangle, by_number)
            for key, scene_index, rectangle in rows
        }
        try:
            return write_chunks(self.directory, results)
        except StorageError:
            return write_chunks(self.fallback_directory, results)

    def _merge_chunk(
        self,
        tiles: TileSet,
        scene_index: int,
        rectangle: Array,
        by_number: dict[int, TileDetections | None],
    ) -> ChunkDetections:
        """Grow a halo until it has every tile that can affect the chunk's objects.

        The result then equals that of merging the entire scene at once.
        """
        grid, scene = tiles.grid, tiles.grid.scenes[scene_index]
        own_numbers = _list_rectangle(grid, scene_index, rectangle)
        loaded, is_first = rectangle, True
        while True:
            numbers = _list_rectangle(grid, scene_index, loaded)
            missing_numbers = [number for number in numbers.tolist() if number not in by_number]
            by_number.update(self._iter_detections(tiles, np.array(missing_numbers, int)))
            views = {number: view for number in numbers.tolist() if (view := by_number[number])}
            tile_views = list(views.values())
            box_numbers = np.repeat(list(views), [len(boxes.xyxy) for _, boxes in tile_views])
            own_mask = np.isin(box_numbers, own_numbers)
            if not own_mask.any():
                return ChunkDetections.concatenate([])
            # The chunk's own boxes alone show that it needs a halo.
            matches = [] if is_first else match_seams(scene.window, tile_views)
            xyxy = np.vstack([boxes.xyxy for _, boxes in tile_views])
            linked_xyxy = xyxy[find_linked_boxes(matches, own_mask)]
            required = _find_touching_tiles(grid, scene_index, linked_xyxy)
            grown = _grow_halo(rectangle, loaded, required, grid.grid_sizes[scene_index])
            if (grown == loaded).all():
                break
            loaded, is_first = grown, False
        merged, indices = merge_seams(scene.window, tile_views, None if is_first else matches)
        merged = merged._replace(scores=merged.scores.round(6)).take(own_mask[indices])
        tile_positions = box_numbers[indices[own_mask[indices]]] - grid.first_numbers[scene_index]
        return ChunkDetections(
            compute_ids(scene.name, tile_positions, merged, self.classes), merged
        )

    def _iter_detections(
        self, tiles: TileSet, numbers: Array
    ) -> Iterator[tuple[int, TileDetections | None]]:
        """Yield None for every tile, and then the detections of the usable ones."""
        if not len(numbers):
            return
        yield from dict.fromkeys(numbers.tolist()).items()
        tiles = tiles.load_tiles(numbers)
        indices = tiles.filter_usable(tiles.table.find_numbers(numbers))
        batches = (
            iter_batches(tiles, dict.fromkeys(indices))
            if self.reads_proposals
            else (
                [LoadedTile(i, int(tiles.table.numbers[i]), tiles.get_tile(i), NO_PROPOSALS, None)]
                for i in indices
            )
        )
        for batch in batches:
            for item, boxes in zip(batch, self.predictor.predict(batch), strict=True):
                view = item.tile.view
                yield item.number, (view.window, boxes.transform(view.to_scene))


def merge_chunks(
    task: MergingTask, tiles: TileSet, chunks: ChunkTable, runner: Runner
) -> ChunkTable:
    """Return `chunks` with all of them stored. A killed run loses only its unfinished tasks."""
    missing = chunks.take(~chunks.stored_mask)
    tile_counts = missing.tile_counts
    max_size = min(MAX_TILES_PER_TASK, compute_partition_size(max(1, int(tile_counts.sum()))))
    groups = split_by_size(tile_counts, max_size)

    def build_request(indices: Array) -> _MergingRequest:
        group = missing.take(indices)
        numbers = _list_numbers(tiles.grid, group, MAX_HALO_TILES)
        _, scene_indices = np.unique(group.scene_indices, return_inverse=True)
        group = replace(group, scene_indices=scene_indices)
        return _MergingRequest(tiles.build_partition(numbers).known_tiles, group)

    group_sizes = [int(tile_counts[indices].sum()) for indices in groups]
    requests = LazyMap(build_request, groups)
    return chunks.with_files(runner.map_inputs("reprocess", task, requests, group_sizes))


def compute_ids(
    scene_name: str, tile_positions: Array, boxes: Instances, classes: Sequence[str]
) -> Array:
    """Return a distinct id for each box, from its scene, class, bounds and tile in the scene."""
    prefixes = {
        index: hash_values(scene_name, classes[index]).encode()
        for index in np.unique(boxes.classes).tolist()
    }
    rows = np.column_stack([tile_positions, np.rint(boxes.xyxy * 100)]).astype("<i8")
    ids: dict[str, None] = {}
    for class_index, row in zip(
        boxes.classes.tolist(), rows.view("V40").ravel().tolist(), strict=True
    ):
        digest = hash_bytes(prefixes[class_index] + row)
        while digest in ids:  # two shapes can have the same bounds
            digest = hash_bytes(digest.encode())
        ids[digest] = None
    return np.array([f"d{digest}" for digest in ids], ID_DTYPE)


def _list_numbers(grid: TileGrid, chunks: ChunkTable, halo_tiles: int = 0) -> Array:
    grid_sizes = grid.grid_sizes[chunks.scene_indices]
    rectangles = _grow_rectangles(chunks.rectangles, grid_sizes, halo_tiles)
    rows = zip(chunks.scene_indices, rectangles, strict=True)
    return np.unique(np.concatenate([_list_rectangle(grid, *row) for row in rows]))


def _list_rectangle(grid: TileGrid, scene_index: int, rectangle: Array) -> Array:
    """Return the increasing tile numbers in `rectangle`."""
    row_starts = np.arange(*rectangle[1::2]) * grid.grid_sizes[scene_index, 0]
    positions = row_starts[:, None] + np.arange(*rectangle[::2])
    return np.asarray(grid.first_numbers[scene_index] + positions.ravel())


def _grow_rectangles(rectangles: Array, grid_sizes: Array, tile_counts: Array | int) -> Array:
    return np.asarray((rectangles + tile_counts * OUTWARD_SIGNS).clip(0, np.tile(grid_sizes, 2)))


def _grow_halo(rectangle: Array, loaded: Array, required: Array, grid_size: Array) -> Array:
    """Return `loaded` grown to `required`. A side's depth at least doubles, to take few passes."""
    shortfalls = (required - loaded) * OUTWARD_SIGNS
    depths = (loaded - rectangle) * OUTWARD_SIGNS
    depths += np.where(shortfalls > 0, np.maximum(shortfalls, depths), 0)
    return _grow_rectangles(rectangle, grid_size, depths.clip(max=MAX_HALO_TILES))


def _find_touching_tiles(grid: TileGrid, scene_index: int, xyxy: Array) -> Array:
    """Return the rectangle of the tiles that come near the bounds of all `xyxy`."""
    minimum = xyxy[:, :2].min(axis=0) - EDGE_MARGIN_PX
    maximum = xyxy[:, 2:].max(axis=0) + EDGE_MARGIN_PX
    stride, max_offset = grid.strides[scene_index], grid.max_offsets[scene_index]
    starts = np.ceil((minimum - grid.window_sizes[scene_index]) / stride)
    ends = np.where(maximum >= max_offset, grid.grid_sizes[scene_index], maximum // stride + 1)
    return np.concatenate([starts.clip(min=0), ends]).astype(int)
