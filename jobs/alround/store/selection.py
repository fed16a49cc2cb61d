"""selection.parquet: a round's assigned tiles as GeoParquet."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import shapely

from alround.core.log import TileAssignment
from alround.core.scenes import Tile
from alround.geometry.georeferencing import project_to_lonlat
from alround.store.geoparquet import to_versioned_geoparquet

# Every column except `geometry`.
ATTRIBUTE_SCHEMA = pa.schema(
    {
        "tile_id": pa.string(),
        "scene": pa.string(),
        **dict.fromkeys(["col_off", "row_off", "width", "height"], pa.int64()),
        "role": pa.string(),
        "reason": pa.string(),
        "stratum": pa.string(),
        "uncertainty": pa.float64(),
        "coverage_gain": pa.float64(),
    }
)


def encode_selection(assignments: Sequence[TileAssignment], tiles: Sequence[Tile]) -> bytes:
    """Return selection.parquet, with a row for each assignment and its tile's footprint."""
    rows = [
        assignment.model_dump() | assignment.view.window._asdict() for assignment in assignments
    ]
    footprints = [_compute_footprint(tile) for tile in tiles]
    return to_versioned_geoparquet(pa.Table.from_pylist(rows, ATTRIBUTE_SCHEMA), footprints)


def _compute_footprint(tile: Tile) -> Any:
    """Return a geometry in longitude and latitude, or None if the scene is not georeferenced."""
    (footprint,) = project_to_lonlat(tile.scene.header, [shapely.box(*tile.view.window.xyxy)])
    return footprint
