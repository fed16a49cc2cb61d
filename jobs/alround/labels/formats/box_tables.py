"""Reads CSV and Parquet files that have a row per box, in the pixels of its image."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from alround.geometry.vector_files import PARQUET_MAGIC
from alround.labels.formats.box_columns import (
    IMAGE_COLUMNS,
    find_layout,
    normalise_column_name,
    read_box_columns,
)
from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.shapes import ParsedImage

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
# keras-retinanet's layout, which has no header.
_HEADERLESS_COLUMNS = ["image", "xmin", "ymin", "xmax", "ymax", "class"]
_HEADERLESS_LINE = re.compile(r"[^,\n]+\.[a-z]\w+\"?(,[-\d. ]*){4},[^,\r\n]*([\r\n]|$)", re.I)


class _Header(NamedTuple):
    column_names: list[str]
    delimiter: str
    line_count: int  # before the first row


def _find_header(file: InputFile) -> _Header | None:
    for line_index, line in enumerate(file.head.splitlines()[:_MAX_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = list(map(normalise_column_name, names))
            layout = find_layout(names) if len(names) > 2 else None
            # Any table may have x and y.
            if layout and (layout[0] != "point" or not set(names).isdisjoint(IMAGE_COLUMNS)):
                return _Header(names, delimiter, line_index + 1)
    return _Header(_HEADERLESS_COLUMNS, ",", 0) if _HEADERLESS_LINE.match(file.head) else None


def _read_csv(file: InputFile) -> Iterator[ParsedImage]:
    import pandas

    if not (header := _find_header(file)):
        raise ValueError("it needs a header with the columns xmin, ymin, xmax and ymax")
    lines = io.StringIO(file.text.lstrip("\ufeff \t\r\n"), newline=None)
    for _ in range(header.line_count):
        lines.readline()
    column_count, rows = len(header.column_names), []
    try:
        for row in csv.reader(
            lines, delimiter=header.delimiter, skipinitialspace=True, strict=True
        ):
            if len(row) != column_count:
                if any(row[column_count:]):
                    raise ValueError(
                        f"the row starting with '{row[0]}' has more cells than the header"
                    )
                row = [*row, *[""] * column_count][:column_count]
            if any(row):
                rows.append(row)
    except csv.Error as error:
        raise ValueError(f"row {len(rows) + 1}: {error}") from None
    return read_box_columns(pandas.DataFrame(rows, columns=header.column_names, dtype=object), file)


def _is_plain_parquet(file: InputFile) -> bool:
    if not file.content.startswith(PARQUET_MAGIC):
        return False
    try:
        return b"geo" not in (pq.read_schema(io.BytesIO(file.content)).metadata or {})
    except (pa.ArrowException, OSError, ValueError):
        return True  # the reader reports the error


def _read_parquet(file: InputFile) -> Iterator[ParsedImage]:
    try:
        frame = pq.read_table(io.BytesIO(file.content)).to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(str(error)) from None
    return read_box_columns(frame, file)


CSV = LabelFormat(
    "csv",
    "CSV",
    (".csv", ".tsv"),
    _read_csv,
    matches_file=lambda file: _find_header(file) is not None,
)
PARQUET = LabelFormat(
    "parquet", "Parquet", (".parquet",), _read_parquet, matches_file=_is_plain_parquet
)
