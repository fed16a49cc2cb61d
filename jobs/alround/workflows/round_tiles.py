"""The precompute stage of a round: which tiles need proposals before its commit, and after."""

from alround.compute.models import TileModels
from alround.compute.tile_set import TileSet
from alround.core.detector_record import MATCHER_TYPE
from alround.core.log import LogEntry, find_latest_detector_entry, find_round_entry, get_assignments
from alround.selection.tile_state import find_assigned_numbers, find_labelled_numbers
from alround.stages.batch_plan import load_used_tiles, plan_batch
from alround.stages.labels import ProjectLabels
from alround.stages.scene_inspection import open_all_scenes
from alround.store.index import find_shards
from alround.workflows.context import RoundContext
from alround.workflows.detection import can_reuse_detector
from alround.workflows.project_state import run_archive_precompute, run_precompute


def precompute_for_selection(
    context: RoundContext,
    tiles: TileSet,
    models: TileModels,
    labels: ProjectLabels,
    log: list[LogEntry],
) -> TileSet:
    """Return `tiles` with the proposals that detect, score and select read."""
    spec = context.spec
    if spec.selection.metadata_only:
        labelled_numbers = find_labelled_numbers(tiles.grid, labels.ledger.iter_regions())
        return run_precompute(context, tiles, labelled_numbers, models)
    if may_skip_proposals(context, labels, log):
        with context.progress.track_stage("precompute"):
            tiles = open_all_scenes(tiles, context.cache, context.runner)
            used_tiles = load_used_tiles(tiles, labels.ledger, log)
            used_tiles = _exclude_cached_empty_tiles(context, used_tiles, models)
        if entry := find_round_entry(log, context.name):
            if entry.detector and entry.detector.type == "transformers":
                return used_tiles
        else:
            plan = plan_batch(spec, used_tiles, labels.ledger, log, context.runner)
            if can_reuse_detector(context, used_tiles, models, plan, labels, log):
                return used_tiles
            if spec.detector.type == "transformers":  # it is evaluated on tiles that were assigned
                assigned_numbers = find_assigned_numbers(tiles.grid, get_assignments(log))
                return run_precompute(context, used_tiles, assigned_numbers, models)
    return run_archive_precompute(context, tiles, models, context.work_directory)


def precompute_for_publishing(
    context: RoundContext, tiles: TileSet, models: TileModels, entry: LogEntry
) -> TileSet:
    """Return `tiles` with the proposals of the entry's batch."""
    if tiles.archive_index:
        return tiles
    if not (entry.detector or context.spec.selection.metadata_only):  # it only fills the cache
        numbers = tiles.table.numbers
        tiles = run_archive_precompute(context, tiles, models, context.work_directory)
        return tiles.load_tiles(numbers)
    return run_precompute(context, tiles, find_assigned_numbers(tiles.grid, entry.picks), models)


def may_skip_proposals(context: RoundContext, labels: ProjectLabels, log: list[LogEntry]) -> bool:
    """Reprocessing needs none if a transformers detector finds upright boxes."""
    spec = context.spec
    if spec.budget.tiles or spec.examples or labels.ledger.resolve_geometry(spec.geometry) != "box":
        return False
    latest = find_latest_detector_entry(log)
    detector = latest.detector if latest else None
    if detector and (detector.matcher_file or detector.type == MATCHER_TYPE):
        return False
    if "detector" in spec.model_fields_set:
        return spec.detector.type == "transformers"
    return bool(detector and detector.type == "transformers")


def _exclude_cached_empty_tiles(
    context: RoundContext, tiles: TileSet, models: TileModels
) -> TileSet:
    """Earlier rounds did not train on them, so otherwise the labels would seem to have changed."""
    index_by_key = {tiles.get_tile(index).key: index for index in tiles.usable_indices}
    shard_refs = find_shards(context.cache.get_tile_directory(models.proposal.key), index_by_key)
    return tiles.with_empty_tiles([index_by_key[k] for k, ref in shard_refs.items() if ref.empty])
