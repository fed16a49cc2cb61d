"""One round, from a spec to a published batch. A laptop and a cluster run the same stages."""

import logging
from typing import NamedTuple

from alround.compute.models import TileModels
from alround.compute.tile_set import TileSet
from alround.core.detector_record import MATCHER_TYPE
from alround.core.log import LogEntry, find_round_entry
from alround.core.manifest import Manifest
from alround.errors import AlroundError
from alround.stages.batch_plan import load_sample, load_used_tiles, plan_batch
from alround.stages.label_notes import describe_replaced_scenes
from alround.stages.labels import ProjectLabels
from alround.stages.score import score_pool
from alround.stages.search.batch import search_pool
from alround.stages.select.entry import Batch, build_entry
from alround.stages.survey import count_tiles
from alround.store.work_files import delete_work_files
from alround.workflows.context import RoundContext
from alround.workflows.detection import (
    load_training_inputs,
    train_or_reuse_detector,
    validate_probe_models,
)
from alround.workflows.examples import locate_examples, precompute_examples
from alround.workflows.labels import MAX_COMMIT_ATTEMPTS, store_bindings
from alround.workflows.preconditions import (
    read_validated_log,
    require_predecessor,
    restore_committed_spec,
    validate_labels,
)
from alround.workflows.project_state import (
    create_tile_set,
    update_project_state,
)
from alround.workflows.publishing import publish_round
from alround.workflows.restart import retry_on_stale_input
from alround.workflows.round_tiles import precompute_for_publishing, precompute_for_selection
from alround.workflows.selection import select_batch
from alround.workflows.sync import push_round

logger = logging.getLogger("alround")


class RoundOutcome(NamedTuple):
    manifest: Manifest
    already_published: bool


def run_round(context: RoundContext) -> RoundOutcome:
    """Publish the round unless it is published already, and push it if the spec says so."""
    entry = find_round_entry(read_validated_log(context), context.name)
    stored_manifest = context.project.read_manifest(context.name) if entry else None
    manifest = stored_manifest or retry_on_stale_input(
        lambda: _run_stages(restore_committed_spec(context, entry))
    )
    delete_work_files(context.work_directory)
    if context.spec.label_studio and context.spec.label_studio.push:
        logger.info("%s", push_round(context))
    return RoundOutcome(manifest, already_published=stored_manifest is not None)


def _run_stages(context: RoundContext) -> Manifest:
    require_predecessor(context)
    state = update_project_state(context, read_validated_log(context))  # catalogue, labels
    labels = state.labels
    for note in describe_replaced_scenes(labels.scene_map):
        logger.warning("%s", note)
    tiles = create_tile_set(context, state.catalogue, state.log)
    if not find_round_entry(state.log, context.name):
        labels = labels._replace(notes=validate_labels(context.spec, state))
        labels = locate_examples(context, tiles, labels, state.log)

    models = context.pin_models()
    tiles = precompute_for_selection(context, tiles, models, labels, state.log)
    labels = precompute_examples(context, labels, models)
    entry, tiles = commit_batch(context, tiles, models, labels)  # detect, score, select
    tiles = precompute_for_publishing(context, tiles, models, entry)
    return publish_round(context, entry, tiles, models, labels)


def commit_batch(
    context: RoundContext,
    tiles: TileSet,
    models: TileModels,
    labels: ProjectLabels,
    *,
    binds_scenes: bool = True,
) -> tuple[LogEntry, TileSet]:
    """Return the round's committed entry, and `tiles` with what selection learnt of them.

    Selection is repeated if another round commits first, or if selected tiles prove unusable.
    `binds_scenes` records the identities of the batch's scenes, which a simulation does not need.
    """
    for _ in range(MAX_COMMIT_ATTEMPTS):
        log = labels.scene_map.rebind_log(read_validated_log(context))
        tiles = load_used_tiles(tiles, labels.ledger, log)
        if entry := find_round_entry(log, context.name):  # from a killed or concurrent run
            validate_probe_models(context, entry, models)
            return entry, tiles
        batch = _build_batch(context, tiles, models, labels, log)
        if batch.selection.is_complete(batch.plan):
            entry = build_entry(context.name, context.spec, batch, models, log)
            if binds_scenes:
                bindings = {(entry.scene_owner, a.scene): a.scene for a in entry.picks}
                store_bindings(context, bindings, labels.scene_map, tiles.catalogue)
            if context.project.commit_entry(entry, log):
                return entry, batch.selection.tiles
        tiles = tiles.with_unusable_tiles(batch.selection.tiles)
    raise AlroundError(
        f"round '{context.name}' could not commit a batch in {MAX_COMMIT_ATTEMPTS} attempts: other "
        "rounds kept committing first, or selected tiles kept proving unusable. Run it again."
    )


def _build_batch(
    context: RoundContext,
    tiles: TileSet,
    models: TileModels,
    labels: ProjectLabels,
    log: list[LogEntry],
) -> Batch:
    spec, runner, track_stage = context.spec, context.runner, context.progress.track_stage
    with track_stage("detect"):
        plan = plan_batch(spec, tiles, labels.ledger, log, runner, labels.examples)
        tiles = load_sample(spec.selection, tiles, plan, runner)
        inputs = load_training_inputs(context, tiles, models, plan.rules, labels, log)
        detector, notes = train_or_reuse_detector(context, inputs, models, labels, log)
    with track_stage("score"):
        searched = search_pool(
            spec, tiles, plan, inputs.tiles, inputs.data, context.work_directory, runner
        )
        # A matcher's confidence is no measure of uncertainty.
        is_matcher = detector is not None and detector.record.type == MATCHER_TYPE
        scored = score_pool(
            spec.selection,
            tiles,
            plan,
            None if is_matcher else detector,
            context.detectors,
            context.work_directory,
            runner,
        )
    with track_stage("select"):
        selection = select_batch(context, scored, models, plan, detector, searched)
        counts = plan.counts
        if (selection.tiles.counts, selection.tiles.rejects) != (tiles.counts, tiles.rejects):
            counts = count_tiles(selection.tiles, plan.rules, runner)
    return Batch(labels, plan, detector, selection, counts, [*labels.notes, *notes], searched)
