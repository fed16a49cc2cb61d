"""Parsers for GeoJSON, GeoPackage, GeoParquet and shapefile content."""

import io
import json
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pydantic_core
import shapely

from alround.errors import InputError, format_truncated_list

PARQUET_MAGIC = b"PAR1"
SQLITE_MAGIC = b"SQLite format 3\0"
SHAPEFILE_MAGIC = b"\0\0\x27\x0a"
REQUIRED_SIDECAR_SUFFIXES = (".shx", ".dbf", ".prj")
QGIS_TABLES = ("layer_styles", "qgis_projects")
MAX_SEGMENT_UNITS = 1000  # in metres, it bows by about 2 cm
MAX_SEGMENT_COUNT = 2000
PARSE_ERRORS = (
    ValueError,
    RuntimeError,
    KeyError,
    TypeError,
    AttributeError,
    shapely.errors.GEOSException,
)


def read_features(
    content: bytes, source_name: object, get_json_document: Callable[[], Any] | None = None
) -> Any:
    """Parse GeoParquet, GeoPackage or GeoJSON into a data frame, with any geometry in degrees.

    `get_json_document` returns `content` as parsed JSON, for a caller that caches it.
    """
    import geopandas

    try:
        if content.startswith(PARQUET_MAGIC):
            frame = geopandas.read_parquet(io.BytesIO(content))
        elif content.startswith(SQLITE_MAGIC):
            # GDAL gets only content with this signature: a VRT could point it at any file or host.
            frame = _parse_geopackage(content)
        else:
            document = get_json_document() if get_json_document else json.loads(content)
            frame = _parse_geojson(document)
        if not isinstance(frame, geopandas.GeoDataFrame):
            return frame
        if frame.geometry.name != "geometry":
            frame = frame.rename_geometry("geometry")
        return _convert_to_degrees(frame)
    except PARSE_ERRORS as error:
        raise InputError(
            f"{source_name}: cannot be read as GeoJSON, GeoPackage or GeoParquet: {error}"
        ) from None


def read_shapefile(content_by_suffix: Mapping[str, bytes], source_name: object) -> Any:
    """Parse a shapefile and its sidecar files into a GeoDataFrame in degrees."""
    import geopandas

    for suffix in REQUIRED_SIDECAR_SUFFIXES:
        if suffix not in content_by_suffix:
            raise InputError(
                f"{source_name}: its {suffix} file is missing. Add it to the same directory."
            )
    if not content_by_suffix[".shp"].startswith(SHAPEFILE_MAGIC):
        raise InputError(f"{source_name}: is not a shapefile: its file signature is invalid.")
    with tempfile.TemporaryDirectory() as directory:
        for suffix in content_by_suffix.keys() & {".shp", ".cpg", *REQUIRED_SIDECAR_SUFFIXES}:
            Path(directory, f"a{suffix}").write_bytes(content_by_suffix[suffix])
        try:
            return _convert_to_degrees(geopandas.read_file(Path(directory, "a.shp")))
        except (ValueError, RuntimeError) as error:
            raise InputError(f"{source_name}: cannot be read as a shapefile: {error}") from None


def _convert_to_degrees(frame: Any) -> Any:
    """An edge that is straight in a projection is curved in degrees, so it needs vertices."""
    if frame.crs and frame.crs.is_projected:
        lengths = np.nan_to_num(shapely.length(frame.geometry.to_numpy()))
        long_mask = lengths > MAX_SEGMENT_UNITS
        segment_lengths = np.maximum(lengths[long_mask] / MAX_SEGMENT_COUNT, MAX_SEGMENT_UNITS)
        shapes = frame.geometry.to_numpy().copy()
        shapes[long_mask] = shapely.segmentize(shapes[long_mask], segment_lengths)
        frame = frame.set_geometry(shapes, crs=frame.crs)
    return frame.to_crs(4326)


def _parse_geopackage(content: bytes) -> Any:
    import geopandas

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tables = geopandas.list_layers(io.BytesIO(content))
        names = tables.name[tables.geometry_type.notna()].tolist()
        # A scene table needs no geometry, so a file with no spatial layer can still be read.
        names = names or [name for name in tables.name if name not in QGIS_TABLES]
        if len(names) != 1:
            raise ValueError(
                f"it has {len(names)} layers ({format_truncated_list(names) or 'none'}), "
                "but must have exactly one"
            )
        return geopandas.read_file(io.BytesIO(content), layer=names[0])


def _parse_geojson(document: dict[str, Any]) -> Any:
    import geopandas

    single_feature = document if "geometry" in document else {"geometry": document}
    features = document.get("features", [single_feature])
    # GEOS validates each geometry, and takes only text, which `json.dumps` is slow to produce.
    geometries = [
        feature["geometry"] and pydantic_core.to_json(feature["geometry"]) for feature in features
    ]
    shapes = geopandas.GeoSeries(shapely.from_geojson(geometries))
    # QGIS still writes the `crs` member for a layer that is not in degrees.
    crs = (document.get("crs") or {}).get("properties", {}).get("name", "EPSG:4326")
    properties = [feature.get("properties") or {} for feature in features]
    return geopandas.GeoDataFrame(properties, geometry=shapes, crs=crs)
