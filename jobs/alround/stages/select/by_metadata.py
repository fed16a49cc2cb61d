"""`metadataOnly`: selects by location, reads each selected tile, and replaces any that is empty."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from alround.compute.runner import Runner
from alround.compute.tile_set import TileSet
from alround.core.scenes import RejectedScene, Tile
from alround.iteration import batched
from alround.selection.farthest_point import compute_tile_positions, select_by_geography
from alround.selection.pool import SelectedTile
from alround.selection.strategies import select_at_random
from alround.stages.batch_plan import BatchPlan
from alround.stages.scene_inspection import open_scenes
from alround.stages.select.candidates import SelectResult, select_evaluation_tiles
from alround.store.cache import Cache
from alround_specs.round import Selection

TILES_PER_TASK = 16


class _CheckResult(NamedTuple):
    tile_count: int
    empty_indices: list[int]
    rejects: list[RejectedScene]


def select_by_metadata(
    selection: Selection, tiles: TileSet, plan: BatchPlan, cache: Cache, runner: Runner
) -> SelectResult:
    """Return readable, non-empty tiles: as many as `plan` requests, unless too few exist."""
    pool, state = plan.build_pool(selection, tiles), plan.compute_state(tiles)
    positions = compute_tile_positions(tiles.table)

    def select_for_training(tiles: TileSet, accepted_indices: list[int]) -> list[SelectedTile]:
        missing_count = plan.batch_size - len(accepted_indices)
        if not missing_count:
            return []
        unusable_indices = np.flatnonzero(~tiles.usable_mask)
        remaining_pool = pool.exclude(unusable_indices).with_covered(accepted_indices)
        if selection.strategy == "random":
            return select_at_random(remaining_pool, missing_count)
        # The neighbours of an empty tile are probably empty too, so they are avoided.
        return select_by_geography(remaining_pool, missing_count, positions, unusable_indices)

    def select_for_evaluation(tiles: TileSet, accepted_indices: list[int]) -> list[SelectedTile]:
        allowed_mask = tiles.usable_mask.copy()
        allowed_mask[accepted_indices] = False
        missing_count = plan.evaluation_size - len(accepted_indices)
        return select_evaluation_tiles(state, selection.seed, missing_count, allowed_mask)

    training = _select_until_usable(select_for_training, tiles, cache, runner)
    evaluation = _select_until_usable(select_for_evaluation, training.tiles, cache, runner)
    return SelectResult(evaluation.tiles, training.selected + evaluation.selected)


def _select_until_usable(
    select_more: Callable[[TileSet, list[int]], list[SelectedTile]],
    tiles: TileSet,
    cache: Cache,
    runner: Runner,
) -> SelectResult:
    """Terminates because each pass accepts a tile, or marks one as unusable."""
    accepted: list[SelectedTile] = []
    while proposed := select_more(tiles, [tile.tile_index for tile in accepted]):
        tile_indices = np.array(sorted(tile.tile_index for tile in proposed))
        tiles = open_scenes(tiles, tile_indices, cache, runner)
        tiles = _exclude_empty_tiles(tiles, tiles.filter_usable(tile_indices), runner)
        accepted = [tile for tile in accepted + proposed if tiles.usable_mask[tile.tile_index]]
    return SelectResult(tiles, accepted)


def _exclude_empty_tiles(tiles: TileSet, tile_indices: list[int], runner: Runner) -> TileSet:
    requests = [(index, tiles.get_tile(index)) for index in tile_indices]
    partitions = list(batched(requests, TILES_PER_TASK))
    with runner.progress.track_step("check", len(tile_indices)) as advance:
        for result in runner.executor.map(_check_tiles, partitions):
            tiles = tiles.with_empty_tiles(result.empty_indices).with_rejects(result.rejects)
            advance(result.tile_count)
    return tiles


def _check_tiles(partition: Sequence[tuple[int, Tile]]) -> _CheckResult:
    from alround.raster.tile_reader import read_tile_images

    images, rejects = read_tile_images([tile for _, tile in partition])
    empty_indices = [
        index for index, tile in partition if tile.key in images and images[tile.key].empty
    ]
    return _CheckResult(len(partition), empty_indices, rejects)
