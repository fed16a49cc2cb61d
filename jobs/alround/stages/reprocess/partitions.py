"""Groups chunks into output files, whose boundaries stay where they are as scenes are added."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.core.scenes import Scene
from alround.core.tile_grid import TileGrid
from alround.geometry import sphere
from alround.geometry.georeferencing import Georeferencer
from alround.geometry.scene_overlaps import compute_search_bounds
from alround.stages.reprocess.chunks import ChunkTable, StoredChunk, split_by_size

MEAN_TILES_PER_FILE = 1024
MAX_SIZE_FACTOR = 2
NO_DAY = 0


class SceneChunk(NamedTuple):
    scene: Scene
    stored: StoredChunk


class OverlapGroup(NamedTuple):
    """Chunks of one day, whose detections may show the same objects."""

    own_keys: frozenset[str]  # of the chunks that belong to the partition
    own_bounds: Array  # (len(own_keys), 4) in degrees
    chunks: list[SceneChunk]  # those and their neighbours, in the archive's order


class Partition(NamedTuple):
    chunks: list[SceneChunk]
    overlap_groups: list[OverlapGroup]


@dataclass(frozen=True)
class Partitions:
    """Builds each partition when it is dispatched."""

    grid: TileGrid
    chunks: ChunkTable
    days: Array  # (C,) ordinals in UTC, or NO_DAY for a chunk that merges with no other scene's
    groups: list[Array]  # each partition's chunk indices

    @classmethod
    def plan(cls, grid: TileGrid, chunks: ChunkTable, *, merges_scenes: bool) -> "Partitions":
        """A file ends after a chunk whose key is small, which no other chunk can change."""
        scene_days = np.array([s.date.toordinal() if s.date else NO_DAY for s in grid.scenes])
        days = scene_days[chunks.scene_indices]
        # By day, so that imagery of a new date leaves the other files as they are.
        order = np.argsort(days, kind="stable")
        draws = np.fromiter((int(key[:8], 16) / 2**32 for key in chunks.keys[order]), float)
        tile_counts = chunks.tile_counts[order]
        end_mask = draws < tile_counts / MEAN_TILES_PER_FILE
        runs = split_by_size(tile_counts, MAX_SIZE_FACTOR * MEAN_TILES_PER_FILE, end_mask)
        georeferenced_mask = ~np.isnan(grid.pixel_m[chunks.scene_indices, 0])
        merged_mask = merges_scenes & georeferenced_mask & (chunks.detection_counts > 0)
        return cls(grid, chunks, np.where(merged_mask, days, NO_DAY), [order[run] for run in runs])

    @property
    def tile_counts(self) -> list[int]:
        tile_counts = self.chunks.tile_counts
        return [int(tile_counts[group].sum()) for group in self.groups]

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Partition]:
        order = np.argsort(self.days, kind="stable")
        sorted_days = self.days[order]

        @lru_cache(maxsize=1)
        def index_day(day: int) -> _DayIndex:
            start, end = np.searchsorted(sorted_days, [day, day + 1])
            return _DayIndex(self.grid, self.chunks, order[start:end])

        for group in self.groups:
            overlap_groups = []
            for day in np.setdiff1d(self.days[group], [NO_DAY]).tolist():
                own_indices, bounds, indices = index_day(day).find_overlaps(
                    group[self.days[group] == day]
                )
                if len(own_indices):
                    own_keys = frozenset(self.chunks.keys[own_indices].astype(str).tolist())
                    overlap_groups.append(OverlapGroup(own_keys, bounds, self._take(indices)))
            yield Partition(self._take(group), overlap_groups)

    def _take(self, indices: Array) -> list[SceneChunk]:
        scenes, chunks = self.grid.scenes, self.chunks
        return [
            SceneChunk(scenes[chunks.scene_indices[index]], chunks.get_stored_chunk(index))
            for index in indices.tolist()
        ]


class _DayIndex:
    """A spatial index of the extents of one day's chunks."""

    def __init__(self, grid: TileGrid, chunks: ChunkTable, chunk_indices: Array) -> None:
        self._chunk_indices = chunk_indices  # increasing
        scene_indices, self._scene_positions = np.unique(
            chunks.scene_indices[chunk_indices], return_inverse=True
        )
        georeferencer = Georeferencer([grid.scenes[index].header for index in scene_indices])
        self._bounds = compute_search_bounds(
            georeferencer, self._scene_positions, chunks.extents[chunk_indices]
        )
        all_bounds, self._tree_rows = sphere.duplicate_across_antimeridian(self._bounds)
        self._tree = shapely.STRtree(shapely.box(*all_bounds.T))

    def find_overlaps(self, chunk_indices: Array) -> tuple[Array, Array, Array]:
        """Return those that overlap another scene's, their bounds, and all that overlap them."""
        rows = np.searchsorted(self._chunk_indices, chunk_indices)
        all_bounds, source_indices = sphere.duplicate_across_antimeridian(self._bounds[rows])
        query_indices, tree_indices = self._tree.query(shapely.box(*all_bounds.T))
        own_rows, other_rows = rows[source_indices[query_indices]], self._tree_rows[tree_indices]
        foreign_mask = self._scene_positions[own_rows] != self._scene_positions[other_rows]
        overlapping_rows = np.unique(own_rows[foreign_mask])
        nearby_rows = np.unique(other_rows[np.isin(own_rows, overlapping_rows)])
        return (
            self._chunk_indices[overlapping_rows],
            self._bounds[overlapping_rows],
            self._chunk_indices[nearby_rows],
        )
