"""Runs typed tasks over tiles and their cached proposals."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from alround.arrays import Array
from alround.compute.partitions import MIN_GROUP_SIZE, list_partition_groups
from alround.compute.tile_set import TilePartition, TileSet
from alround.core.progress import Progress
from alround.core.proposals import Proposals, QuantisedProposals
from alround.core.scenes import Tile
from alround.errors import StaleInputError
from alround.executor.interface import Executor
from alround.executor.local_executor import LocalExecutor
from alround.filesystem.location import Location
from alround.iteration import LazyMap, batched
from alround.store.shards import decode_masks, decode_proposals, decode_quantised, read_proposals

Input = TypeVar("Input")
Payload = TypeVar("Payload")
Payload_co = TypeVar("Payload_co", covariant=True)
Result = TypeVar("Result")
_Row = tuple[int, int, Tile, Payload]  # a tile's index and number first

MAX_TILES_PER_TASK = 256
# Limits on the shards that a task reads at once, and on the tiles that those hold.
MAX_CONCURRENT_READS, MAX_TILES_IN_FLIGHT = 32, 1024
# Small, so that decoded embeddings are still in the CPU's cache when a task uses them.
TILES_PER_BATCH = 4


@dataclass(frozen=True, slots=True)
class LoadedTile(Generic[Payload_co]):
    index: int  # in its `TileSet`
    number: int  # in the catalogue
    tile: Tile
    proposals: Proposals
    payload: Payload_co  # the task's own input for this tile, such as its labels


@dataclass(frozen=True)
class Runner:
    """Where a stage's tasks run, and where their progress is reported."""

    executor: Executor
    progress: Progress

    def select_for_metadata(self, tiles: TileSet) -> "Runner":
        """Return the runner for a pass over metadata: this process, for a small archive."""
        is_small = tiles.grid.number_count <= MIN_GROUP_SIZE
        return replace(self, executor=LocalExecutor()) if is_small else self

    def map_tiles(
        self,
        step: str,
        task: Callable[[Sequence[LoadedTile[Payload]]], Iterable[Result]],
        tiles: TileSet,
        payloads: Mapping[int, Payload],
        max_tiles_per_task: int = MAX_TILES_PER_TASK,
    ) -> Iterator[tuple[int, Result]]:
        """Yield `(tile_index, result)` for each usable tile of `payloads`, in no fixed order.

        `task` takes a small batch of tiles, and returns one result for each.
        """
        indices = np.array(tiles.filter_usable(list(payloads)), int)
        indices = indices[np.argsort(tiles.shards.shard_indices[indices], kind="stable")]
        group_size = min(max_tiles_per_task, max(max_tiles_per_task // 4, len(indices) // 16))
        groups = list(batched(indices.tolist(), group_size))

        def build_request(group: Sequence[int]) -> _TileRequest[Payload]:
            return _TileRequest.build(tiles, {index: payloads[index] for index in group})

        requests = LazyMap(build_request, groups)
        results = self.map_inputs(step, _BatchedTask(task), requests, list(map(len, groups)))
        return chain.from_iterable(results)

    def map_partitions(
        self,
        step: str,
        task: Callable[[TileSet], Result],
        tiles: TileSet,
        partitions: Sequence[range | Array],
    ) -> Iterator[Result]:
        """Yield `task`'s result for each of `partitions`, which are increasing tile numbers."""

        def build_partition(numbers: range | Array) -> TilePartition:
            if isinstance(numbers, range):
                numbers = np.arange(numbers.start, numbers.stop)
            return tiles.build_partition(numbers)

        inputs = LazyMap(build_partition, partitions)
        return self.map_inputs(step, _PartitionTask(task), inputs, list(map(len, partitions)))

    def map_metadata(
        self, step: str, task: Callable[[TileSet], Result], tiles: TileSet
    ) -> Iterator[Result]:
        """Yield `task`'s result for each large range of the archive. It reads no proposals."""
        groups = list_partition_groups(tiles.grid.number_count)
        return self.select_for_metadata(tiles).map_partitions(step, task, tiles, groups)

    def map_inputs(
        self,
        step: str,
        task: Callable[[Input], Result],
        inputs: Iterable[Input],
        tile_counts: Sequence[int],
    ) -> Iterator[Result]:
        """Yield `task`'s result for each of `inputs`, in order. `tile_counts` are for progress."""
        results = self.executor.map(_DeferringTask(task), inputs)
        stale_error = None
        with self.progress.track_step(step, sum(tile_counts)) as advance:
            for result, tile_count in zip(results, tile_counts, strict=True):
                advance(tile_count)
                if isinstance(result, StaleInputError):
                    stale_error = result  # deferred, so that one restart repairs every shard
                else:
                    yield result
        if stale_error:
            raise stale_error


def iter_batches(
    tiles: TileSet, payloads: Mapping[int, Payload]
) -> Iterator[list[LoadedTile[Payload]]]:
    """Yield the tiles of `payloads` with their proposals, grouped by shard. For use in a task."""
    return _TileRequest.build(tiles, payloads).iter_batches()


def iter_quantised(
    tiles: TileSet, tile_indices: Array
) -> Iterator[tuple[Array, Array, QuantisedProposals]]:
    """Yield blocks of proposals, each after some tile indices and their offsets in the block.

    For a task that needs only a projection of the embeddings. Copies share an offset.
    """
    request = _TileRequest.build(tiles, dict.fromkeys(tile_indices.tolist()))
    for rows, keys, table in request.iter_tables():
        indices = np.array([index for index, _, _, _ in rows])
        for block_keys, block in decode_quantised(table):
            offset_by_key = {key: offset for offset, key in enumerate(block_keys)}
            offsets = np.array([offset_by_key.get(key, -1) for key in keys])
            proposals = block if tiles.suppress_fragments else block.drop_weights()
            yield indices[offsets >= 0], offsets[offsets >= 0], proposals


@dataclass(frozen=True)
class _TileRequest(Generic[Payload]):
    tiles_by_shard: dict[Location, list[_Row[Payload]]]
    suppress_fragments: bool
    loads_masks: bool

    @staticmethod
    def build(tiles: TileSet, payloads: Mapping[int, Input]) -> "_TileRequest[Input]":
        tiles_by_shard = defaultdict(list)
        for index, payload in payloads.items():
            row = index, int(tiles.table.numbers[index]), tiles.get_tile(index), payload
            tiles_by_shard[tiles.shards.get_shard(index)].append(row)
        return _TileRequest(tiles_by_shard, tiles.suppress_fragments, tiles.loads_masks)

    def iter_batches(self) -> Iterator[list[LoadedTile[Payload]]]:
        tiles = self._iter_tiles()
        while batch := list(islice(tiles, TILES_PER_BATCH)):
            yield batch

    def iter_tables(self) -> Iterator[tuple[list[_Row[Payload]], list[str], pa.Table]]:
        """Yield each shard's requested tiles, their keys, and their rows of the shard."""
        max_tile_count = max(map(len, self.tiles_by_shard.values()), default=1)
        read_count = min(MAX_CONCURRENT_READS, max(1, MAX_TILES_IN_FLIGHT // max_tile_count))
        if not any(shard.is_remote for shard in self.tiles_by_shard):
            read_count = 1  # so each read reuses the last one's memory, and has no page faults
        stale_error = None
        with ThreadPoolExecutor(read_count) as threads:
            for shards in batched(list(self.tiles_by_shard), read_count):
                rows = {shard: self.tiles_by_shard[shard] for shard in shards}
                keys = {shard: [tile.key for _, _, tile, _ in rows[shard]] for shard in shards}
                reads = [
                    threads.submit(read_proposals, shard, keys[shard], with_masks=self.loads_masks)
                    for shard in shards
                ]
                for shard, read in zip(shards, reads, strict=True):
                    if isinstance(error := read.exception(), StaleInputError):
                        stale_error = error  # deferred, so that each corrupt shard is detected
                    else:
                        yield rows[shard], keys[shard], read.result()
        if stale_error:
            raise stale_error

    def _iter_tiles(self) -> Iterator[LoadedTile[Payload]]:
        for rows, keys, table in self.iter_tables():
            decoded = decode_proposals(table, keys)
            if self.loads_masks:
                views = (tile.view for _, _, tile, _ in rows)
                decoded = map(Proposals.with_masks, decoded, decode_masks(table, keys), views)
            if not self.suppress_fragments:
                decoded = map(Proposals.drop_weights, decoded)
            for (index, number, tile, payload), proposals in zip(rows, decoded, strict=True):
                yield LoadedTile(index, number, tile, proposals, payload)


@dataclass(frozen=True)
class _BatchedTask(Generic[Payload, Result]):
    task: Callable[[Sequence[LoadedTile[Payload]]], Iterable[Result]]

    def __call__(self, request: _TileRequest[Payload]) -> list[tuple[int, Result]]:
        results: list[tuple[int, Result]] = []
        for batch in request.iter_batches():
            results += zip((item.index for item in batch), self.task(batch), strict=True)
        return results


@dataclass(frozen=True)
class _PartitionTask(Generic[Result]):
    task: Callable[[TileSet], Result]

    def __call__(self, partition: TilePartition) -> Result:
        return self.task(partition.load())


@dataclass(frozen=True)
class _DeferringTask(Generic[Input, Result]):
    task: Callable[[Input], Result]

    def __call__(self, task_input: Input) -> Result | StaleInputError:
        try:
            return self.task(task_input)
        except StaleInputError as error:
            return error
