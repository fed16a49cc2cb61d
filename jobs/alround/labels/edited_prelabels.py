"""Maps an edited prelabels.geojson to the assigned tiles that it labels.

GIS programs keep attributes and may drop anything else, so the `tile_id` column identifies it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.core.label_imports import LabelledImage, SourceSettings, VectorLayer
from alround.core.log import LogEntry, TileAssignment
from alround.core.scene_registry import SceneMap, get_entry_owner
from alround.core.tile_grid import TileGrid
from alround.errors import format_truncated_list
from alround.geometry.georeferencing import Georeferencer
from alround.geometry.raster_header import RasterHeader
from alround.labels.review import PrelabelReader
from alround.labels.tile_features import TileFeatures, build_tile_image, find_tile_features
from alround.labels.vector_matching import get_shape_classes

TILE_ID_COLUMN = "tile_id"
AREA_REQUIRED = (
    "spec.labels[].area is required for vector labels. Set it to a vector file of the labelled area"
)
FINISHED_REQUIRED = (
    "it has a round's pre-labels, and does not record which were reviewed. "
    "When all of its tiles are done, set `finished: true` on its source"
)


class AssignedRounds(NamedTuple):
    """What a project has assigned, with current scene names."""

    log: list[LogEntry]
    read_prelabels: PrelabelReader
    scene_map: SceneMap
    grid: TileGrid


class PrelabelMatch(NamedTuple):
    tiles: list[tuple[TileAssignment, LabelledImage]]  # the finished ones, in scene pixels
    notes: list[str]


def get_tile_ids(layer: VectorLayer) -> list[str]:
    """Return each feature's tile id, or "" if it has none."""
    values = layer.columns.get(TILE_ID_COLUMN, [None] * len(layer.shapes))
    return [(value or "").strip() for value in values]


def is_tile_list(area: VectorLayer, log: list[LogEntry]) -> bool:
    """Return whether `area` is rows of selection.parquet, which name assigned tiles."""
    tile_ids = set(get_tile_ids(area))
    return bool(tile_ids) and tile_ids <= {pick.tile_id for entry in log for pick in entry.picks}


def match_edited_prelabels(
    features: VectorLayer,
    tile_list: VectorLayer | None,
    settings: SourceSettings,
    rounds: AssignedRounds,
    import_index: int,
) -> PrelabelMatch:
    """Return the tiles of `tile_list` or, without it, the finished ones. Raises ValueError."""
    tile_ids = get_tile_ids(features)
    listed_ids = set(get_tile_ids(tile_list)) if tile_list else set()
    assignments = _find_assignments({*tile_ids, *listed_ids}, rounds.log, import_index)
    if not assignments:
        raise ValueError(f"its `{TILE_ID_COLUMN}` column names no assigned tile. {AREA_REQUIRED}")
    if not settings.finished:
        raise ValueError(FINISHED_REQUIRED)
    classes = np.array(get_shape_classes(features, settings), object)
    assignments = [a for a in assignments if fnmatchcase(a.scene, settings.scenes or "*")]
    tiles = list(_locate_features(features, assignments, rounds))
    tiles, owner_indices, ambiguous_mask = _attribute_features(features, tiles, rounds)
    tile_counts = _count_tiles(tiles, len(tile_ids))
    _validate_positions(np.isin(tile_ids, [t.assignment.tile_id for t in tiles]), tile_counts)

    round_names = {assignment.round for assignment in assignments}
    prelabels = {name: rounds.read_prelabels(name) for name in round_names}
    used_mask = np.zeros(len(tile_ids), bool)
    finished_tiles = []
    for tile_index, tile in enumerate(tiles):
        assignment, indices = tile.assignment, tile.feature_indices
        if tile_list:
            is_finished = assignment.tile_id in listed_ids
        else:
            published = prelabels[assignment.round].get((assignment.scene, assignment.view.window))
            # A shape that another tile also has may have been drawn for that one.
            drawn_mask = (owner_indices[indices] == tile_index) | (
                (owner_indices[indices] < 0) & (tile_counts[indices] == 1)
            )
            is_finished = bool(published and published.classes) or bool(drawn_mask.any())
        if is_finished:
            used_mask[indices] = True
            image = build_tile_image(
                tile, classes[indices], owner_indices[indices], tile_index, ambiguous_mask[indices]
            )
            finished_tiles.append((assignment, image))

    finished_ids = {assignment.tile_id for assignment, _ in finished_tiles}
    expected_ids = listed_ids or {assignment.tile_id for assignment in assignments}
    located_ids = {tile.assignment.tile_id for tile in tiles}
    notes = _describe_omissions(expected_ids - finished_ids, located_ids, int((~used_mask).sum()))
    return PrelabelMatch(finished_tiles, list(notes))


def _find_assignments(
    tile_ids: set[str], log: list[LogEntry], import_index: int
) -> list[TileAssignment]:
    """Return the assignments of `tile_ids`, and the others of each round that those identify."""
    earlier = [pick for entry in log for pick in entry.picks if pick.readings <= import_index]
    rounds_by_id = defaultdict(set)
    for assignment in earlier:
        if assignment.tile_id in tile_ids:
            rounds_by_id[assignment.tile_id].add(assignment.round)
    # A tile that was released and assigned again is in several rounds, and identifies none.
    round_names = {min(names) for names in rounds_by_id.values() if len(names) == 1}
    by_tile_id = {a.tile_id: a for a in earlier if a.tile_id in tile_ids}
    by_tile_id |= {a.tile_id: a for a in earlier if a.round in round_names}
    return list(by_tile_id.values())


def _locate_features(
    features: VectorLayer, assignments: Sequence[TileAssignment], rounds: AssignedRounds
) -> Iterator[TileFeatures]:
    """Yield the features on each tile, omitting tiles that are not georeferenced."""
    headers: Mapping[str, RasterHeader] = {s.name: s.header for s in rounds.grid.scenes}
    assignments = [assignment for assignment in assignments if assignment.scene in headers]
    if not assignments:
        return
    georeferencer = Georeferencer([headers[assignment.scene] for assignment in assignments])
    windows = np.array([assignment.view.window for assignment in assignments])
    all_bounds = georeferencer.compute_bounds(np.arange(len(windows)), windows)
    shape_tree = shapely.STRtree(features.shapes)
    for assignment, bounds in zip(assignments, all_bounds, strict=True):
        if np.isfinite(bounds).all():
            yield find_tile_features(shape_tree, assignment, headers[assignment.scene], bounds)


def _attribute_features(
    features: VectorLayer, tiles: list[TileFeatures], rounds: AssignedRounds
) -> tuple[list[TileFeatures], Array, Array]:
    """Return `tiles` without other scenes' features, and two arrays over the features.

    One has the index of the tile that published each, or -1. The other is a mask of those that
    could belong to several scenes. A pasted feature keeps the attributes of its original, so
    `tile_id` and `scene` count only where the feature lies on what they name.
    """
    tile_ids = np.array(get_tile_ids(features), object)
    written_scenes = np.array(features.columns.get("scene", [None] * len(tile_ids)), object)
    original_names = {
        (entry.round, current): original
        for entry in rounds.log
        for original, current in rounds.scene_map.get_bound_names(get_entry_owner(entry)).items()
    }
    owner_indices = np.full(len(tile_ids), -1)
    scenes = np.full(len(tile_ids), "", object)
    centred_scenes = defaultdict(set)  # by feature index
    for tile_index, (assignment, indices, _, _, centred_mask) in enumerate(tiles):
        name = original_names.get((assignment.round, assignment.scene), assignment.scene)
        scenes[indices[written_scenes[indices] == name]] = assignment.scene
        owner_indices[indices[tile_ids[indices] == assignment.tile_id]] = tile_index
        for index in indices[centred_mask].tolist():
            centred_scenes[index].add(assignment.scene)
    owned_mask = owner_indices >= 0
    scenes[owned_mask] = [tiles[index].assignment.scene for index in owner_indices[owned_mask]]
    ambiguous_mask = np.zeros(len(tile_ids), bool)
    ambiguous_mask[[index for index, names in centred_scenes.items() if len(names) > 1]] = True
    tiles = [
        tile.take(np.isin(scenes[tile.feature_indices], ["", tile.assignment.scene]))
        for tile in tiles
    ]
    return tiles, owner_indices, ambiguous_mask & (scenes == "")


def _count_tiles(tiles: list[TileFeatures], feature_count: int) -> Array:
    """Return how many tiles each feature lies on."""
    indices = np.concatenate([np.zeros(0, int), *(tile.feature_indices for tile in tiles)])
    return np.bincount(indices, minlength=feature_count)


def _validate_positions(named_mask: Array, tile_counts: Array) -> None:
    """With a wrong CRS, every tile would otherwise be confirmed empty."""
    outside_count = int((tile_counts[named_mask] == 0).sum())
    if 2 * outside_count > named_mask.sum():
        raise ValueError(
            f"{outside_count:,} of its {named_mask.sum():,} shapes that have a `{TILE_ID_COLUMN}` "
            "are on no tile of their round. Check the CRS"
        )


def _describe_omissions(
    omitted_ids: set[str], located_ids: set[str], unused_count: int
) -> Iterator[str]:
    if tile_ids := sorted(omitted_ids & located_ids):
        yield (
            f"{len(tile_ids):,} tile(s) are not labelled, because they had no pre-labels and no "
            f"shape was drawn on them alone: {format_truncated_list(tile_ids)}. If they were "
            "searched, set this source's `area` to the round's selection.parquet"
        )
    if tile_ids := sorted(omitted_ids - located_ids):
        yield (
            f"{len(tile_ids):,} tile(s) are not labelled, because their scenes are not "
            f"georeferenced or not in use: {format_truncated_list(tile_ids)}"
        )
    if unused_count:
        yield f"{unused_count:,} shape(s) are not used, because they are on no finished tile"
