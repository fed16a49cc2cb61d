"""Finds the shards of tile keys. Index files save opening every shard, but are only hints."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from alround.errors import CorruptFileError, NotFoundError, StorageError
from alround.filesystem.location import MAX_CONCURRENT_REQUESTS, FileInfo, Location
from alround.hashing import hash_bytes
from alround.iteration import batched
from alround.store.formats import read_parquet, to_parquet
from alround.store.shards import ShardRef

INDEX_FILE_PREFIX = "index"
# Fewer unindexed shards than the minimum are opened instead. The maximum bounds a reader's memory.
MIN_SHARDS_PER_INDEX_FILE, MAX_SHARDS_PER_INDEX_FILE = 32, 4096
INDEX_SCHEMA = pa.schema(
    {
        "shard": pa.string(),
        "size": pa.int64(),
        "key": pa.list_(pa.string()),
        "empty": pa.list_(pa.bool_()),
    }
)


def find_shards(directory: Location, keys: Collection[str]) -> dict[str, ShardRef]:
    """Return the shard of each of `keys` that is stored: if several hold it, the first by name.

    Reads one index file at a time, so memory grows with `keys` and not with the cache.
    """
    requested_keys = pa.array(list(keys), pa.string())
    shard_refs: dict[str, ShardRef] = {}
    for rows in _iter_index_tables(directory):
        stored_keys = pc.list_flatten(rows["key"])
        match_mask = pc.is_in(stored_keys, requested_keys)
        shards = [directory / name for name in rows["shard"].to_pylist()]
        columns = stored_keys, pc.list_parent_indices(rows["key"]), pc.list_flatten(rows["empty"])
        matches = (column.filter(match_mask).to_pylist() for column in columns)
        for key, row, is_empty in zip(*matches, strict=True):
            if key not in shard_refs or shards[row] < shard_refs[key].shard:
                shard_refs[key] = ShardRef(shards[row], is_empty)
    return shard_refs


def list_unindexed_shards(directory: Location) -> list[Sequence[FileInfo]]:
    """Return the groups of shards that each need a new index file, and delete corrupt ones."""
    index_files, shard_files = _list_files(directory)
    for file in index_files:
        rows = _read_index_file(directory, file)
        if not len(rows):
            with suppress(StorageError):
                (directory / file.name).delete()
        _remove_indexed_shards(shard_files, rows)
    groups = batched(list(shard_files.values()), MAX_SHARDS_PER_INDEX_FILE)
    return [group for group in groups if len(group) >= MIN_SHARDS_PER_INDEX_FILE]


def write_index_file(directory: Location, shard_files: Sequence[FileInfo]) -> None:
    """Add a file that lists the keys of `shard_files`."""
    content = to_parquet(_read_shard_keys(directory, shard_files))
    with suppress(StorageError):  # a shared cache may be read-only
        (directory / f"{INDEX_FILE_PREFIX}-{hash_bytes(content)}").write(content)


def _iter_index_tables(directory: Location) -> Iterator[pa.Table]:
    """Yield tables in `INDEX_SCHEMA` that have one row for each readable shard."""
    index_files, shard_files = _list_files(directory)
    for file in index_files:
        rows = _read_index_file(directory, file)
        if any(current_mask := _remove_indexed_shards(shard_files, rows)):
            yield rows.filter(current_mask)
    for group in batched(list(shard_files.values()), MAX_SHARDS_PER_INDEX_FILE):
        yield _read_shard_keys(directory, group)


def _list_files(directory: Location) -> tuple[list[FileInfo], dict[tuple[str, int], FileInfo]]:
    """Return the index files, and the shards by name and size."""
    files = directory.list_files()
    index_files = [file for file in files if file.name.startswith(INDEX_FILE_PREFIX)]
    return index_files, {
        (file.name, file.size): file for file in files if file.name.endswith(".parquet")
    }


def _remove_indexed_shards(
    shard_files: dict[tuple[str, int], FileInfo], rows: pa.Table
) -> list[bool]:
    """Return, for each of `rows`, whether its shard was in `shard_files`."""
    names_and_sizes = zip(rows["shard"].to_pylist(), rows["size"].to_pylist(), strict=True)
    return [bool(shard_files.pop(name_and_size, None)) for name_and_size in names_and_sizes]


def _read_index_file(directory: Location, file: FileInfo) -> pa.Table:
    """Return no rows if the file is unreadable."""
    with suppress(CorruptFileError, NotFoundError):
        return read_parquet(directory / file.name, INDEX_SCHEMA.names, file.size)
    return INDEX_SCHEMA.empty_table()


def _read_shard_keys(directory: Location, shard_files: Sequence[FileInfo]) -> pa.Table:
    """An unreadable shard gets no row, so its tiles are recomputed."""

    def read_row(file: FileInfo) -> dict[str, object] | None:
        with suppress(CorruptFileError, NotFoundError):
            columns = read_parquet(directory / file.name, ["key", "empty"], file.size).to_pydict()
            return {"shard": file.name, "size": file.size, **columns}
        return None

    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
        rows = list(filter(None, threads.map(read_row, shard_files)))
    return pa.Table.from_pylist(rows, INDEX_SCHEMA)
