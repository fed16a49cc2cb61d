"""Cached detections with tile seams merged: immutable Parquet files, with a row per chunk."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from alround.arrays import Array
from alround.errors import CorruptFileError, NotFoundError
from alround.filesystem.location import MAX_CONCURRENT_REQUESTS, FileInfo, Location
from alround.geometry.instances import Instances
from alround.geometry.polygons import decode_shapes, encode_shapes
from alround.hashing import hash_bytes
from alround.store.formats import read_parquet, to_parquet
from alround.store.shards import build_list_array, read_rows

ID_DTYPE = "S21"
# Small scenes share a file, and a task may need only a few of them.
CHUNKS_PER_ROW_GROUP = 64
DETECTION_COLUMNS = ["ids", "xyxy", "scores", "classes", "shapes"]


class ChunkDetections(NamedTuple):
    ids: Array  # (N,) of `ID_DTYPE`
    boxes: Instances  # in scene pixels

    def take(self, index: Array) -> "ChunkDetections":
        return ChunkDetections(self.ids[index], self.boxes.take(index))

    @classmethod
    def concatenate(cls, parts: Sequence["ChunkDetections"]) -> "ChunkDetections":
        ids = np.concatenate([np.zeros(0, ID_DTYPE), *(part.ids for part in parts)])
        return cls(ids, Instances.concatenate([part.boxes for part in parts]))


class ChunkFile(NamedTuple):
    """What a file holds, with a row for each of its C chunks."""

    location: Location
    keys: Array  # (C,) bytes
    counts: Array  # (C,) detections
    extents: Array  # (C, 4) the xyxy that contains the detections, or NaN


def write_chunks(directory: Location, chunks: Mapping[str, ChunkDetections]) -> ChunkFile:
    """Store `chunks`, which are by key, in one file."""
    parts = list(chunks.values())
    counts = np.array([len(part.ids) for part in parts])
    boxes = Instances.concatenate([part.boxes for part in parts])
    extents = np.array([_compute_extent(part.boxes.xyxy) for part in parts])
    shapes = [encode_shapes(part.boxes.shapes) for part in parts]
    table = pa.table(
        {
            "key": list(chunks),
            "count": counts,
            "extent": build_list_array(extents, np.ones_like(counts)),
            "ids": pa.array([part.ids.tobytes() for part in parts], pa.binary()),
            "xyxy": build_list_array(boxes.xyxy, counts),
            "scores": build_list_array(boxes.scores, counts),
            "classes": build_list_array(boxes.classes, counts),
            "shapes": pa.array(shapes, pa.list_(pa.binary())),
        }
    )
    content = to_parquet(table, rows_per_group=CHUNKS_PER_ROW_GROUP)
    location = directory / f"{hash_bytes(content)}.parquet"
    location.write(content)
    return ChunkFile(location, np.array(list(chunks), bytes), counts, extents)


def describe_chunk_files(directory: Location, files: Sequence[FileInfo]) -> list[ChunkFile]:
    """Return what `files` hold. An unreadable one is omitted, so its chunks are computed again."""

    def describe_file(file: FileInfo) -> ChunkFile | None:
        location = directory / file.name
        with suppress(CorruptFileError, NotFoundError):
            columns = read_parquet(location, ["key", "count", "extent"], file.size).to_pydict()
            keys, counts = np.array(columns["key"], bytes), np.array(columns["count"])
            return ChunkFile(location, keys, counts, np.array(columns["extent"]))
        return None

    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
        return list(filter(None, threads.map(describe_file, files)))


def read_chunks(location: Location, keys: Collection[str]) -> dict[str, ChunkDetections]:
    """Return the chunks of `keys`. Raises StaleInputError if the file is corrupt or pruned."""
    table = read_rows(location, DETECTION_COLUMNS, keys)
    columns = (table[name].to_numpy() for name in ("key", *DETECTION_COLUMNS))
    return {
        key: ChunkDetections(
            np.frombuffer(ids, ID_DTYPE),
            Instances(xyxy.reshape(-1, 4), scores, classes, decode_shapes(shapes)),
        )
        for key, ids, xyxy, scores, classes, shapes in zip(*columns, strict=True)
    }


def _compute_extent(xyxy: Array) -> Array:
    if not len(xyxy):
        return np.full(4, np.nan)
    return np.concatenate([xyxy[:, :2].min(axis=0), xyxy[:, 2:].max(axis=0)])
