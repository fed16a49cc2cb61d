"""Cached detections: immutable Parquet shards, a row per tile and a directory per detector."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.store.shards import build_list_array, read_rows

_COLUMNS = {
    "xyxy": pa.list_(pa.float32()),
    "scores": pa.list_(pa.float32()),
    "classes": pa.list_(pa.int32()),
}
DETECTION_SCHEMA = pa.schema({"key": pa.string(), **_COLUMNS})


def build_detection_table(keys: Sequence[str], detections: Sequence[Instances]) -> pa.Table:
    """Return a row in `DETECTION_SCHEMA` for each tile."""
    counts = np.array([len(boxes.xyxy) for boxes in detections])
    merged = Instances.concatenate(detections)
    columns = [build_list_array(getattr(merged, name), counts) for name in _COLUMNS]
    return pa.table([keys, *columns], DETECTION_SCHEMA.names).cast(DETECTION_SCHEMA)


@lru_cache(maxsize=8)
def read_detections(shard: Location) -> dict[str, Instances]:
    """Return each non-empty tile's detections in tile pixels, by key."""
    table = read_rows(shard, list(_COLUMNS))
    columns = (table[name].to_numpy() for name in ("key", *_COLUMNS))
    return {
        key: Instances(xyxy.reshape(-1, 4), scores, classes)
        for key, xyxy, scores, classes in zip(*columns, strict=True)
        if xyxy is not None
    }
