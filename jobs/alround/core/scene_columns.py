"""A scene's row of the archive's table, or its STAC properties, kept for its detections."""

import json
import math
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

# A small window and state, which take far less time to allocate than the defaults.
WINDOW_BITS, MEMORY_LEVEL = -13, 4

CellValue = str | int | float | bool


class PackedRow(NamedTuple):
    """JSON, compressed against another row. It takes little more than the values that differ."""

    content: bytes
    dictionary: bytes  # one object, which all the rows of an archive share

    def unpack(self) -> dict[str, CellValue]:
        return dict(
            json.loads(zlib.decompressobj(WINDOW_BITS, self.dictionary).decompress(self.content))
        )


class RowPacker:
    """Packs the rows of one archive."""

    def __init__(self) -> None:
        self._dictionary = b""

    def pack(self, properties: Mapping[str, Any]) -> PackedRow | None:
        """Return the properties that can be columns, or None for a directory's plain file."""
        if properties.keys() <= {"folder"}:
            return None
        cells = {
            key: cell
            for key, value in properties.items()
            if not key.startswith("proj:") and (cell := _convert_value(value)) is not None
        }
        text = json.dumps(cells).encode()
        self._dictionary = self._dictionary or text
        compressor = zlib.compressobj(
            wbits=WINDOW_BITS, memLevel=MEMORY_LEVEL, zdict=self._dictionary
        )
        return PackedRow(compressor.compress(text) + compressor.flush(), self._dictionary)


def _convert_value(value: Any) -> CellValue | None:
    if isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if isinstance(value, CellValue):
        return value
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
