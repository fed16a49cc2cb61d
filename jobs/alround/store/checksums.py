"""CRC-32 checksums of column values. Parquet's own cover neither page headers nor the footer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from isal import isal_zlib


def compute_checksums(table: pa.Table) -> dict[str, int]:
    """Return the checksum of each column, by name."""
    return {name: _compute_checksum(table[name]) for name in table.column_names}


def verify_checksums(table: pa.Table, checksums: dict[str, int], columns: list[str] | None) -> None:
    """Raise `ValueError` unless `columns`, by default all in `checksums`, match their checksums."""
    for name in checksums if columns is None else columns:
        if _compute_checksum(table[name]) != checksums[name]:
            raise ValueError(f"column '{name}' does not match its checksum")


def _compute_checksum(column: pa.ChunkedArray) -> int:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    checksum = 0
    for buffer in _iter_buffers(array):
        checksum = isal_zlib.crc32(buffer, checksum)
    return checksum


def _iter_buffers(array: pa.Array) -> Iterator[Any]:
    """Yield the types, null masks, lengths and values of `array`, whatever its memory layout."""
    if not len(array):
        return
    if not pa.types.is_nested(array.type):
        yield str(array.type).encode()
    if array.null_count:
        yield np.array(array.is_null())
        yield from _iter_buffers(array.drop_null())
    elif pa.types.is_struct(array.type):
        yield " ".join(array.type.names).encode()
        for field_values in array.flatten():
            yield from _iter_buffers(field_values)
    elif pa.types.is_list(array.type):
        yield np.diff(array.offsets)
        yield from _iter_buffers(array.flatten())
    elif array.type in (pa.string(), pa.binary()):
        _, offset_buffer, data_buffer = array.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32)[array.offset :][: len(array) + 1]
        yield np.diff(offsets)
        yield memoryview(data_buffer or b"")[offsets[0] : offsets[-1]]
    else:
        yield array.to_numpy(zero_copy_only=False)
