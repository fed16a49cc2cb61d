"""Stage 3: proposals and embeddings for every tile that the cache lacks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from alround.arrays import Array
from alround.compute.archive_inference import compute_archive
from alround.compute.cached_inference import InferenceJob, compute_missing
from alround.compute.models import TileModels
from alround.compute.proposal_workers import EmbeddingWorker, ProposalWorker
from alround.compute.runner import Runner
from alround.compute.tile_set import CacheCounts, TileSet
from alround.filesystem.location import Location
from alround.inference.config import ProposalConfig
from alround.stages.scene_inspection import open_all_scenes, open_scenes
from alround.store.cache import Cache


def precompute_archive(
    tiles: TileSet, config: ProposalConfig, cache: Cache, work_directory: Location, runner: Runner
) -> TileSet:
    """Return a set in which no tile is loaded, and each is either in a shard or unusable."""

    def report_progress(finished_count: int, total_count: int) -> None:
        runner.progress.report_status(tiles_done=finished_count, tiles_total=total_count)

    tiles = open_all_scenes(tiles.take(np.arange(0)), cache, runner)
    tiles, index, counts = compute_archive(
        _build_proposal_job(config, cache), tiles, work_directory, runner, None, report_progress
    )
    return replace(tiles, archive_index=index).with_counts_added(counts)


def precompute_tiles(
    tiles: TileSet, tile_indices: Array, config: ProposalConfig, cache: Cache, runner: Runner
) -> TileSet:
    """Return `tiles` with each of `tile_indices` either in a shard, or marked unusable."""
    tile_indices = tile_indices[~tiles.shards.stored_mask[tile_indices]]
    tiles = open_scenes(tiles, tile_indices, cache, runner)
    usable_indices = tiles.filter_usable(tile_indices)

    def report_finished(tile_count: int) -> None:
        runner.progress.report_status(tiles_done=tile_count, tiles_total=len(usable_indices))

    job = _build_proposal_job(config, cache)
    result = compute_missing(job, tiles, usable_indices, runner, report_finished)
    empty_indices = [index for index, shard_ref in result.shard_refs.items() if shard_ref.empty]
    counts = CacheCounts(computed_tiles=result.computed_count, cached_tiles=result.cached_count)
    tiles = replace(result.tiles, shards=tiles.shards.with_shards(result.shard_by_tile))
    return tiles.with_empty_tiles(empty_indices).with_counts_added(counts)


def embed_tiles(
    tiles: TileSet, tile_indices: Sequence[int], models: TileModels, cache: Cache, runner: Runner
) -> TileSet:
    """Return `tiles` with DINOv2 embeddings in the shards of `tile_indices`.

    Only `embedding.onDemand` leaves anything to compute.
    """
    if models.proposal.embedding:
        return tiles
    shard_by_key = {
        tiles.get_tile(index).key: tiles.shards.get_shard(index) for index in tile_indices
    }
    create_worker = partial(EmbeddingWorker, config=models.embedding, proposal_shards=shard_by_key)
    job = InferenceJob("embed", cache.get_tile_directory(models.on_demand_key), create_worker)
    result = compute_missing(job, tiles, tile_indices, runner)
    return replace(result.tiles, shards=tiles.shards.with_shards(result.shard_by_tile))


def _build_proposal_job(config: ProposalConfig, cache: Cache) -> InferenceJob:
    directory = cache.get_tile_directory(config.key)
    return InferenceJob("precompute", directory, partial(ProposalWorker, config=config))
