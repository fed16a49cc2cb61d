"""The format of georeferenced vector files."""

from collections.abc import Iterator
from typing import Any

from alround.core.label_imports import VectorLayer
from alround.geometry.vector_files import PARQUET_MAGIC, SHAPEFILE_MAGIC, SQLITE_MAGIC
from alround.labels.formats.box_columns import read_box_columns
from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.shapes import ParsedImage
from alround.labels.formats.vectors import read_vector_layer

_SHAPEFILE_SIDECAR_SUFFIXES = (".shx", ".dbf", ".prj", ".cpg")


def _is_binary_file(file: InputFile) -> bool:
    return file.content.startswith((SQLITE_MAGIC, PARQUET_MAGIC, SHAPEFILE_MAGIC))


def _is_geojson(document: Any) -> bool:
    return isinstance(document, dict) and "features" in document


def _read_file(file: InputFile) -> VectorLayer | Iterator[ParsedImage]:
    layer = read_vector_layer(file)
    if not file.predictions:
        return layer
    import pandas

    frame = pandas.DataFrame(layer.columns, range(len(layer.shapes)), dtype=object)
    return read_box_columns(frame, file, layer.shapes)


def _list_shapefile_sidecars(file: InputFile) -> list[bytes]:
    paths = (file.path.rpartition(".")[0] + suffix for suffix in _SHAPEFILE_SIDECAR_SUFFIXES)
    return [file.file_set.contents[path] for path in paths if path in file.file_set.contents]


VECTOR = LabelFormat(
    "vector",
    "GeoJSON, GeoPackage, GeoParquet, shapefile",
    (".geojson", ".json", ".gpkg", ".parquet", ".shp"),
    _read_file,
    matches_file=_is_binary_file,
    matches_json=_is_geojson,
    sidecar_suffixes={".shp": _SHAPEFILE_SIDECAR_SUFFIXES},
    list_sidecars=_list_shapefile_sidecars,
)
