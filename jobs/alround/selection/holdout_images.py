"""Holdout units for scenes with no georeferencing, which are held out as entire images."""

from collections.abc import Iterator

import numpy as np
import shapely

from alround.arrays import Array
from alround.core.holdout import HoldoutImage
from alround.core.scenes import Scene
from alround.core.tile_table import TileTable
from alround.geometry.georeferencing import UNIT_CORNERS, get_lonlat_transformer
from alround.geometry.windows import Bounds


def list_holdout_images(tiles: TileTable, tile_mask: Array) -> list[HoldoutImage]:
    """Return one record per distinct image among the tiles in `tile_mask`."""
    scenes = (tiles.scenes[index] for index in np.unique(tiles.scene_indices[tile_mask]))
    scenes_by_image = {scene.image_id: scene for scene in scenes}
    return [
        HoldoutImage(name=scene.name, image=image_id, extent=_compute_local_extent(scene))
        for image_id, scene in scenes_by_image.items()
    ]


def iter_image_tiles(tiles: TileTable, images: list[HoldoutImage]) -> Iterator[tuple[Array, Array]]:
    """Yield two arrays of tile indices per image.

    The first covers the image's copies. The second adds the scenes that overlap its extent.
    """
    if not images:
        return
    names_by_image: dict[str, list[str]] = {}
    extents_by_name = {}
    for scene in tiles.scenes:
        names_by_image.setdefault(scene.image_id, []).append(scene.name)
        if extent := _compute_local_extent(scene):
            extents_by_name[scene.name] = shapely.box(*extent)
    tree_names = list(extents_by_name)
    tree = shapely.STRtree(list(extents_by_name.values()))

    def find_tiles(scene_names: set[str]) -> Array:
        return np.concatenate([tiles.find_by_scene(name) for name in scene_names])

    no_tiles = np.arange(0)
    for image in images:
        copy_names = {image.name, *names_by_image.get(image.image, ())}
        if not image.extent and tiles.scene_index_by_name.keys().isdisjoint(copy_names):
            yield no_tiles, no_tiles
            continue
        tree_indices = tree.query(shapely.box(*image.extent)) if image.extent else []
        overlapping_names = {tree_names[index] for index in tree_indices}
        yield find_tiles(copy_names), find_tiles(copy_names | overlapping_names)


def _compute_local_extent(scene: Scene) -> Bounds | None:
    """Return the bounds of a scene that has a transform but no CRS convertible to lon/lat."""
    header = scene.header
    if header.transform is None or (header.crs and get_lonlat_transformer(header.crs)):
        return None
    corners = np.column_stack([UNIT_CORNERS * (header.width, header.height), np.ones(4)])
    xy = corners @ np.reshape(header.transform, (2, 3)).T
    west, south = xy.min(axis=0).tolist()
    east, north = xy.max(axis=0).tolist()
    return west, south, east, north
