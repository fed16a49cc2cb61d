"""Runs a model over an entire archive, and indexes its shards by partition on the workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.compute.cached_inference import InferenceJob, compute_tiles, update_index_files
from alround.compute.partitions import compute_partition_size
from alround.compute.runner import Runner
from alround.compute.tile_set import CacheCounts, TileFilter, TileSet
from alround.core.scenes import Tile
from alround.errors import StaleInputError
from alround.filesystem.location import Location
from alround.store.index import find_shards
from alround.store.work_files import ArchiveIndex, read_columns, write_columns

CACHED_PARTITION_COUNT = 4


class ArchiveResult(NamedTuple):
    tiles: TileSet  # without the scenes that proved unreadable
    archive_index: ArchiveIndex
    counts: CacheCounts


class _IndexedPartition(NamedTuple):
    partition_index: int
    file: Location
    stored_count: int
    empty_count: int
    missing_count: int


def compute_archive(
    job: InferenceJob,
    tiles: TileSet,
    work_directory: Location,
    runner: Runner,
    tile_filter: TileFilter | None = None,
    report_progress: Callable[[int, int], None] = lambda finished_count, total_count: None,
) -> ArchiveResult:
    """Index the usable tiles that pass `tile_filter`, computing those that `job.directory` lacks.

    Every scene is opened or rejected already.
    """
    partition_size = compute_partition_size(tiles.grid.number_count)
    task = _IndexingTask(job.directory, work_directory / "shards", partition_size, tile_filter)

    def index_partitions(tiles: TileSet) -> list[_IndexedPartition]:
        update_index_files(job.directory, runner.select_for_metadata(tiles).executor)
        return [part for parts in runner.map_metadata("index", task, tiles) for part in parts]

    partitions = index_partitions(tiles)
    cached_count = sum(partition.stored_count for partition in partitions)
    missing_count = sum(partition.missing_count for partition in partitions)
    tiles, computed_count = compute_tiles(
        job,
        tiles,
        missing_count,
        _build_tile_reader(tiles, partitions),
        runner,
        lambda count: report_progress(cached_count + count, cached_count + missing_count),
    )
    if missing_count:
        partitions = index_partitions(tiles)
        if any(partition.missing_count for partition in partitions):
            raise StaleInputError(f"{job.directory}: a shard was deleted or is corrupt")
    index = ArchiveIndex(
        job.directory,
        partition_size,
        task.output_directory,
        np.array([partition.partition_index for partition in partitions], int),
        np.array([partition.file.name for partition in partitions], bytes),
    )
    empty_count = sum(partition.empty_count for partition in partitions)
    counts = CacheCounts(computed_count, cached_count, empty_count)
    return ArchiveResult(tiles, index, counts)


def _build_tile_reader(
    tiles: TileSet, partitions: list[_IndexedPartition]
) -> Callable[[Sequence[int]], list[Tile]]:
    """Return a function from positions among the missing tiles to those tiles."""
    start_positions = np.cumsum([0, *(partition.missing_count for partition in partitions)])
    tiles = replace(tiles.take(np.arange(0)), is_closed=False, archive_index=None)

    @lru_cache(CACHED_PARTITION_COUNT)
    def load_missing_tiles(offset: int) -> TileSet:
        columns = read_columns(partitions[offset].file)
        return tiles.build_partition(columns["number"][columns["shard"] == ""]).load()

    def read_tiles(positions: Sequence[int]) -> list[Tile]:
        offsets = np.searchsorted(start_positions, positions, "right") - 1
        indices = positions - start_positions[offsets]
        return [
            load_missing_tiles(offset).get_tile(index)
            for offset, index in zip(offsets.tolist(), indices.tolist(), strict=True)
        ]

    return read_tiles


@dataclass(frozen=True)
class _IndexingTask:
    """Joins a group of partitions with the cache's index files, which needs no shuffle."""

    shard_directory: Location
    output_directory: Location
    partition_size: int
    tile_filter: TileFilter | None

    def __call__(self, tiles: TileSet) -> list[_IndexedPartition]:
        indices = np.flatnonzero(self.tile_filter(tiles) if self.tile_filter else tiles.usable_mask)
        keys = [tiles.get_tile(index).key for index in indices.tolist()]
        shard_by_key = find_shards(self.shard_directory, keys) if keys else {}
        shard_refs = list(map(shard_by_key.get, keys))
        columns = {
            "number": tiles.table.numbers[indices],
            "shard": np.array([ref.shard.name if ref else "" for ref in shard_refs], object),
            "empty": np.array([bool(ref and ref.empty) for ref in shard_refs], bool),
        }
        partition_indices = columns["number"] // self.partition_size
        return [
            self._write_partition(index, columns, partition_indices == index)
            for index in np.unique(partition_indices).tolist()
        ]

    def _write_partition(
        self, partition_index: int, group_columns: dict[str, Array], row_mask: Array
    ) -> _IndexedPartition:
        columns = {name: values[row_mask] for name, values in group_columns.items()}
        stored_mask = columns["shard"] != ""
        counts = (int(mask.sum()) for mask in (stored_mask, columns["empty"], ~stored_mask))
        file = write_columns(self.output_directory, columns)
        return _IndexedPartition(partition_index, file, *counts)
