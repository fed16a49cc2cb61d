"""Runs a model over the tiles that a directory of the cache lacks, on a pool of actors."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from alround.compute.inference_worker import InferenceWorker, ShardRequest, ShardResult, WorkerSetup
from alround.compute.runner import Runner
from alround.compute.tile_set import TileSet
from alround.core.scenes import Tile
from alround.executor.interface import Executor
from alround.filesystem.location import Location
from alround.store.index import find_shards, list_unindexed_shards, write_index_file
from alround.store.shards import ShardRef

logger = logging.getLogger("alround")


class ShardSizes(NamedTuple):
    step: int  # every shard but the last has a multiple of this many tiles
    maximum: int


# A killed run loses its unfinished shards: a minute of a core's work, or seconds of a GPU's. On
# a GPU a shard holds full batches, and takes long enough to overlap the previous one's write.
CPU_SHARD_SIZES, GPU_SHARD_SIZES = ShardSizes(1, 8), ShardSizes(64, 256)


class InferenceJob(NamedTuple):
    step: str  # its name in progress output and in the manifest
    directory: Location
    create_worker: Callable[[WorkerSetup], InferenceWorker]  # pickled


class InferenceResult(NamedTuple):
    tiles: TileSet  # without the scenes that proved unreadable
    shard_refs: dict[int, ShardRef]  # by tile index, for the usable tiles
    cached_count: int
    computed_count: int

    @property
    def shard_by_tile(self) -> dict[int, Location]:
        return {index: shard_ref.shard for index, shard_ref in self.shard_refs.items()}


def compute_missing(
    job: InferenceJob,
    tiles: TileSet,
    tile_indices: Sequence[int],
    runner: Runner,
    report_finished: Callable[[int], None] = lambda tile_count: None,
) -> InferenceResult:
    """Return the shard of each of `tile_indices`, computing those that `job.directory` lacks.

    `report_finished` receives the running total of cached and computed tiles.
    """
    if not tile_indices:
        return InferenceResult(tiles, {}, 0, 0)
    update_index_files(job.directory, runner.select_for_metadata(tiles).executor)
    keys = {index: tiles.get_tile(index).key for index in tile_indices}
    shard_refs = find_shards(job.directory, keys.values())
    missing_indices = [index for index in tile_indices if keys[index] not in shard_refs]
    cached_count = len(tile_indices) - len(missing_indices)

    def read_tiles(positions: Sequence[int]) -> list[Tile]:
        return [tiles.get_tile(missing_indices[position]) for position in positions]

    tiles, computed_count = compute_tiles(
        job,
        tiles,
        len(missing_indices),
        read_tiles,
        runner,
        lambda count: report_finished(cached_count + count),
        shard_refs.update,
    )
    by_tile = {index: shard_refs[keys[index]] for index in tiles.filter_usable(tile_indices)}
    return InferenceResult(tiles, by_tile, cached_count, computed_count)


def compute_tiles(
    job: InferenceJob,
    tiles: TileSet,
    tile_count: int,
    read_tiles: Callable[[Sequence[int]], list[Tile]],
    runner: Runner,
    report_computed: Callable[[int], None],
    record_shards: Callable[[dict[str, ShardRef]], None] = lambda shard_refs: None,
) -> tuple[TileSet, int]:
    """Return `tiles` without the scenes that proved unreadable, and the computed tile count.

    `read_tiles` returns the tiles at some positions below `tile_count`, as they are dispatched.
    """
    computed_count = 0
    report_computed(computed_count)
    if tile_count:
        max_tile_pixels = int(tiles.grid.sizes.prod(axis=1).max())
        for result in _compute_shards(job, tile_count, read_tiles, max_tile_pixels, runner):
            record_shards(result.stored)
            # A worker that is lost just after it reports a shard has that shard repeated.
            computed_count = min(tile_count, computed_count + len(result.stored))
            report_computed(computed_count)
            tiles = tiles.with_rejects(result.rejects)
    return tiles, computed_count


def update_index_files(directory: Location, executor: Executor) -> None:
    """Index the shards that no index file of `directory` lists, if they are many."""
    (groups,) = executor.map(list_unindexed_shards, [directory])
    list(executor.map(partial(write_index_file, directory), groups))


def split_into_shards(
    tile_indices: Sequence[int], actor_count: int, sizes: ShardSizes
) -> Iterator[Sequence[int]]:
    """Yield shards that shrink towards the end, so that all the actors finish at about one time."""
    start = 0
    while start < len(tile_indices):
        step_count = max(1, (len(tile_indices) - start) // (4 * actor_count * sizes.step))
        size = min(step_count * sizes.step, sizes.maximum)
        yield tile_indices[start : start + size]
        start += size


def _compute_shards(
    job: InferenceJob,
    tile_count: int,
    read_tiles: Callable[[Sequence[int]], list[Tile]],
    max_tile_pixels: int,
    runner: Runner,
) -> Iterator[ShardResult]:
    capacity = runner.executor.get_capacity()
    sizes = GPU_SHARD_SIZES if capacity.gpus_per_actor else CPU_SHARD_SIZES
    remaining_count = tile_count
    compiler_artifacts = None

    def build_request(positions: Sequence[int], is_first: bool) -> ShardRequest:
        return ShardRequest(
            read_tiles(positions),
            remaining_count // capacity.actor_count,
            compiler_artifacts if is_first else None,
        )

    events = runner.executor.stream(
        lambda resources: job.create_worker(WorkerSetup(job.directory, max_tile_pixels, resources)),
        list(split_into_shards(range(tile_count), capacity.actor_count, sizes)),
        build_request,
    )
    previous_time = time.monotonic()
    with runner.progress.track_step(job.step, tile_count) as advance:
        for event in events:
            if isinstance(event, int):
                advance(event)
                continue
            remaining_count -= len(event.stored)
            compiler_artifacts = event.compiler_artifacts or compiler_artifacts
            usage = runner.progress.inference_usage[job.step]
            for failure in event.usage.compile_failures - usage.compile_failures:
                logger.info("%s continues without compiling: %s", job.step, failure)
            current_time = time.monotonic()
            event.usage.elapsed_seconds = current_time - previous_time
            previous_time = current_time
            runner.progress.add_inference_usage(job.step, event.usage)
            yield event
