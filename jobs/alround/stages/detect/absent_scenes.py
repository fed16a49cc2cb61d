"""Adds the labelled tiles of scenes that have left the archive, for training and evaluation."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from alround.catalogue.listing import attach_asset_versions
from alround.catalogue.tiling import build_tile_grid
from alround.compute.runner import Runner
from alround.compute.tile_set import OpenedScene, TileSet
from alround.core.scene_registry import StoredScene
from alround.core.scenes import SceneSource
from alround.core.tile_table import Tiling
from alround.errors import StorageError
from alround.inference.config import ProposalConfig
from alround.labels.ledger import Ledger
from alround.selection.tile_state import find_labelled_numbers
from alround.stages.precompute import precompute_tiles
from alround.store.cache import Cache
from alround.store.index import find_shards


def add_absent_scenes(
    tiles: TileSet,
    absent_scenes: Mapping[str, StoredScene],
    ledger: Ledger,
    tiling: Tiling,
    config: ProposalConfig,
    cache: Cache,
    runner: Runner,
    *,
    needs_pixels: bool,
) -> TileSet:
    """Return `tiles`, with the same indices, followed by the absent scenes' labelled tiles.

    Such a tile is usable if its file is unchanged or, unless `needs_pixels`, if it is cached.
    """
    opened_scenes = {
        name: OpenedScene(absent_scenes[name].to_scene(name), absent_scenes[name].profile)
        for name in ledger.list_scenes()
        if name in absent_scenes and name not in tiles.rejects
    }
    if not opened_scenes:
        return tiles
    grid = build_tile_grid([opened.scene for opened in opened_scenes.values()], tiling)
    numbers = find_labelled_numbers(grid, ledger.iter_regions())
    new_indices = np.arange(len(numbers)) + len(tiles.table)
    tiles = tiles.with_scenes_added(grid, numbers).with_opened_scenes(opened_scenes)

    # A file of box prompts describes only the present archive, so others cannot be computed.
    readable_names = set() if tiles.prompts else _find_readable([s.source for s in grid.scenes])
    new_tiles = list(map(tiles.get_tile, new_indices.tolist()))
    directory = cache.get_tile_directory(config.key)
    cached_keys = {} if needs_pixels else find_shards(directory, [tile.key for tile in new_tiles])
    usable_mask = np.ones(len(tiles.table), bool)
    usable_mask[new_indices] = [
        tile.scene.name in readable_names or tile.key in cached_keys for tile in new_tiles
    ]
    return precompute_tiles(tiles.with_mask(usable_mask), new_indices, config, cache, runner)


def _find_readable(sources: list[SceneSource]) -> set[str]:
    """Return the names of the scenes whose files have their recorded sizes and versions."""
    try:
        current = attach_asset_versions([replace(source, asset_versions=()) for source in sources])
    except StorageError:  # this round may have no access to an earlier archive
        return set()
    return {
        old.name
        for old, new in zip(sources, current, strict=True)
        if isinstance(new, SceneSource)
        and [version.files for version in old.asset_versions]
        == [version.files for version in new.asset_versions]
    }
