"""A project's label imports: one numbered Parquet file each. docs/storage.md has the layout."""

import json
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import pyarrow as pa
import shapely

from alround.core.label_imports import (
    FORMAT_1,
    ImportHeader,
    LabelFile,
    LabelImport,
    LabelledImage,
    VectorLayer,
)
from alround.garbage_collection import pause_garbage_collection
from alround.geometry.polygons import decode_shapes, encode_shapes
from alround.geometry.windows import Window
from alround.store.formats import VERSION_KEY, read_parquet, to_parquet
from alround.store.regions import decode_regions
from alround.store.sequence import FileSequence

_STRINGS = pa.list_(pa.string())
_IMAGE_COLUMNS = {
    "name": pa.string(),
    "size": pa.list_(pa.float64()),
    "subset": pa.string(),
    "boxes": pa.list_(pa.float64()),
    "classes": _STRINGS,
    "crowds": pa.list_(pa.bool_()),
    "is_normalised": pa.bool_(),
    "windows": pa.list_(pa.list_(pa.int64())),
    "unread": _STRINGS,
    "unsearched": _STRINGS,
    "is_reviewed": pa.bool_(),
    "is_unannotated": pa.bool_(),
    "skipped": pa.bool_(),
    "annotation": pa.string(),
    "updated": pa.string(),
    "definitive": pa.bool_(),
    "seconds": pa.float64(),
}
# `kind` is "import", "file", "image", "features" or "area". A row belongs to the file before it.
SCHEMA = pa.schema(
    {"kind": pa.string(), "json": pa.string(), "shapes": pa.list_(pa.binary()), **_IMAGE_COLUMNS}
)
_LAYER_KINDS = ("features", "area")
_FILE_FIELDS = [
    field.name for field in fields(LabelFile) if field.name not in ("images", *_LAYER_KINDS)
]


@pause_garbage_collection()
def read_label_imports(sequence: FileSequence) -> list[LabelImport]:
    """Return every import in `sequence`, oldest first."""
    tables = map(read_parquet, sequence.list_locations())
    return [
        _decode_format_1(table)
        if table.schema.metadata[VERSION_KEY.encode()] == b"1"
        else _decode_import(table)
        for table in tables
    ]


@pause_garbage_collection()
def encode_label_import(label_import: LabelImport) -> bytes:
    rows = [{"kind": "import", "json": label_import.header.model_dump_json()}]
    for file in label_import.files:
        rows += _iter_file_rows(file)
    return to_parquet(pa.Table.from_pylist(rows, SCHEMA))


def _iter_file_rows(file: LabelFile) -> Iterator[dict[str, Any]]:
    yield {"kind": "file", "json": json.dumps({name: getattr(file, name) for name in _FILE_FIELDS})}
    for image in file.images:
        row = {name: getattr(image, name) for name in _IMAGE_COLUMNS}
        yield row | {
            "kind": "image",
            "boxes": image.xyxy.ravel(),
            "shapes": encode_shapes(image.shapes),
        }
    for kind in _LAYER_KINDS:
        if layer := getattr(file, kind):
            shapes = encode_shapes(layer.shapes)
            yield {"kind": kind, "json": json.dumps(layer.columns), "shapes": shapes}


def _decode_import(table: pa.Table) -> LabelImport:
    header_row, *rows = table.drop_columns("boxes").to_pylist()
    files: list[LabelFile] = []
    for row, boxes in zip(rows, table["boxes"].to_numpy()[1:], strict=True):
        kind, text, shapes = row.pop("kind"), row.pop("json"), row.pop("shapes")
        if kind == "file":
            files.append(LabelFile(**json.loads(text)))
        elif kind == "image":
            row["size"] = row["size"] and tuple(row["size"])
            row["windows"] = row["windows"] and [Window(*window) for window in row["windows"]]
            row["shapes"] = decode_shapes(shapes)
            files[-1].images.append(LabelledImage(boxes=boxes.reshape(-1, 4), **row))
        else:
            setattr(files[-1], kind, VectorLayer(shapely.from_wkb(shapes), json.loads(text)))
    return LabelImport(ImportHeader.model_validate_json(header_row["json"]), files)


def _decode_format_1(table: pa.Table) -> LabelImport:
    """Format 1 stored only reviewed regions, already matched to scene names."""
    files = {
        (source, path): LabelFile(source, path, digest, FORMAT_1)
        for source, path, digest, *_ in json.loads(table.schema.metadata[b"files"])
    }
    for region in decode_regions(table):
        image = LabelledImage(
            region.scene,
            # Keeps each annotation of each window apart, as format 1 did.
            subset=json.dumps([region.window, region.second_opinion, region.annotation]),
            boxes=region.xyxy,
            classes=region.classes,
            crowds=region.crowds.tolist(),
            windows=[region.window],
            is_reviewed=True,
            skipped=region.skipped,
            second_opinion=region.second_opinion,
            annotation=region.annotation,
            updated=region.updated,
            definitive=region.definitive,
            seconds=region.seconds,
        )
        files[region.source, region.file].images.append(image)
    sources = dict.fromkeys(source for source, _ in files)
    return LabelImport(ImportHeader(source=", ".join(sources)), list(files.values()))
