"""The writer of proposals and detections for each value of `alround export --format`."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc
import shapely

from alround.arrays import Array
from alround.filesystem.location import Location
from alround.filesystem.staging import stage_file
from alround.geometry.polygons import Geometry
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.coco import MODEL_MARK
from alround.labels.formats.coco_writer import stream_model_coco
from alround.labels.formats.text_writers import to_dota_classes, write_dota, write_yolo_image
from alround.store.detection_files import open_parquet_writer
from alround.workflows.export.directories import build_text_paths
from alround.workflows.export.dota import describe_aliases
from alround.workflows.export.yolo import choose_geometry, write_settings

DIRECTORY_FORMATS = ("yolo", "yolo-obb", "dota")
FEATURES_PER_WRITE = 8192


class ModelOutput(Protocol):
    """A model's boxes for an archive, which may not fit in memory."""

    @property
    def classes(self) -> Sequence[str]: ...

    @property
    def geometry(self) -> Geometry: ...

    def list_images(self) -> list[tuple[str, int, int]]:
        """Return each scene's name, width and height."""

    def iter_images(self) -> Iterator[tuple[AnnotatedImage, Array]]:
        """Yield each of `list_images` with its boxes, most confident first, and their ids."""

    def open_tables(self) -> tuple[pa.Schema, Iterator[pa.Table]]:
        """Return the schema and the rows of detection files."""


def _export_coco(source: ModelOutput, output: Location) -> list[str]:
    with stage_file(output) as path, path.open("wb") as file:
        stream_model_coco(file, source.list_images(), source.iter_images(), source.classes)
    return []


def _export_yolo(source: ModelOutput, output: Location, *, is_oriented: bool) -> list[str]:
    geometry, notes = choose_geometry(source.geometry, is_oriented=is_oriented)
    encode_image = partial(write_yolo_image, geometry=geometry, is_model_output=True)
    _write_text_files(source, encode_image, output / "labels")
    write_settings({}, source.classes, geometry, output)
    return notes


def _export_dota(source: ModelOutput, output: Location) -> list[str]:
    classes = to_dota_classes(source.classes)
    _write_text_files(source, partial(write_dota, classes=classes, is_model_output=True), output)
    return describe_aliases(source.classes)


def _write_text_files(
    source: ModelOutput, encode_image: Callable[[AnnotatedImage], bytes], directory: Location
) -> None:
    paths = build_text_paths([name for name, _, _ in source.list_images()])
    for (image, _), path in zip(source.iter_images(), paths, strict=True):
        (directory / path).write(encode_image(image))


def _export_vector(
    write_tables: Callable[[Path, pa.Schema, Iterable[pa.Table]], None],
    suffix: str,
    source: ModelOutput,
    output: Location,
) -> list[str]:
    schema, tables = source.open_tables()
    missing_count = 0

    def iter_counted_tables() -> Iterator[pa.Table]:
        nonlocal missing_count
        for table in tables:
            missing_count += table["geometry"].null_count
            yield table

    with stage_file(output, suffix) as path:
        write_tables(path, schema, iter_counted_tables())
    note = f"{missing_count:,} box(es) have no geometry: their scenes are not georeferenced."
    return [note] if missing_count else []


def _write_geoparquet(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with open_parquet_writer(path, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _write_geojson(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"{MODEL_MARK}": true, "type": "FeatureCollection", "features": [')
        separator = "\n"
        for batch in (b for table in tables for b in table.to_batches(FEATURES_PER_WRITE)):
            shapes = shapely.from_wkb(batch["geometry"].to_numpy(zero_copy_only=False))
            properties = batch.drop_columns(["geometry", "bbox"])
            dates = pc.replace_substring(batch["date"].cast(pa.string()), " ", "T")
            properties = properties.set_column(schema.get_field_index("date"), "date", dates)
            for row, shape in zip(properties.to_pylist(), shapely.to_geojson(shapes), strict=True):
                file.write(
                    f'{separator}{{"type": "Feature", "properties": {json.dumps(row)}, '
                    f'"geometry": {shape or "null"}}}'
                )
                separator = ",\n"
        file.write("\n]}\n")


def _write_geopackage(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    import pyogrio

    errors: list[BaseException] = []

    def iter_batches() -> Iterator[pa.RecordBatch]:
        try:
            for table in tables:
                yield from table.drop_columns("bbox").to_batches()
        except (Exception, KeyboardInterrupt) as error:  # GDAL would replace it with its own
            errors.append(error)

    fields = pa.schema(field for field in schema if field.name != "bbox")
    pyogrio.write_arrow(
        pa.RecordBatchReader.from_batches(fields, iter_batches()),
        path,
        layer="objects",
        driver="GPKG",
        geometry_name="geometry",
        geometry_type="Unknown",  # the antimeridian splits a polygon
        crs="EPSG:4326",
        layer_metadata={MODEL_MARK: "true"},
        layer_options={"GEOMETRY_NAME": "geom"},
    )
    if errors:
        raise errors[0]


MODEL_WRITERS: Mapping[str, Callable[[ModelOutput, Location], list[str]]] = {
    "coco": _export_coco,
    "yolo": partial(_export_yolo, is_oriented=False),
    "yolo-obb": partial(_export_yolo, is_oriented=True),
    "dota": _export_dota,
    "geojson": partial(_export_vector, _write_geojson, ".geojson"),
    "geoparquet": partial(_export_vector, _write_geoparquet, ".parquet"),
    "geopackage": partial(_export_vector, _write_geopackage, ".gpkg"),
}
