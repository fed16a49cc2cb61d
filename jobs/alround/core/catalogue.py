"""An archive's tiles and strata, as listed from metadata."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from alround.arrays import Array
from alround.core.scenes import RejectedScene, Scene
from alround.core.tile_grid import TileGrid


class Strata(NamedTuple):
    axes: list[str]  # without any for which no scene has a value
    values: list[tuple[str, ...]]  # for each stratum, its value on each axis
    scene_strata: Array  # (scene_count,) indices into `values`

    def get_name(self, stratum_index: int) -> str:
        return " | ".join(self.values[stratum_index]) or "all"


@dataclass(frozen=True)
class Catalogue:
    grid: TileGrid
    strata: Strata
    rejects: list[RejectedScene]  # scenes that cannot be used
    excluded: list[RejectedScene]  # scenes that fail a filter, or duplicate another

    @property
    def scenes(self) -> dict[str, Scene]:
        return {scene.name: scene for scene in self.grid.scenes}

    def take(self, scene_indices: Array) -> "Catalogue":
        """Return what a task needs of those scenes: their tiles, and their strata's indices."""
        strata = Strata([], [], self.strata.scene_strata[scene_indices])
        return Catalogue(self.grid.take(scene_indices), strata, [], [])

    def count_exclusions(self) -> Counter[str]:
        """Return the number of excluded scenes for each reason."""
        return Counter(scene.reason for scene in self.excluded)
