"""Parquet files with a row per labelled region: a round's pre-labels, and format 1's imports."""

from collections.abc import Sequence

import pyarrow as pa

from alround.core.labels import LabelledRegion
from alround.geometry.polygons import decode_shapes, encode_shapes
from alround.geometry.windows import Window
from alround.store.formats import to_parquet

SCHEMA = pa.schema(
    {
        "scene": pa.string(),
        "window": pa.list_(pa.int64()),
        "xyxy": pa.list_(pa.float64()),
        "classes": pa.list_(pa.string()),
        "crowds": pa.list_(pa.bool_()),
        "shapes": pa.list_(pa.binary()),  # not in format 1
    }
)
_ARRAY_COLUMNS = ["window", "xyxy", "classes", "crowds"]


def decode_regions(table: pa.Table) -> list[LabelledRegion]:
    """Return the rows of `table`. Columns beyond `SCHEMA` are fields of `LabelledRegion` too."""
    array_rows = zip(*(table[name].to_numpy() for name in _ARRAY_COLUMNS), strict=True)
    scalar_rows = table.drop_columns(_ARRAY_COLUMNS).to_pylist()
    for scalars in scalar_rows:
        scalars["shapes"] = decode_shapes(scalars.get("shapes"))
    return [
        LabelledRegion(
            window=Window(*window.tolist()),
            xyxy=xyxy.reshape(-1, 4),
            classes=classes.tolist(),
            crowds=crowds.astype(bool),
            **scalars,
        )
        for scalars, (window, xyxy, classes, crowds) in zip(scalar_rows, array_rows, strict=True)
    ]


def encode_regions(regions: Sequence[LabelledRegion]) -> bytes:
    columns = {name: [getattr(region, name) for region in regions] for name in SCHEMA.names}
    columns["xyxy"] = [xyxy.ravel().astype(float) for xyxy in columns["xyxy"]]
    columns["shapes"] = list(map(encode_shapes, columns["shapes"]))
    return to_parquet(pa.table(columns, SCHEMA))
