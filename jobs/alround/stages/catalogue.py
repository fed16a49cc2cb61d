"""Stage 1: from the archive to its scenes, tiles and strata, using metadata alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.catalogue import filters
from alround.catalogue.listing import list_sources
from alround.catalogue.strata import BUILT_IN_AXES, build_strata
from alround.catalogue.tiling import build_tile_grid
from alround.compute.tile_set import validate_reject_count
from alround.core.catalogue import Catalogue
from alround.core.log import TileAssignment
from alround.core.scene_columns import RowPacker
from alround.core.scenes import (
    TILE_ID_PATTERN,
    RejectedScene,
    Scene,
    SceneSource,
    normalise_property_key,
)
from alround.core.tile_table import Tiling
from alround.errors import NotFoundError, SpecFieldError, format_truncated_list
from alround.filesystem.location import Location
from alround.geometry.georeferencing import Georeferencer, get_lonlat_transformer
from alround.geometry.sphere import compute_area_mask
from alround.geometry.vector_files import read_features
from alround.stages.scene_inspection import HeaderReader
from alround_specs.archive import Archive, Filter

MAX_SCENES = 2_000_000
MAX_SCENE_SIDE_PX = 1_000_000
# The factors by which a scene may be resampled to reach spec.archive.resolution.
MAX_UPSAMPLING, MAX_DOWNSAMPLING = 8, 64
TILE_FILE_NAME = re.compile(rf"(?<![a-z0-9])({TILE_ID_PATTERN})(?![a-z0-9])[^/]*$")
WORLD_BOUNDS = (-180, -90, 180, 90)


class CatalogueRequest(NamedTuple):
    archive: Archive
    strata_axes: Sequence[str]
    base_directory: Path
    rounds_directory: Location  # holds published tiles, which are never scenes
    assignments: Sequence[TileAssignment]
    keeps_rows: bool = False  # for `SceneSource.row`


class _Listing(NamedTuple):
    sources: list[SceneSource]
    rejects: list[RejectedScene]
    excluded: list[RejectedScene]


def get_tiling(archive: Archive) -> Tiling:
    return Tiling(archive.tile_size, archive.overlap_px, archive.resolution, archive.crs)


def build_catalogue(request: CatalogueRequest, read_headers: HeaderReader) -> Catalogue:
    """Return the tiles of the scenes that pass the archive's filters. There is at least one."""
    archive = request.archive
    areas = _load_filter_areas(archive.filter, request.base_directory)
    if archive.crs and not get_lonlat_transformer(archive.crs):
        raise SpecFieldError(
            f"spec.archive.crs: '{archive.crs}' cannot be transformed to longitude and latitude. "
            "Give a CRS such as EPSG:32611."
        )
    location = Location.parse(archive.uri, request.base_directory)
    sources, rejects, excluded = _list_archive(location, request)
    sources, published_tiles = _exclude_published_tiles(sources, request.assignments)
    excluded += published_tiles
    sources = _deduplicate_names(sources)
    if areas:  # by listed footprint first, which avoids opening the other scenes
        footprints = np.reshape([source.bounds or WORLD_BOUNDS for source in sources], (-1, 4))
        inside_mask = compute_area_mask(areas, footprints)
        for source in compress(sources, ~inside_mask):
            excluded.append(RejectedScene(source.name, "outside the area"))
        sources = list(compress(sources, inside_mask))

    scenes, unreadable = _build_scenes(sources, archive.crs, read_headers)
    oversized = {reject.scene: reject for reject in _iter_over_limits(scenes, archive.resolution)}
    scenes = [scene for scene in scenes if scene.name not in oversized]
    rejects += [*unreadable, *oversized.values()]
    validate_reject_count(rejects, len(rejects) + len(scenes))

    # Of duplicates, the one that the project has used is kept.
    assigned_scenes = {assignment.scene for assignment in request.assignments}
    scenes, filtered_out = _filter_scenes(scenes, archive.filter, assigned_scenes)
    excluded += filtered_out
    grid = build_tile_grid(scenes, get_tiling(archive))
    if areas:
        grid = grid.crop(areas)
        excluded += [
            RejectedScene(scene.name, "outside the area, or not georeferenced")
            for scene in scenes
            if scene.name not in grid.scene_index_by_name
        ]
    if not grid.scenes:
        raise _build_empty_error(location, excluded)
    return Catalogue(grid, build_strata(grid, request.strata_axes), sorted(rejects), excluded)


def _list_archive(location: Location, request: CatalogueRequest) -> _Listing:
    """Apply the filters to listed metadata, and keep only the properties that strata need."""
    archive = request.archive
    axes = set(map(normalise_property_key, request.strata_axes))
    kept_keys = axes | {"collection", *filters.SENSOR_KEYS}
    conditions = filters.parse_conditions(archive.filter)
    bands = archive.bands and tuple(archive.bands)
    listing = _Listing([], [], [])
    listed_keys: set[str] = set()
    packer = RowPacker()
    for source in list_sources(location, archive, [request.rounds_directory]):
        if isinstance(source, RejectedScene):
            listing.rejects.append(source)
            continue
        listed_keys.update(source.properties)
        reason = filters.get_property_exclusion(source.properties, archive.filter, conditions)
        if source.date and not reason:
            reason = filters.get_date_exclusion(source.date, archive.filter)
        if reason:
            listing.excluded.append(RejectedScene(source.name, reason))
            continue
        properties = {key: source.properties[key] for key in kept_keys & source.properties.keys()}
        row = packer.pack(source.properties) if request.keeps_rows else None
        listing.sources.append(
            replace(source, properties=properties, bands=bands or source.bands, row=row)
        )
        if len(listing.sources) > MAX_SCENES:
            raise SpecFieldError(
                f"spec.archive: lists over {MAX_SCENES:,} scenes, the limit. Narrow uri or filter."
            )
    _validate_properties("spec.selection.strata", axes - set(BUILT_IN_AXES), listed_keys)
    condition_keys = {key for key, _, _ in conditions}
    _validate_properties("spec.archive.filter.where", condition_keys, listed_keys)
    return listing


def _validate_properties(field: str, required_keys: set[str], listed_keys: set[str]) -> None:
    if listed_keys and (unknown_keys := required_keys - listed_keys):
        raise SpecFieldError(
            f"{field}: no scene has '{min(unknown_keys)}'. "
            f"The scenes' properties are {format_truncated_list(sorted(listed_keys), 30)}."
        )


def _exclude_published_tiles(
    sources: list[SceneSource], assignments: Sequence[TileAssignment]
) -> tuple[list[SceneSource], list[RejectedScene]]:
    """A copy of a tile has no georeferencing, so nothing else keeps it apart from the holdout."""
    tile_ids = [TILE_FILE_NAME.findall(source.name) for source in sources]
    if all(tile_ids):  # the archive is another project's tiles
        assigned_ids = {assignment.tile_id for assignment in assignments}
        tile_ids = [list(assigned_ids.intersection(ids)) for ids in tile_ids]
    excluded = [
        RejectedScene(source.name, "a published or exported tile")
        for source in compress(sources, tile_ids)
    ]
    return [source for source, ids in zip(sources, tile_ids, strict=True) if not ids], excluded


def _deduplicate_names(sources: list[SceneSource]) -> list[SceneSource]:
    """Return one source per name, sorted. A STAC id is unique only within its collection."""
    groups = defaultdict(list)
    for source in sources:
        groups[source.name].append(source)
    source_by_name = {}
    for name, group in groups.items():
        if len(group) == 1:
            source_by_name[name] = group[0]
            continue
        is_ambiguous = len({source.properties.get("collection") for source in group}) > 1
        group.sort(key=lambda source: (source.assets, str(source.date), str(source.properties)))
        for source in group:
            unique_name = f"{source.properties.get('collection')}/{name}" if is_ambiguous else name
            source_by_name.setdefault(unique_name, replace(source, name=unique_name))
    return [source_by_name[name] for name in sorted(source_by_name)]


def _build_scenes(
    sources: list[SceneSource], default_crs: str | None, read_headers: HeaderReader
) -> tuple[list[Scene], list[RejectedScene]]:
    result = read_headers([source for source in sources if source.header is None])
    scenes = []
    for source in sources:
        if header := source.header or result.metadata.get(source.name):
            if header.transform and not header.crs:
                header = header._replace(crs=default_crs)
            scenes.append(Scene(result.sources.get(source.name, source), header))
    return scenes, result.rejects


def _iter_over_limits(scenes: list[Scene], resolution: float | None) -> Iterator[RejectedScene]:
    for scene in scenes:
        if max(scene.window) > MAX_SCENE_SIDE_PX:
            size = f"{scene.header.width:,} x {scene.header.height:,}"
            reason = f"is {size}, over the limit of {MAX_SCENE_SIDE_PX:,} pixels per side"
            yield RejectedScene(scene.name, reason)
    if resolution:
        pixel_m = Georeferencer([scene.header for scene in scenes]).pixel_m.max(axis=1)
        too_coarse_mask = pixel_m > resolution * MAX_UPSAMPLING
        too_fine_mask = pixel_m < resolution / MAX_DOWNSAMPLING
        for index in np.flatnonzero(too_coarse_mask | too_fine_mask):
            reason = f"has {pixel_m[index]:.3g} m pixels, too far from spec.archive.resolution"
            yield RejectedScene(scenes[index].name, reason)


def _filter_scenes(
    scenes: list[Scene], filter_spec: Filter, assigned_scenes: Collection[str]
) -> tuple[list[Scene], list[RejectedScene]]:
    """Exclude scenes by the dates in their headers, and then duplicates."""
    kept_scenes, excluded = [], []
    for scene in scenes:
        if reason := filters.get_date_exclusion(scene.date, filter_spec):
            excluded.append(RejectedScene(scene.name, reason))
        else:
            kept_scenes.append(scene)
    duplicates = list(filters.find_duplicates(kept_scenes, assigned_scenes))
    duplicate_names = {duplicate.scene for duplicate in duplicates}
    unique_scenes = [scene for scene in kept_scenes if scene.name not in duplicate_names]
    return unique_scenes, excluded + duplicates


def _load_filter_areas(filter_spec: Filter, base_directory: Path) -> list[Array]:
    """Return an array of shapes in degrees for each of `bbox` and `area` that is set."""
    areas = [filters.build_bbox_shapes(filter_spec.bbox)] if filter_spec.bbox else []
    if filter_spec.area:
        location = Location.parse(filter_spec.area, base_directory)
        try:
            frame = read_features(location.read(), location)
        except NotFoundError as error:
            raise SpecFieldError(f"spec.archive.filter.area: {error}") from None
        if "geometry" not in frame or np.abs(frame.total_bounds[1::2]).max() > 90:
            raise SpecFieldError(f"spec.archive.filter.area: {location} has no shapes with a CRS.")
        areas.append(frame.geometry.to_numpy())
    return areas


def _build_empty_error(location: Location, excluded: list[RejectedScene]) -> SpecFieldError:
    if not excluded:
        return SpecFieldError(f"spec.archive.uri: {location} lists no scene.")
    reason_counts = Counter(scene.reason for scene in excluded).most_common()
    reasons = format_truncated_list(f"{reason}: {count}" for reason, count in reason_counts)
    return SpecFieldError(f"spec.archive.filter: excludes every scene ({reasons}). Widen it.")
