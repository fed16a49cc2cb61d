"""Builds tile sets whose scenes have no files."""

import numpy as np

from alround.catalogue.strata import build_strata
from alround.catalogue.tiling import build_tile_grid
from alround.compute.tile_set import OpenedScene, TileSet
from alround.core.catalogue import Catalogue
from alround.core.scenes import RasterProfile
from alround.core.tile_table import Tiling
from testkit.factories import make_scene


def make_tile_set(tile_count):
    """Return a set with one scene per tile. A scene's name is its index, in four digits."""
    scenes = [make_scene(f"{index:04}", 64, 64) for index in range(tile_count)]
    grid = build_tile_grid(scenes, Tiling(64, 0))
    return TileSet.from_catalogue(Catalogue(grid, build_strata(grid, []), [], [])).load_tiles(
        np.arange(tile_count)
    )


def open_all_scenes(tiles):
    """Return `tiles` with every scene opened, each with a distinct fingerprint."""
    opened_scenes = {
        scene.name: OpenedScene(scene, RasterProfile(scene.name, None))
        for scene in tiles.table.scenes
    }
    return tiles.with_opened_scenes(opened_scenes)
