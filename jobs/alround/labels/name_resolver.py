"""Finds the tile or scene of a catalogue that an image name refers to."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from alround.core.catalogue import Catalogue
from alround.core.log import LogEntry, TileAssignment
from alround.core.scenes import TILE_ID_PATTERN, Scene
from alround.core.tile_grid import TileGrid
from alround.geometry.windows import TileView
from alround.labels.scene_names import PathHints, SceneNameIndex


class ImageMatch(NamedTuple):
    scene: str
    view: TileView | None  # None: the scene is rejected or excluded, so its size is unknown
    assignment: TileAssignment | None = None  # if the name has the id of one


class ImageNameResolver:
    def __init__(
        self,
        catalogue: Catalogue | None,
        log: list[LogEntry],
        list_names: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        """`list_names` returns the names to expect, so one search finds all of their tile ids."""
        self._catalogue = catalogue
        self._list_names = list_names
        self._unassigned_tiles: dict[str, ImageMatch | None] = {}  # by tile id
        self._assignments = {
            assignment.tile_id: assignment for entry in log for assignment in entry.picks
        }

    def find_assigned_tile(self, name: str) -> ImageMatch | None:
        """Return the assignment whose tile id is in `name`, if there is one."""
        for tile_id in find_tile_ids(name):
            if assignment := self._assignments.get(tile_id):
                return ImageMatch(assignment.scene, assignment.view, assignment)
        return None

    def find_matches(self, name: str, hints: PathHints | None = None) -> list[ImageMatch]:
        """Return no match, one, or two for an ambiguous name."""
        if match := self.find_assigned_tile(name):
            return [match]
        if self._catalogue is None:
            return []
        for tile_id in find_tile_ids(name):
            if tile_id not in self._unassigned_tiles:
                self._search_tile_ids(self._catalogue.grid, [name, *self._list_names()])
            if match := self._unassigned_tiles[tile_id]:
                return [match]
        matches = []
        for scene_name in islice(self._name_index.find_scenes(name, hints), 2):
            scene = self.scenes.get(scene_name)
            matches.append(
                ImageMatch(scene_name, TileView.from_window(scene.window) if scene else None)
            )
        return matches

    @cached_property
    def scenes(self) -> dict[str, Scene]:
        return self._catalogue.scenes if self._catalogue else {}

    def _search_tile_ids(self, grid: TileGrid, names: list[str]) -> None:
        tile_ids = {tile_id for name in names for tile_id in find_tile_ids(name)}
        tile_ids -= self._assignments.keys()
        table = grid.build_table(np.array(sorted(grid.find_by_id(tile_ids).values()), int))
        self._unassigned_tiles |= dict.fromkeys(tile_ids) | {
            table.get_id(index): ImageMatch(table.get_scene(index).name, table.get_view(index))
            for index in range(len(table))
        }

    @cached_property
    def _name_index(self) -> SceneNameIndex:
        unused = [*self._catalogue.rejects, *self._catalogue.excluded] if self._catalogue else []
        return SceneNameIndex([*self.scenes, *(rejected.scene for rejected in unused)])


def find_tile_ids(name: str) -> list[str]:
    """Return the tile ids in an image's file name. Tools put prefixes and suffixes around them."""
    return re.findall(TILE_ID_PATTERN, re.split(r"[/\\]", name)[-1].lower())
