"""`alround plan`: what a round would select and compute. Writes nothing, and runs no model."""

from dataclasses import replace

import numpy as np

from alround.arrays import Array
from alround.catalogue.strata import find_gaps
from alround.compute.runner import Runner
from alround.compute.tile_set import TileSet
from alround.core.command_results import RoundPlan, StratumQuota
from alround.core.log import find_round_entry
from alround.core.manifest import RejectRecord
from alround.core.progress import Progress
from alround.detectors.predictions import read_prediction_file
from alround.executor.local_executor import LocalExecutor
from alround.stages.batch_plan import BatchPlan, load_used_tiles, plan_batch
from alround.stages.scene_inspection import load_cached_scenes
from alround.stages.survey import list_holdout_sample
from alround.store.index import find_shards
from alround.workflows.context import RoundContext
from alround.workflows.estimates import estimate_costs
from alround.workflows.examples import locate_examples
from alround.workflows.labels import collect_label_notes
from alround.workflows.preconditions import read_validated_log
from alround.workflows.project_state import ProjectState, create_tile_set, load_project_state
from alround.workflows.round_tiles import may_skip_proposals
from alround_specs.round import Selection


def plan_round(context: RoundContext) -> RoundPlan:
    """Return counts, and estimates of the time and storage that running the round needs."""
    state = load_project_state(context, read_validated_log(context), cache_headers=False)
    spec, log = context.spec, state.log
    entry = find_round_entry(log, context.name)
    catalogue, grid = state.catalogue, state.catalogue.grid
    notes = collect_label_notes(context, state.labels)
    if spec.detector.uri and not entry:
        notes.append(_describe_predictions(context, state, spec.detector.uri))

    earlier_log = log[: log.index(entry)] if entry else log
    tiles = create_tile_set(context, catalogue, log)
    labels = state.labels if entry else locate_examples(context, tiles, state.labels, log)
    ledger = labels.ledger
    tiles = load_used_tiles(tiles, ledger, earlier_log)
    sampled_numbers = list_holdout_sample(tiles, spec.holdout)
    if len(sampled_numbers) < grid.number_count:
        notes.append(
            "The cached, empty, reserved and free tiles are estimated from a sample of "
            f"{len(sampled_numbers):,}."
        )
    tiles = tiles.load_tiles(sampled_numbers)
    cached_mask, empty_mask = _find_cached_tiles(context, tiles)
    tiles = tiles.with_mask(~empty_mask)
    batch = plan_batch(
        spec, tiles, ledger, earlier_log, Runner(LocalExecutor(), Progress()), labels.examples
    )

    tile_state = batch.compute_state(tiles)
    excluded_mask = tile_state.holdout.excluded_mask
    total_counts, cached_counts, empty_counts, reserved_counts, unavailable_counts = _scale_counts(
        tiles, sampled_numbers, [cached_mask, empty_mask, excluded_mask, excluded_mask | empty_mask]
    )
    free_counts = np.maximum(
        total_counts - unavailable_counts - batch.counts.covered, batch.counts.free
    )
    counts = batch.counts._replace(usable=total_counts - empty_counts, free=free_counts)
    batch = replace(batch, counts=counts)

    is_published = entry is not None and context.project.is_published(context.name)
    assigned_count = batch.batch_size + batch.evaluation_size
    compute_count = grid.tile_count - int(cached_counts.sum())
    if spec.selection.metadata_only:
        labelled_count = int((tile_state.labelled_mask & ~cached_mask).sum())
        compute_count = min(compute_count, labelled_count + assigned_count)
    if is_published:
        compute_count = 0
    elif may_skip_proposals(context, state.labels, log):
        compute_count = 0
        notes.append("The transformers detector needs no proposals, and its time is not estimated.")
    pixel_m = grid.pixel_m[~np.isnan(grid.pixel_m[:, 0])].mean(axis=1)
    return RoundPlan(
        round=context.name,
        published=is_published,
        scenes=len(grid.scenes),
        georeferenced=len(pixel_m),
        pixel_m=np.percentile(pixel_m, [0, 50, 100]).tolist() if len(pixel_m) else None,
        tiles=grid.tile_count,
        tiles_cached=int(cached_counts.sum()),
        tiles_empty=int(empty_counts.sum()),
        tiles_labelled=int(tile_state.labelled_mask.sum()),
        tiles_to_compute=compute_count,
        pool=int(free_counts.sum()),
        tiles_selected=batch.batch_size,
        tiles_evaluation=batch.evaluation_size,
        tiles_reserved=int(reserved_counts.sum()),
        holdout=batch.rules.holdout.summarise() if batch.rules.holdout else None,
        axes=catalogue.strata.axes,
        strata=_compute_quotas(spec.selection, tiles, batch),
        gaps=find_gaps(catalogue.strata, counts.usable),
        left_out=catalogue.count_exclusions(),
        rejects=[RejectRecord(**reject._asdict()) for reject in catalogue.rejects],
        **estimate_costs(context, log, grid, batch, compute_count, is_published)._asdict(),
        notes=notes + batch.notes,
    )


def _describe_predictions(context: RoundContext, state: ProjectState, uri: str) -> str:
    ids_uri, class_names = context.spec.detector.ids, state.labels.class_names
    by_scene = read_prediction_file(
        uri, ids_uri, context.base_directory, state.catalogue, state.log, class_names
    ).by_scene
    box_count = sum(map(len, by_scene.values()))
    return f"spec.detector.uri has {box_count:,} boxes, on {len(by_scene):,} scene(s)."


def _find_cached_tiles(context: RoundContext, tiles: TileSet) -> tuple[Array, Array]:
    """Return masks of the loaded tiles that are cached, and of those that are cached as empty."""
    cached_mask, empty_mask = np.zeros((2, len(tiles.table)), bool)
    if scenes := load_cached_scenes(tiles.table.scenes, context.cache):
        tiles = tiles.with_opened_scenes(scenes)
        index_by_key = {
            tiles.get_tile(index).key: index
            for name in scenes
            for index in tiles.table.find_by_scene(name).tolist()
        }
        directory = context.cache.get_tile_directory(context.resolve_models().proposal.key)
        for key, shard_ref in find_shards(directory, index_by_key).items():
            cached_mask[index_by_key[key]] = True
            empty_mask[index_by_key[key]] = shard_ref.empty
    return cached_mask, empty_mask


def _scale_counts(tiles: TileSet, sampled_numbers: Array, masks: list[Array]) -> list[Array]:
    """Return each stratum's tile count, and then how many of those each of `masks` implies."""
    strata = tiles.catalogue.strata
    total_counts = np.bincount(strata.scene_strata, tiles.grid.tile_counts).astype(int)
    indices = tiles.table.find_numbers(sampled_numbers)
    sampled_counts, *mask_counts = (
        np.bincount(tiles.stratum_indices[indices], weights, len(total_counts))
        for weights in (None, *(mask[indices] for mask in masks))
    )
    scales = total_counts / np.maximum(sampled_counts, 1)
    return [total_counts, *(np.rint(counts * scales).astype(int) for counts in mask_counts)]


def _compute_quotas(selection: Selection, tiles: TileSet, batch: BatchPlan) -> list[StratumQuota]:
    pool, counts = batch.build_pool(selection, tiles), batch.counts
    quotas = pool.compute_quotas(batch.batch_size)[pool.renumbering]
    return [
        StratumQuota(
            name=tiles.catalogue.strata.get_name(index),
            tiles=int(counts.usable[index]),
            covered=int(counts.covered[index]),
            quota=int(quotas[index]),
        )
        for index in np.argsort(-counts.usable, kind="stable")
    ]
