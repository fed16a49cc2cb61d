"""Some of a catalogue's tiles, with what a run has learnt from the archive's pixels."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from alround.arrays import Array, find_sorted
from alround.core.catalogue import Catalogue
from alround.core.scenes import RasterProfile, RejectedScene, Scene, Tile
from alround.core.shard_index import ShardIndex
from alround.core.tile_grid import TileGrid
from alround.core.tile_table import TileTable
from alround.errors import SpecFieldError, format_truncated_list
from alround.geometry.polygons import Geometry
from alround.labels.external_predictions import ExternalPredictions
from alround.store.work_files import ArchiveIndex

Value = TypeVar("Value")

# With fewer failures than this, a round may simply have opened the archive's only bad scenes.
MIN_FAILURES_TO_ABORT = 20


class OpenedScene(NamedTuple):
    scene: Scene  # with its asset versions
    profile: RasterProfile


@dataclass(frozen=True)
class CacheCounts:
    """For the manifest."""

    computed_tiles: int = 0
    cached_tiles: int = 0
    empty_tiles: int = 0
    opened_scenes: int = 0
    cached_scenes: int = 0

    def __add__(self, other: "CacheCounts") -> "CacheCounts":
        totals = {name: count + getattr(other, name) for name, count in vars(self).items()}
        return CacheCounts(**totals)


@dataclass(frozen=True)
class TileSet:
    """Immutable: a stage that loads, opens, computes or rejects tiles returns a new one.

    A tile's index is its row in `table`. The driver loads only the tiles that it needs, such as
    the labelled ones and the candidates. A pass over all tiles loads a `TilePartition` on a worker.
    """

    catalogue: Catalogue
    table: TileTable  # the loaded tiles
    usable_mask: Array  # (len(table),): not known to be empty or unreadable
    shards: ShardIndex  # of the loaded tiles' proposals
    rejects: Mapping[str, RejectedScene]  # by scene name
    prompts: ExternalPredictions | None  # for `saSource.proposer.type: boxes`
    suppress_fragments: bool
    opened_scenes: Mapping[str, OpenedScene] = field(default_factory=dict)  # by scene name
    counts: CacheCounts = CacheCounts()
    loads_masks: bool = False  # for `Proposals.get_shapes`
    archive_index: ArchiveIndex | None = None  # of proposals, once the archive is computed
    is_closed: bool = False  # the loaded tiles count as the entire archive

    @classmethod
    def from_catalogue(
        cls,
        catalogue: Catalogue,
        prompts: ExternalPredictions | None = None,
        *,
        suppress_fragments: bool = True,
    ) -> "TileSet":
        """Return a set in which no tile is loaded, and no scene is opened."""
        table, shards = catalogue.grid.build_table(np.arange(0)), ShardIndex.create_empty(0)
        rejects = {reject.scene: reject for reject in catalogue.rejects}
        return cls(catalogue, table, np.ones(0, bool), shards, rejects, prompts, suppress_fragments)

    @property
    def grid(self) -> TileGrid:
        return self.catalogue.grid

    @cached_property
    def stratum_indices(self) -> Array:
        """(len(table),)"""
        scene_indices = self.grid.find_scenes(self.table.numbers)
        return np.asarray(self.catalogue.strata.scene_strata[scene_indices])

    @property
    def usable_indices(self) -> list[int]:
        return list(np.flatnonzero(self.usable_mask).tolist())

    def filter_usable(self, tile_indices: Sequence[int] | Array) -> list[int]:
        """Return those of `tile_indices` that are usable, in the same order."""
        indices = np.asarray(tile_indices, int)
        return list(indices[self.usable_mask[indices]].tolist())

    def get_tile(self, tile_index: int) -> Tile:
        """Return a tile of an opened scene."""
        scene, profile = self.opened_scenes[self.table.get_scene(tile_index).name]
        view = self.table.get_view(tile_index)
        if self.prompts is None:
            return Tile(scene, profile, view)
        xyxy, scores, _, _ = self.prompts.get_boxes(scene.name, view)
        return Tile(scene, profile, view, np.column_stack([xyxy, scores]).astype("f4").tobytes())

    def load_tiles(self, numbers: Array) -> "TileSet":
        """Return a set that also has the tiles of `numbers`. That changes the tile indices."""
        numbers = np.setdiff1d(numbers, self.table.numbers)
        if self.is_closed or not len(numbers):
            return self
        table = self.grid.build_table(np.sort(np.append(self.table.numbers, numbers)))
        new_mask = ~find_sorted(self.table.numbers, table.numbers)[0]
        numbers = table.numbers[new_mask]
        shards, empty_mask = ShardIndex.create_empty(len(numbers)), np.zeros(len(numbers), bool)
        if self.archive_index:
            shards, empty_mask = self.archive_index.read_shards(numbers)
        rejected_mask = np.array([scene.name in self.rejects for scene in table.scenes], bool)
        usable_mask = ~empty_mask & ~rejected_mask[table.scene_indices[new_mask]]
        order = np.argsort(np.append(self.table.numbers, numbers))
        return replace(
            self,
            table=table,
            usable_mask=np.append(self.usable_mask, usable_mask)[order],
            shards=self.shards.concatenate(shards).take(order),
        )

    def take(self, tile_indices: Array) -> "TileSet":
        """Return a set in which only those tiles (increasing indices) are loaded."""
        return replace(
            self,
            table=self.table.take(tile_indices),
            usable_mask=self.usable_mask[tile_indices],
            shards=self.shards.take(tile_indices),
        )

    def build_partition(self, numbers: Array) -> "TilePartition":
        """Return what a worker needs to load the tiles of the increasing `numbers`."""
        catalogue = self.catalogue.take(np.unique(self.grid.find_scenes(numbers)))
        names = [scene.name for scene in catalogue.grid.scenes]
        known_tiles = replace(
            self.take(self.table.find_numbers(numbers)),
            catalogue=catalogue,
            rejects=_take_keys(self.rejects, names),
            prompts=self.prompts and self.prompts.take(names),
            opened_scenes=_take_keys(self.opened_scenes, names),
            archive_index=self.archive_index and self.archive_index.take(numbers),
        )
        is_range = len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1
        return TilePartition(
            known_tiles, range(numbers[0], numbers[-1] + 1) if is_range else numbers
        )

    def with_opened_scenes(self, scenes: Mapping[str, OpenedScene]) -> "TileSet":
        return replace(self, opened_scenes={**self.opened_scenes, **scenes})

    def with_scenes_added(self, grid: TileGrid, numbers: Array) -> "TileSet":
        """Return a closed set that ends with the tiles `numbers` of another grid, in stratum 0."""
        strata, shards = self.catalogue.strata, ShardIndex.create_empty(len(numbers))
        strata = strata._replace(scene_strata=np.pad(strata.scene_strata, (0, len(grid.scenes))))
        catalogue = replace(self.catalogue, grid=self.grid.concatenate(grid), strata=strata)
        table = catalogue.grid.build_table(numbers + self.grid.number_count)
        return replace(
            self,
            catalogue=catalogue,
            table=self.table.concatenate(table),
            usable_mask=np.pad(self.usable_mask, (0, len(table)), constant_values=True),
            shards=self.shards.concatenate(shards),
            is_closed=True,
        )

    def with_unusable_tiles(self, other: "TileSet") -> "TileSet":
        """Return a set that knows which tiles `other` found unusable, without its other tiles."""
        unusable_numbers = other.table.numbers[~other.usable_mask]
        tiles = replace(
            self, rejects=other.rejects, opened_scenes=other.opened_scenes, counts=other.counts
        ).load_tiles(unusable_numbers)
        unusable_mask, _ = find_sorted(unusable_numbers, tiles.table.numbers)
        return replace(tiles, usable_mask=tiles.usable_mask & ~unusable_mask)

    def with_shapes(self, geometry: Geometry) -> "TileSet":
        """Return a set whose loaded proposals can give shapes in `geometry`."""
        return self if geometry == "box" else replace(self, loads_masks=True)

    def with_counts_added(self, counts: CacheCounts) -> "TileSet":
        return replace(self, counts=self.counts + counts)

    def with_mask(self, allowed_mask: Array) -> "TileSet":
        """Return a closed set, in which only the tiles of `allowed_mask` can be usable."""
        return replace(self, usable_mask=self.usable_mask & allowed_mask, is_closed=True)

    def with_empty_tiles(self, tile_indices: list[int]) -> "TileSet":
        """Return a set in which `tile_indices` are unusable, and are counted as empty."""
        usable_mask = self.usable_mask.copy()
        empty_count = int(usable_mask[tile_indices].sum())
        usable_mask[tile_indices] = False
        counts = self.counts + CacheCounts(empty_tiles=empty_count)
        return replace(self, usable_mask=usable_mask, counts=counts)

    def with_rejects(self, new_rejects: Sequence[RejectedScene]) -> "TileSet":
        """Return a set without the rejected scenes' tiles. Raises if most scenes are rejected."""
        if not new_rejects:
            return self
        rejects = {**self.rejects, **{reject.scene: reject for reject in new_rejects}}
        listed_count = len(self.grid.scenes) + len(self.catalogue.rejects)
        validate_reject_count(list(rejects.values()), listed_count)
        read_failures = [
            reject for name, reject in rejects.items() if name in self.grid.scene_index_by_name
        ]
        if len(read_failures) >= MIN_FAILURES_TO_ABORT:
            unopened_count = sum(scene not in self.opened_scenes for scene, _ in read_failures)
            validate_reject_count(read_failures, len(self.opened_scenes) + unopened_count)
        usable_mask = self.usable_mask.copy()
        for reject in new_rejects:
            usable_mask[self.table.find_by_scene(reject.scene)] = False
        return replace(self, usable_mask=usable_mask, rejects=rejects)


class TilePartition(NamedTuple):
    """Tiles for a worker to load. Its size grows with their scenes, and not with the archive."""

    known_tiles: TileSet
    numbers: range | Array

    def load(self) -> TileSet:
        return self.known_tiles.load_tiles(np.asarray(self.numbers, int))


# Returns a mask of a set's loaded tiles. It is pickled, and runs on the workers.
TileFilter = Callable[[TileSet], Array]


def validate_reject_count(rejects: Sequence[RejectedScene], scene_count: int) -> None:
    """Raise if over half the scenes are rejected, which suggests a fault in the spec."""
    if 2 * len(rejects) > scene_count:
        reasons = (f"{scene} ({reason})" for scene, reason in sorted(rejects))
        raise SpecFieldError(
            f"spec.archive: {len(rejects)} of {scene_count} scenes are unusable: "
            f"{format_truncated_list(reasons, 3)}"
        )


def _take_keys(mapping: Mapping[str, Value], keys: Collection[str]) -> dict[str, Value]:
    return {key: mapping[key] for key in keys if key in mapping}
