"""An archive's tiles as one grid for each scene, so that nothing is held for each tile.

A tile's number is its position in the archive: by scene name, and then in row-major order.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from alround.arrays import Array, concatenate_ranges
from alround.core.scenes import Scene, compute_tile_id
from alround.core.tile_table import TileTable
from alround.geometry import sphere
from alround.geometry.georeferencing import Georeferencer
from alround.geometry.windows import Window

TILES_PER_CHUNK = 16_384
_SCENE_FIELDS = ("pixel_m", "sizes", "window_sizes", "strides", "max_offsets", "tile_counts")


@dataclass(frozen=True)
class TileGrid:
    """Every array has a row for each scene. Pairs are in x, y order."""

    scenes: Sequence[Scene]
    pixel_m: Array  # NaN if not georeferenced
    sizes: Array  # of a tile after resampling
    window_sizes: Array  # in scene pixels, as are the next two
    strides: Array
    max_offsets: Array  # the last tile of a row or column is shifted back to this offset
    tile_counts: Array  # inside `areas`
    first_numbers: Array  # increasing
    # Arrays of shapes in degrees. A tile that misses one has a number, but is in no table.
    areas: Sequence[Array] = ()

    @property
    def tile_count(self) -> int:
        return int(self.tile_counts.sum())

    @property
    def number_count(self) -> int:
        """One more than the last tile number."""
        return int(self._end_numbers.max(initial=0))

    @cached_property
    def scene_index_by_name(self) -> dict[str, int]:
        return {scene.name: index for index, scene in enumerate(self.scenes)}

    @cached_property
    def scene_bounds(self) -> Array:
        """(scene_count, 4) west, south, east and north in degrees, or NaN."""
        windows = np.hstack([0 * self.strides, self.max_offsets + self.window_sizes])
        return self._compute_bounds(np.arange(len(self.scenes)), windows)

    def take(self, scene_indices: Array) -> "TileGrid":
        """Return the grid of those scenes (increasing indices), with tile numbers unchanged."""
        arrays = {name: getattr(self, name)[scene_indices] for name in _SCENE_FIELDS}
        return TileGrid(
            [self.scenes[index] for index in scene_indices.tolist()],
            **arrays,
            first_numbers=self.first_numbers[scene_indices],
            areas=self.areas if self._cropped_mask[scene_indices].any() else (),
        )

    def concatenate(self, other: "TileGrid") -> "TileGrid":
        """Return these tiles, with their numbers unchanged, followed by those of other scenes."""
        arrays = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in _SCENE_FIELDS
        }
        first_numbers = np.append(self.first_numbers, other.first_numbers + self.number_count)
        scenes = [*self.scenes, *other.scenes]
        return TileGrid(scenes, **arrays, first_numbers=first_numbers, areas=self.areas)

    def crop(self, areas: Sequence[Array]) -> "TileGrid":
        """Return the tiles that intersect a shape of every area, and only their scenes."""
        inside_mask = sphere.compute_area_mask(areas, self.scene_bounds, "covered_by")
        grid = replace(self, tile_counts=self.tile_counts * inside_mask, areas=areas)
        tile_counts = grid.tile_counts.copy()
        for table in grid.take(np.flatnonzero(~inside_mask)).iter_tables():
            np.add.at(tile_counts, self.find_scenes(table.numbers), 1)
        grid = replace(grid, tile_counts=tile_counts).take(np.flatnonzero(tile_counts))
        number_counts = grid.grid_sizes.prod(axis=1)
        return replace(grid, first_numbers=np.cumsum(number_counts) - number_counts)

    def find_scenes(self, numbers: Array) -> Array:
        """Return the scene index of each tile number."""
        return np.searchsorted(self.first_numbers, numbers, "right") - 1

    def list_numbers(self, scene_indices: Array) -> Array:
        """Return the tile numbers of those scenes."""
        return concatenate_ranges(
            self.first_numbers[scene_indices], self._end_numbers[scene_indices]
        )

    def find_within(self, scene_name: str, window: Window) -> Array:
        """Return the numbers of the scene's tiles that lie entirely inside `window`."""
        index = self.scene_index_by_name.get(scene_name)
        if index is None:
            return np.arange(0)
        positions = []
        for axis, start, length in zip((0, 1), window[:2], window[2:], strict=True):
            offsets = np.arange(self.grid_sizes[index, axis]) * self.strides[index, axis]
            offsets = np.minimum(offsets, self.max_offsets[index, axis])
            end_offsets = offsets + self.window_sizes[index, axis]
            positions.append(np.flatnonzero((offsets >= start) & (end_offsets <= start + length)))
        columns, rows = positions
        indices_in_scene = rows[:, None] * self.grid_sizes[index, 0] + columns
        return np.asarray(self.first_numbers[index] + indices_in_scene.ravel())

    def find_first_tiles(self) -> Array:
        """Return the number of each scene's first tile inside `areas`."""
        numbers = np.where(self._cropped_mask, self._end_numbers, self.first_numbers)
        for table in self.take(np.flatnonzero(self._cropped_mask)).iter_tables():
            np.minimum.at(numbers, self.find_scenes(table.numbers), table.numbers)
        return numbers

    def find_by_id(self, tile_ids: Collection[str]) -> dict[str, int]:
        """Return the number of each of `tile_ids` that exists. May hash every tile."""
        known_numbers = self._number_by_id
        missing_ids = set(tile_ids) - known_numbers.keys()
        known_numbers.update(dict.fromkeys(missing_ids))
        for numbers in self._iter_number_chunks() if missing_ids else ():
            scene_indices = self.find_scenes(numbers)
            windows = self._compute_windows(numbers, scene_indices).tolist()
            for number, index, window in zip(numbers, scene_indices.tolist(), windows, strict=True):
                if (tile_id := compute_tile_id(self.scenes[index].name, window)) in missing_ids:
                    known_numbers[tile_id] = int(number)
                    missing_ids.remove(tile_id)
            if not missing_ids:
                break
        return {key: number for key in tile_ids if (number := known_numbers[key]) is not None}

    def sample_numbers(self, max_count: int) -> Array:
        """Return all tile numbers or, if there are more, a fixed sample of about `max_count`."""
        if self.number_count <= max_count:
            return np.arange(self.number_count)
        # One from each of equal intervals, which is more even than independent draws.
        edges = np.linspace(0, self.number_count, max_count + 1).astype(np.int64)
        return np.random.default_rng(0).integers(edges[:-1], edges[1:])

    def build_table(self, numbers: Array | None = None) -> TileTable:
        """Return the tiles of `numbers`, which are increasing. The default is every tile."""
        if numbers is None:
            numbers = self.list_numbers(np.arange(len(self.scenes)))
        used_indices, scene_indices = np.unique(self.find_scenes(numbers), return_inverse=True)
        grid = self.take(used_indices)
        windows = grid._compute_windows(numbers, scene_indices)
        bounds = grid._compute_bounds(scene_indices, windows)
        table = TileTable(
            grid.scenes, grid.pixel_m, grid.sizes, scene_indices, windows, bounds, numbers
        )
        if not grid.areas:
            return table
        inside_mask = sphere.compute_area_mask(grid.areas, bounds)
        return table.take(inside_mask | ~grid._cropped_mask[scene_indices])

    def build_scene_table(self, scene_indices: Array) -> TileTable:
        """Return all the tiles of those scenes (increasing indices)."""
        return self.build_table(self.list_numbers(scene_indices))

    def build_nearby_table(self, shapes: Array) -> TileTable:
        """Return all the tiles of the scenes whose bounds intersect `shapes`, in degrees."""
        _, scene_indices = sphere.find_intersecting_shapes(shapes, self.scene_bounds)
        return self.build_scene_table(np.unique(scene_indices))

    def iter_tables(self) -> Iterator[TileTable]:
        """Yield every tile, in tables of bounded size."""
        return map(self.build_table, self._iter_number_chunks())

    @cached_property
    def grid_sizes(self) -> Array:
        """(scene_count, 2) columns and rows."""
        return np.asarray(-(-self.max_offsets // self.strides) + 1)  # ceiling division

    @cached_property
    def _end_numbers(self) -> Array:
        return np.asarray(self.first_numbers + self.grid_sizes.prod(axis=1))

    @cached_property
    def _cropped_mask(self) -> Array:
        return np.asarray(self.tile_counts < self.grid_sizes.prod(axis=1))

    @cached_property
    def _number_by_id(self) -> dict[str, int | None]:
        return {}

    def _iter_number_chunks(self) -> Iterator[Array]:
        end_positions = np.cumsum(self._end_numbers - self.first_numbers)
        total_count = int(end_positions.max(initial=0))
        for start in range(0, total_count, TILES_PER_CHUNK):
            positions = np.arange(start, min(start + TILES_PER_CHUNK, total_count))
            scene_indices = np.searchsorted(end_positions, positions, "right")
            yield positions - end_positions[scene_indices] + self._end_numbers[scene_indices]

    def _compute_windows(self, numbers: Array, scene_indices: Array) -> Array:
        indices_in_scene = numbers - self.first_numbers[scene_indices]
        rows, columns = np.divmod(indices_in_scene, self.grid_sizes[scene_indices, 0])
        offsets = np.column_stack([columns, rows]) * self.strides[scene_indices]
        offsets = np.minimum(offsets, self.max_offsets[scene_indices])
        return np.hstack([offsets, self.window_sizes[scene_indices]])

    def _compute_bounds(self, scene_indices: Array, windows: Array) -> Array:
        georeferencer = Georeferencer([scene.header for scene in self.scenes])
        bounds = georeferencer.compute_bounds(scene_indices, windows)
        # A scene without a CRS may have a listed footprint, which then bounds each of its tiles.
        if (missing_mask := np.isnan(bounds[:, 0])).any():
            footprints = np.array([scene.source.bounds or [np.nan] * 4 for scene in self.scenes])
            bounds[missing_mask] = footprints[scene_indices[missing_mask]]
        return bounds
