"""Writes GeoParquet in longitude and latitude (EPSG:4326), with GeoPandas."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from alround.geometry.georeferencing import project_to_lonlat
from alround.geometry.instances import Instances
from alround.geometry.raster_header import RasterHeader
from alround.store.formats import to_parquet


def build_box_frame(
    scene_boxes: Sequence[tuple[str, RasterHeader | None, Instances]], classes: Sequence[str]
) -> Any:
    """Return a GeoDataFrame with a row per box, from each scene's name, header and boxes.

    Boxes are in scene pixels. Their geometry is null if the scene is not georeferenced, and
    a column `pixel_shape` then has any rotated boxes and polygons.
    """
    import pandas as pd

    scene_names: list[str] = []
    geometries: list[Any] = []
    for name, header, boxes in scene_boxes:
        scene_names += [name] * len(boxes.xyxy)
        if header:
            geometries += project_to_lonlat(header, list(boxes.to_polygons()))
        else:
            geometries += [None] * len(boxes.xyxy)
    all_boxes = Instances.concatenate([boxes for _, _, boxes in scene_boxes])
    xyxy, scores, class_indices, _ = all_boxes
    columns = {
        "scene": pd.array(scene_names, "string"),
        "class": pd.array(np.array(classes, object)[class_indices], "string"),
        "score": scores.round(6),
        **dict(zip(("left", "top", "right", "bottom"), xyxy.round(2).T, strict=True)),
    }
    pixel_shapes = all_boxes.get_shapes()
    pixel_shapes[~shapely.is_missing(np.array(geometries, object))] = None
    if not shapely.is_missing(pixel_shapes).all():
        wkt = shapely.to_wkt(pixel_shapes, rounding_precision=2)
        columns["pixel_shape"] = pd.array(wkt, "string")
    return _build_frame(columns, geometries)


def to_geoparquet(frame: Any, *, with_bbox: bool = True) -> bytes:
    """Return a GeoDataFrame as GeoParquet. A `bbox` column lets a reader skip files by area."""
    buffer = io.BytesIO()
    frame.to_parquet(buffer, compression="zstd", write_covering_bbox=with_bbox)
    return buffer.getvalue()


def to_versioned_geoparquet(table: pa.Table, geometries: Sequence[Any], **metadata: str) -> bytes:
    """Return `table` and a `geometry` column as GeoParquet, with format version and checksums."""
    # GeoPandas exposes its `geo` metadata only in a file. The other columns bypass pandas, which
    # would change their Arrow types.
    content = to_geoparquet(_build_frame({}, geometries), with_bbox=False)
    encoded = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    table = table.append_column("geometry", encoded["geometry"].cast(pa.binary()))
    geo_metadata = encoded.schema.metadata[b"geo"].decode()
    return to_parquet(table, rows_per_group=None, geo=geo_metadata, **metadata)


def _build_frame(columns: dict[str, Any], geometries: Sequence[Any]) -> Any:
    import geopandas

    return geopandas.GeoDataFrame(columns, geometry=geopandas.GeoSeries(geometries), crs=4326)
