"""Published detections: GeoParquet with a row per object. docs/detections.md lists the columns."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from alround.arrays import Array
from alround.core.scenes import Scene
from alround.errors import NotFoundError
from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.geometry.placement import place_instances
from alround.store.formats import FORMAT_VERSION, VERSION_KEY
from alround.store.scene_columns import ARROW_TYPES, SceneColumn, build_scene_arrays

BOX_COLUMNS = ("left", "top", "right", "bottom")
BBOX_FIELDS = ("xmin", "ymin", "xmax", "ymax")
OWN_COLUMNS = {
    "id": pa.string(),
    "scene": pa.string(),
    "date": pa.timestamp("us", "UTC"),
    "class": pa.string(),
    "score": pa.float64(),
    **dict.fromkeys(BOX_COLUMNS, pa.float64()),
    "area_px": pa.float64(),
    "area_m2": pa.float64(),
}
GEOMETRY_COLUMNS = {
    "geometry": pa.binary(),
    "bbox": pa.struct(dict.fromkeys(BBOX_FIELDS, pa.float64())),
}
# A GeoPackage has its own `fid` and `geom`.
RESERVED_NAMES = frozenset({*OWN_COLUMNS, *GEOMETRY_COLUMNS, "pixel_shape", "fid", "geom"})
# Bounds memory, since a scene's columns are repeated in each of its rows.
ROWS_PER_GROUP = 65_536
NAME_KEY = "alround_file"


class SceneDetections(NamedTuple):
    scene: Scene
    ids: Array  # (N,) bytes
    boxes: Instances  # in scene pixels


@dataclass(frozen=True)
class DetectionLayout:
    """What all the files of one data set share."""

    classes: Sequence[str]
    scene_columns: Sequence[SceneColumn]
    has_pixel_shapes: bool
    mark: str  # the metadata key that identifies a model's output

    def build_schema(self) -> pa.Schema:
        import pyproj

        geometry = {
            "encoding": "WKB",
            "geometry_types": [],  # any
            "crs": pyproj.CRS(4326).to_json_dict(),
            "covering": {"bbox": {field: ["bbox", field] for field in BBOX_FIELDS}},
        }
        geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": geometry}}
        columns = {
            **OWN_COLUMNS,
            **({"pixel_shape": pa.string()} if self.has_pixel_shapes else {}),
            **{column.name: ARROW_TYPES[column.type_name] for column in self.scene_columns},
            **GEOMETRY_COLUMNS,
        }
        metadata = {
            "geo": json.dumps(geo),
            "PANDAS_ATTRS": json.dumps({self.mark: True}),  # which GeoPandas saves again
            VERSION_KEY: str(FORMAT_VERSION),
        }
        return pa.schema(columns, metadata)


def encode_detection_file(
    name: str, parts: Sequence[SceneDetections], layout: DetectionLayout
) -> bytes:
    """Return the GeoParquet file of `parts`, which records its own `name`."""
    schema, sink = layout.build_schema(), pa.BufferOutputStream()
    with open_parquet_writer(sink, schema) as writer:
        for columns in _iter_row_groups(parts, layout):
            writer.write_table(pa.table({name: columns[name] for name in schema.names}, schema))
        writer.add_key_value_metadata({NAME_KEY: name})
    return bytes(sink.getvalue())


def open_parquet_writer(sink: Any, schema: pa.Schema) -> pq.ParquetWriter:
    """Return a writer whose statistics of `bbox` let a reader skip row groups by area."""
    unique_names = {"id", *BOX_COLUMNS, "area_px", "area_m2", *GEOMETRY_COLUMNS}
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        use_dictionary=[name for name in schema.names if name not in unique_names],
        write_page_checksum=True,
    )


def open_detection_file(content: bytes) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)


def read_intact_file(location: Location) -> bytes | None:
    """Return the file, or None if it is missing or corrupt, or another program has saved it."""
    try:
        content = location.read()
        file = open_detection_file(content)
        if (file.metadata.metadata or {}).get(NAME_KEY.encode()) != location.name.encode():
            return None
        file.scan_contents()
    except (NotFoundError, OSError, pa.ArrowException, ValueError):
        return None
    return content


def _iter_row_groups(
    parts: Sequence[SceneDetections], layout: DetectionLayout
) -> Iterator[dict[str, Any]]:
    scenes = [part.scene for part in parts]
    scene_arrays = {
        "scene": pa.array([scene.name for scene in scenes], pa.string()),
        "date": pa.array([scene.date for scene in scenes], OWN_COLUMNS["date"]),
        **build_scene_arrays(scenes, layout.scene_columns),
    }
    headers = [scene.header for scene in scenes]
    all_boxes = Instances.concatenate([part.boxes for part in parts])
    all_ids = np.concatenate([np.zeros(0, "S1"), *(part.ids for part in parts)])
    all_scene_indices = np.repeat(np.arange(len(parts)), [len(part.ids) for part in parts])
    for start in range(0, len(all_ids), ROWS_PER_GROUP):
        rows = np.arange(start, min(start + ROWS_PER_GROUP, len(all_ids)))
        boxes, scene_indices = all_boxes.take(rows), all_scene_indices[rows]
        placed = place_instances(headers, scene_indices, boxes)
        missing_mask = np.isnan(placed.areas_m2)
        pixel_shapes = boxes.get_shapes()
        pixel_shapes[~missing_mask] = None
        yield {
            **{name: values.take(scene_indices) for name, values in scene_arrays.items()},
            "id": pa.array(all_ids[rows]).cast(pa.string()),
            "class": pa.array(layout.classes, pa.string()).take(boxes.classes),
            "score": boxes.scores,
            **dict(zip(BOX_COLUMNS, boxes.xyxy.round(2).T, strict=True)),
            "area_px": boxes.compute_areas().round(2),
            "area_m2": pa.array(placed.areas_m2.round(6), mask=missing_mask),
            "pixel_shape": shapely.to_wkt(pixel_shapes, rounding_precision=2),
            "geometry": placed.wkb,
            "bbox": pa.StructArray.from_arrays(
                [pa.array(edges, mask=missing_mask) for edges in placed.bounds.T],
                BBOX_FIELDS,
                mask=pa.array(missing_mask),
            ),
        }
