"""JSON and Parquet files that carry the format version. docs/storage.md describes them."""

import json
from collections.abc import Collection
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from alround.errors import CorruptFileError, InputError, NotFoundError, StorageError
from alround.filesystem.location import Location, RangedFile
from alround.store.checksums import compute_checksums, verify_checksums

FORMAT_VERSION = 2
VERSION_KEY = "format_version"
CHECKSUMS_KEY = "checksums"
GROUP_CHECKSUMS_KEY = "row_group_checksums"


def check_version(version: int | str | bytes, location: Location) -> None:
    """Raise `InputError` if the file at `location` has a newer format `version` than this code."""
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"{location}: has format version {int(version)}, and this release reads versions up to "
            f"{FORMAT_VERSION}. Upgrade alround."
        )


def to_json(content: dict[str, Any]) -> bytes:
    """Return `content` as JSON, with the format version."""
    return json.dumps({VERSION_KEY: FORMAT_VERSION, **content}, indent=1).encode()


def read_json(location: Location) -> dict[str, Any]:
    """Return the content that `to_json` encoded, without the format version."""
    try:
        content: dict[str, Any] = json.loads(location.read())
        check_version(content.pop(VERSION_KEY), location)
    except (ValueError, KeyError) as error:
        raise CorruptFileError(
            f"{location}: is corrupt, or is not an alround file: {error}"
        ) from error
    return content


def to_parquet(table: pa.Table, *, rows_per_group: int | None = None, **metadata: str) -> bytes:
    """Return `table` as Parquet, with `metadata`, the format version and column checksums.

    With `rows_per_group`, each row group has checksums too, so that it can be read separately.
    """
    sink = pa.BufferOutputStream()
    metadata |= {
        VERSION_KEY: str(FORMAT_VERSION),
        CHECKSUMS_KEY: json.dumps(compute_checksums(table)),
    }
    if rows_per_group and len(table) > rows_per_group:
        groups = (
            table.slice(start, rows_per_group) for start in range(0, len(table), rows_per_group)
        )
        metadata[GROUP_CHECKSUMS_KEY] = json.dumps(list(map(compute_checksums, groups)))
    table = table.replace_schema_metadata(metadata)
    pq.write_table(
        table,
        sink,
        row_group_size=rows_per_group,
        compression="zstd",
        use_dictionary=False,
        write_statistics=False,
    )
    return bytes(sink.getvalue())


def read_parquet(
    location: Location,
    columns: list[str] | None = None,
    size: int | None = None,
    *,
    keys: Collection[str] | None = None,
) -> pa.Table:
    """Return the named `columns` of the rows whose `key` is in `keys`; by default, everything.

    Passing the file's `size` in bytes saves a request.
    """
    if size is None:
        file_status = location.stat()
        if file_status is None:
            raise NotFoundError(f"{location}: is missing")
        size = file_status[0]
    try:
        file = RangedFile(location.read, size) if location.is_remote else location.uri
        with pq.ParquetFile(file, pre_buffer=location.is_remote) as parquet:
            metadata = parquet.metadata.metadata
            check_version(metadata[VERSION_KEY.encode()], location)
            if keys is not None and parquet.num_row_groups > 1:
                return _read_row_groups(parquet, columns, keys)
            table = parquet.read(columns, use_threads=False)
        verify_checksums(table, json.loads(metadata[CHECKSUMS_KEY.encode()]), columns)
        return table if keys is None else _filter_rows(table, keys)
    except (FileNotFoundError, PermissionError) as error:
        error_type = NotFoundError if isinstance(error, FileNotFoundError) else StorageError
        raise error_type(f"{location}: {error.strerror}") from error
    # pyarrow has no single error type for a corrupt file. A failed request raises none of these.
    except (OSError, pa.ArrowException, ValueError, KeyError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise CorruptFileError(f"{location}: is corrupt: {cause}") from error


def _read_row_groups(
    parquet: pq.ParquetFile, columns: list[str] | None, keys: Collection[str]
) -> pa.Table:
    """Read only the row groups that hold `keys`, one at a time."""
    metadata = parquet.metadata.metadata
    key_table = parquet.read(["key"], use_threads=False)
    verify_checksums(key_table, json.loads(metadata[CHECKSUMS_KEY.encode()]), ["key"])
    stored_keys = iter(key_table["key"].to_pylist())
    requested_keys = set(keys)
    tables = []
    for index, checksums in enumerate(json.loads(metadata[GROUP_CHECKSUMS_KEY.encode()])):
        group_keys = set(islice(stored_keys, parquet.metadata.row_group(index).num_rows))
        if group_keys & requested_keys:
            table = parquet.read_row_group(index, columns, use_threads=False)
            verify_checksums(table, checksums, columns)
            tables.append(_filter_rows(table, keys))
    table = pa.concat_tables(tables)
    if not requested_keys <= set(table["key"].to_pylist()):
        raise ValueError("a requested key is in none of its row groups")
    return table


def _filter_rows(table: pa.Table, keys: Collection[str]) -> pa.Table:
    requested_keys = set(keys)
    row_mask = [key in requested_keys for key in table["key"].to_pylist()]
    return table if all(row_mask) else table.filter(row_mask)
