"""matches.parquet: the result of a search as GeoParquet."""

from collections.abc import Sequence

import pyarrow as pa

from alround.core.matches import Match
from alround.store.geoparquet import to_versioned_geoparquet

EDGE_COLUMNS = ("left", "top", "right", "bottom")
# Every column except `geometry`. A reader would take boxes beside a `tile_id` as in tile pixels.
ATTRIBUTE_SCHEMA = pa.schema(
    {
        "class": pa.string(),
        "rank": pa.int64(),
        "score": pa.float64(),
        "scene": pa.string(),
        "tile": pa.string(),
        **dict.fromkeys(EDGE_COLUMNS, pa.float64()),
        "holdout": pa.bool_(),
    }
)


def encode_matches(matches: Sequence[Match], model_mark: str) -> bytes:
    """Return matches.parquet, which `spec.examples` can read. `model_mark` stops `spec.labels`."""
    rows = [
        match._asdict()
        | {"class": match.class_name, "tile": match.tile_id}
        | dict(zip(EDGE_COLUMNS, match.xyxy, strict=True))
        for match in matches
    ]
    table = pa.Table.from_pylist(rows, ATTRIBUTE_SCHEMA)
    return to_versioned_geoparquet(
        table, [match.geometry for match in matches], **{model_mark: "true"}
    )
