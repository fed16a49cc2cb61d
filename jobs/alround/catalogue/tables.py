"""Lists scenes from a table with an href and any metadata per row, or from stac-geoparquet."""

import csv
import io
import math
import posixpath
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from alround.catalogue.dates import parse_date
from alround.catalogue.filters import get_first_property
from alround.catalogue.stac_items import (
    normalise_properties,
    parse_bounds,
    parse_header,
    parse_item,
)
from alround.core.scenes import RejectedScene, SceneSource, normalise_property_key
from alround.errors import InputError, NotFoundError, SpecFieldError, format_truncated_list
from alround.filesystem.location import Location
from alround.geometry.vector_files import read_features
from alround_specs.archive import Archive

TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".geoparquet", ".gpkg"}
HREF_COLUMNS = ("href", "uri", "url", "location", "path", "file", "filename")
DATE_COLUMNS = ("datetime", "date", "acquired", "start_datetime")
# In stac-geoparquet, every other column is a property.
ITEM_COLUMNS = {"type", "assets", "links", "bbox", "geometry", "stac_version", "stac_extensions"}

Row = dict[str, Any]


def read_table(table: Location, spec: Archive) -> Iterator[SceneSource | RejectedScene]:
    """Yield a scene or a reject for each row."""
    try:
        content = table.read()
        if table.suffix in (".csv", ".tsv"):
            rows = _iter_csv_rows(content)
        elif table.suffix == ".gpkg":
            rows = _iter_feature_rows(content, table)
        else:
            file = pq.ParquetFile(io.BytesIO(content))
            if "assets" in file.schema_arrow.names:
                yield from (parse_item(item, table, spec.assets) for item in _iter_stac_items(file))
                return
            if b"geo" in (file.schema_arrow.metadata or {}):
                rows = _iter_feature_rows(content, table)
            else:
                rows = iter(file.read().to_pylist())
        for row_number, row in enumerate(rows, 1):
            yield _parse_row(row, row_number, table)
    except UnicodeDecodeError:
        raise InputError(f"{table}: is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (pa.ArrowException, OSError, csv.Error) as error:
        raise InputError(f"{table}: cannot be read as a table: {error}") from None
    except NotFoundError as error:
        raise SpecFieldError(f"spec.archive.uri: {error}") from None


def _iter_stac_items(file: pq.ParquetFile) -> Iterator[Row]:
    columns = [name for name in file.schema_arrow.names if name not in ("links", "geometry")]
    for batch in file.iter_batches(4096, columns=columns):
        for row in batch.to_pylist():
            properties = {key: value for key, value in row.items() if key not in ITEM_COLUMNS}
            yield row | {"properties": properties}


def _iter_csv_rows(content: bytes) -> Iterator[Row]:
    lines = io.StringIO(content.decode("utf-8-sig"), newline=None).readlines()
    lines = [line for line in lines if line.strip(",;\t \n")]
    delimiter = max(",;\t", key=lines[0].count) if lines else ","
    for row in csv.DictReader(lines, delimiter=delimiter, skipinitialspace=True):
        extra_cells = row.pop(None, ())
        if any(extra_cells):
            first_cell = next(iter(row.values()))
            raise csv.Error(f"the row starting with '{first_cell}' has more cells than the header")
        yield row


def _iter_feature_rows(content: bytes, table: Location) -> Iterator[Row]:
    frame = read_features(content, table)
    bboxes = frame.bounds.to_numpy().tolist() if "geometry" in frame else [[math.nan]] * len(frame)
    cells = frame.drop(columns="geometry", errors="ignore").astype(object)
    rows = cells.where(cells.notna(), None).to_dict("records")
    for row, bbox in zip(rows, bboxes, strict=True):
        arrays = {key: value.tolist() for key, value in row.items() if hasattr(value, "tolist")}
        yield row | arrays | {"bbox": None if math.isnan(bbox[0]) else bbox}


def _parse_row(raw_row: Row, row_number: int, table: Location) -> SceneSource | RejectedScene:
    href_column = _find_href_column(raw_row, table)
    row = normalise_properties({key: _strip_cell(value) for key, value in raw_row.items()})
    try:
        if href_column not in row:
            raise ValueError(f"column '{href_column}' is empty")
        asset = table.resolve_href(str(row.pop(href_column)))
        header = parse_header(row)
        bbox = row.pop("bbox", None)
        bounds = parse_bounds(bbox) if isinstance(bbox, list) else None
    except (ValueError, TypeError, OverflowError) as error:
        return RejectedScene(f"{table.name}, row {row_number}", str(error))
    name = str(asset).removeprefix(f"{table.parent}/")
    date_cell = get_first_property(row, DATE_COLUMNS)
    try:
        date = parse_date(date_cell) if date_cell else None
    except ValueError as error:
        # Fails the table, because the column's other dates may have been misread too.
        raise InputError(f"{table}, row {row_number} ({name}): {error}") from None
    properties = {"folder": posixpath.dirname(name), **row}
    return SceneSource(
        name, (asset,), date=date, bounds=bounds, properties=properties, header=header
    )


def _find_href_column(row: Row, table: Location) -> str:
    columns = set(map(normalise_property_key, row))
    for column in HREF_COLUMNS:
        if column in columns:
            return column
    raise InputError(
        f"{table}: has no 'href' column, only {format_truncated_list(row, 20)}. "
        "Rename the column of raster paths to 'href'."
    )


def _strip_cell(value: Any) -> Any:
    return (value.strip() or None) if isinstance(value, str) else value
