"""A run's intermediate files, one for each partition. They are deleted when it has published."""

import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from alround.arrays import Array, find_sorted
from alround.core.shard_index import NO_SHARD, ShardIndex
from alround.errors import CorruptFileError, NotFoundError, StaleInputError
from alround.filesystem.location import MAX_CONCURRENT_REQUESTS, Location
from alround.hashing import hash_bytes
from alround.store.formats import read_parquet, to_parquet

Columns = dict[str, Array]


def write_columns(directory: Location, columns: Columns, name: str | None = None) -> Location:
    """Store arrays of equal length, of one or two dimensions. The default name is their digest."""
    arrays = {
        column: pa.array(values) if values.ndim == 1 else _to_list_array(values)
        for column, values in columns.items()
    }
    content = to_parquet(pa.table(arrays))
    location = directory / (name or f"{hash_bytes(content)}.parquet")
    location.write(content)
    return location


def read_columns(location: Location, names: list[str] | None = None) -> Columns:
    """Return what `write_columns` stored. A corrupt file is deleted, so a restart rewrites it."""
    try:
        table = read_parquet(location, names)
    except (CorruptFileError, NotFoundError) as error:
        location.delete()
        raise StaleInputError(str(error)) from error
    return {name: _to_array(table[name].combine_chunks()) for name in table.column_names}


def delete_work_files(directory: Location) -> None:
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
        list(threads.map(lambda file: (directory / file.name).delete(), directory.list_files()))


@contextmanager
def open_temporary_directory(parent: Location, command: str) -> Iterator[Location]:
    """Yield a work directory for one run of a command, and then delete it."""
    directory = parent / f"{command}_{uuid.uuid4().hex}"  # no round has such a name
    try:
        yield directory
    finally:
        delete_work_files(directory)
        if not directory.is_remote:  # its empty directories would accumulate
            shutil.rmtree(directory.uri, ignore_errors=True)


@dataclass(frozen=True)
class ArchiveIndex:
    """The shard of each of an archive's tiles, in one directory of the cache.

    A partition's file has the columns `number`, `shard` (a file name, or "" for a tile that is not
    computed yet) and `empty`.
    """

    shard_directory: Location
    partition_size: int  # partition i has the tile numbers from i times this
    directory: Location  # of the partitions' files
    # Arrays, so that Ray tasks share them without unpickling.
    partition_indices: Array  # increasing
    file_names: Array  # bytes

    def take(self, numbers: Array) -> "ArchiveIndex":
        """Return the part that covers `numbers`."""
        _, rows = find_sorted(self.partition_indices, np.unique(numbers // self.partition_size))
        return replace(
            self, partition_indices=self.partition_indices[rows], file_names=self.file_names[rows]
        )

    def get_shard(self, number: int) -> Location:
        """Return one tile's shard. Quick for consecutive calls within a partition."""
        (file_name,) = self.take(np.array([number])).file_names
        name_by_number = _read_shard_names(self.directory / file_name.decode())
        return self.shard_directory / name_by_number[number]

    def read_shards(self, numbers: Array) -> tuple[ShardIndex, Array]:
        """Return the shards of the increasing `numbers`, and a mask of the empty tiles."""
        names, empty_mask = np.full(len(numbers), "", object), np.zeros(len(numbers), bool)

        def read_partition(file_name: bytes) -> None:
            columns = read_columns(self.directory / file_name.decode())
            requested_mask, indices = find_sorted(numbers, columns["number"])
            names[indices] = columns["shard"][requested_mask]
            empty_mask[indices] = columns["empty"][requested_mask]

        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
            list(threads.map(read_partition, self.take(numbers).file_names))
        stored_mask = names != ""
        shard_names, name_indices = np.unique(names[stored_mask].astype(str), return_inverse=True)
        shard_indices = np.full(len(numbers), NO_SHARD, np.int32)
        shard_indices[stored_mask] = name_indices
        shards = [self.shard_directory / name for name in shard_names.tolist()]
        return ShardIndex.from_locations(shards, shard_indices), empty_mask


@lru_cache(maxsize=8)
def _read_shard_names(location: Location) -> dict[int, str]:
    columns = read_columns(location)
    return dict(zip(columns["number"].tolist(), columns["shard"], strict=True))


def _to_list_array(rows: Array) -> pa.Array:
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    return pa.ListArray.from_arrays(offsets, rows.ravel())


def _to_array(values: pa.Array) -> Array:
    if pa.types.is_list(values.type):
        return np.asarray(values.flatten()).reshape(len(values), -1)
    return np.asarray(values.to_numpy(zero_copy_only=False))
