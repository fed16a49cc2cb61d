"""Stratifies an archive by its metadata, and reports gaps in its coverage."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from alround.arrays import Array
from alround.catalogue.filters import SENSOR_KEYS, get_first_property
from alround.core.catalogue import Strata
from alround.core.scenes import Scene, normalise_property_key
from alround.core.tile_grid import TileGrid
from alround.errors import format_truncated_list
from alround.geometry import sphere

BUILT_IN_AXES = ("region", "season", "sensor", "year")  # axes that need no property of that name
UNKNOWN = "unknown"
SEASONS = ("winter", "spring", "summer", "autumn")
MONTH_RANGES = ("Dec-Feb", "Mar-May", "Jun-Aug", "Sep-Nov")
# A region is a cell of the finest of these grids that gives at most MAX_REGIONS regions.
CELL_DEGREES = (1, 2, 5, 10, 30, 90)
MAX_REGIONS = 24
MIN_TILES_PER_STRATUM = 5
MAX_GAPS = 50


def build_strata(grid: TileGrid, axes: Sequence[str]) -> Strata:
    """Return the strata. A scene's tiles share one stratum, located by its first tile."""
    scene_count = len(grid.scenes)
    centres = sphere.compute_centres(grid.build_table(grid.find_first_tiles()).bounds)
    regions = _compute_region_names(centres)
    latitudes = centres[:, 1].tolist()
    columns = {}
    for axis in dict.fromkeys(map(normalise_property_key, axes)):
        column = _normalise_letter_case(
            [
                _format_value(_get_axis_value(scene, axis, region, latitude))
                for scene, region, latitude in zip(grid.scenes, regions, latitudes, strict=True)
            ]
        )
        if set(column) != {UNKNOWN}:
            columns[axis] = column
    scene_values = list(zip(*columns.values(), strict=True)) or [()] * scene_count
    stratum_values = sorted(set(scene_values))
    index_by_values = {values: index for index, values in enumerate(stratum_values)}
    scene_strata = np.array([index_by_values[values] for values in scene_values])
    return Strata(list(columns), stratum_values, scene_strata)


def get_season(month: int, latitude: float) -> str:
    """Return the meteorological season, or its months if `latitude` is NaN."""
    quarter = month % 12 // 3
    if np.isnan(latitude):
        return MONTH_RANGES[quarter]
    return SEASONS[(quarter + 2 * (latitude < 0)) % 4]


def find_gaps(strata: Strata, tile_counts: Array) -> list[str]:
    """Return descriptions of the conditions with too little imagery to train a detector on.

    `tile_counts` has shape `(stratum_count,)`.
    """
    present_values = [strata.values[index] for index in np.flatnonzero(tile_counts)]
    gaps = []
    if "season" in strata.axes:
        season_axis = strata.axes.index("season")
        seasons = {values[season_axis] for values in present_values} & set(SEASONS)
        if seasons and (missing := [season for season in SEASONS if season not in seasons]):
            gaps.append(f"no imagery from {', '.join(missing)}")
    min_count = min(MIN_TILES_PER_STRATUM, tile_counts.max() / 2)
    for index in np.flatnonzero((tile_counts > 0) & (tile_counts < min_count)).tolist():
        gaps.append(f"{strata.get_name(index)} has only {tile_counts[index]} tile(s)")
    for first_axis, second_axis in combinations(range(len(strata.axes)), 2):
        pairs = [(values[first_axis], values[second_axis]) for values in present_values]
        gaps += _describe_missing_pairs(strata.axes[first_axis], pairs)
    return gaps[:MAX_GAPS]


def _describe_missing_pairs(first_axis_name: str, pairs: list[tuple[str, str]]) -> list[str]:
    paired_values = defaultdict(set)
    for first, second in pairs:
        if UNKNOWN not in (first, second):
            paired_values[first].add(second)
    all_values = set().union(*paired_values.values())
    return [
        f"{first_axis_name} {first} lacks {format_truncated_list(sorted(all_values - values))}"
        for first, values in list(paired_values.items())[:MAX_GAPS]
        if values != all_values
    ]


def _get_axis_value(scene: Scene, axis: str, region: str | None, latitude: float) -> Any:
    properties = scene.source.properties
    if axis in properties:
        return properties[axis]
    date = scene.date
    match axis:
        case "region":
            return region
        case "season":
            return date and get_season(date.month, latitude)
        case "year":
            return date and date.year
        case "sensor":
            return get_first_property(properties, SENSOR_KEYS) or scene.header.camera
    return None


def _format_value(value: Any) -> str:
    if value is None:
        return UNKNOWN
    text = "+".join(map(str, value)) if isinstance(value, list) else str(value)
    return " ".join(text.split()) or UNKNOWN


def _normalise_letter_case(names: list[str]) -> list[str]:
    spellings = {name.casefold(): name for name in sorted(set(names), reverse=True)}
    return [spellings[name.casefold()] for name in names]


def _compute_region_names(centres: Array) -> list[str | None]:
    for cell_degrees in CELL_DEGREES:
        corners = np.floor(centres / cell_degrees) * cell_degrees
        georeferenced_mask = ~np.isnan(corners[:, 0])
        if len(np.unique(corners[georeferenced_mask], axis=0)) <= MAX_REGIONS:
            break
    return [
        None if np.isnan(lon) else f"{abs(lat):.0f}{'NS'[lat < 0]} {abs(lon):.0f}{'EW'[lon < 0]}"
        for lon, lat in corners.tolist()
    ]
