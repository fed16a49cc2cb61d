"""The publish stage of a round. The manifest is written last, and marks the round as published."""

from collections import Counter
from dataclasses import replace
from importlib.metadata import version

from alround.compute.models import TileModels
from alround.compute.tile_set import TileSet
from alround.core.log import LogEntry, get_assignments, get_frozen_holdout
from alround.core.manifest import Manifest, ModelRecord, RejectRecord
from alround.core.progress import Progress
from alround.labels.quality import measure_agreement, summarise_rounds
from alround.stages.labels import ProjectLabels
from alround.stages.publish.batch import publish_batch
from alround.stages.publish.report import render_coverage_maps, render_round_report
from alround.stages.publish.task_files import AnnotationTask
from alround.stages.survey import count_usable_tiles
from alround.workflows.context import RoundContext
from alround.workflows.reprocessing import PublishedDetections, publish_detections

RECORDED_PACKAGES = ("alround", "torch", "transformers", "ray", "rasterio")


def publish_round(
    context: RoundContext,
    entry: LogEntry,
    tiles: TileSet,
    models: TileModels,
    labels: ProjectLabels,
) -> Manifest:
    """Write the batch or, with no budget, the archive's detections. Return the stored manifest."""
    spec, project, runner = context.spec, context.project, context.runner
    with context.progress.track_stage("publish"):
        tasks = publish_batch(
            spec.prelabels, entry, tiles, labels.ledger, context.detectors, project, runner
        )
        log = labels.scene_map.rebind_log(project.read_log())
        log = log[: [logged.round for logged in log].index(entry.round) + 1]
        detections = None
        is_batch = spec.budget.tiles or get_assignments([entry], "relabel")
        if entry.detector and not (is_batch or spec.selection.metadata_only):
            detections = publish_detections(context, log, tiles, models)
            tiles = detections.tiles
        maps = render_coverage_maps(tiles, labels.ledger, log)
    manifest = _build_manifest(context, log, tiles, models, labels, tasks, detections)
    report = render_round_report(
        manifest, entry, tasks, maps, detections.figures if detections else None
    )
    (context.round_directory / "report.html").write(report)
    return project.commit_manifest(manifest)


def _build_manifest(
    context: RoundContext,
    log: list[LogEntry],
    tiles: TileSet,
    models: TileModels,
    labels: ProjectLabels,
    tasks: list[AnnotationTask],
    detections: PublishedDetections | None,
) -> Manifest:
    """`log` ends with the round's entry."""
    entry, holdout, progress = log[-1], get_frozen_holdout(log), context.progress
    training_assignments = get_assignments([entry], "train")
    models_by_role = dict(models.by_role)
    if context.spec.detector.type == "transformers" and entry.detector:
        pretrained = context.pinning_resolver.resolve_pretrained_models(context.spec.detector)
        models_by_role.update(pretrained.by_role)
    return Manifest(
        round=entry.round,
        spec=entry.spec,
        versions={package: version(package) for package in RECORDED_PACKAGES},
        models={
            role: ModelRecord(**model._asdict()) for role, model in models_by_role.items() if model
        },
        classes=entry.classes,
        geometry=entry.geometry,
        detector=entry.detector,
        switched=[entry.classes[index] for index in entry.switched],
        tiles_computed=tiles.counts.computed_tiles,
        tiles_cached=tiles.counts.cached_tiles,
        tiles_empty=tiles.counts.empty_tiles,
        tiles_selected=len(training_assignments),
        tiles_evaluation=len(get_assignments([entry], "evaluation")),
        tiles_review=len(get_assignments([entry], "review")),
        tiles_relabel=len(get_assignments([entry], "relabel")),
        scenes_opened=tiles.counts.opened_scenes,
        scenes_cached=tiles.counts.cached_scenes,
        counts={
            "scenes": len(tiles.grid.scenes),
            "tiles": count_usable_tiles(tiles, replace(context.runner, progress=Progress())),
            **entry.counts,
            "prelabels": sum(len(task.prelabels.outlines) for task in tasks),
        },
        reasons=Counter(assignment.reason for assignment in training_assignments),
        searched_classes=entry.searched_classes,
        evaluation_weights={
            assignment.tile_id: assignment.weight
            for assignment in get_assignments([entry], "evaluation")
            if entry.evaluated_classes
        },
        holdout=holdout.summarise() if holdout else None,
        strata=entry.strata,
        rounds=summarise_rounds(labels.ledger, log, labels.read_prelabels),
        agreement=measure_agreement(labels.ledger, log),
        gaps=entry.gaps,
        seconds={stage: round(seconds, 2) for stage, seconds in progress.stage_seconds.items()},
        inference={step: usage.to_record() for step, usage in progress.inference_usage.items()},
        renderings={task.assignment.scene: task.tile.raster.rendering._asdict() for task in tasks},
        left_out=tiles.catalogue.count_exclusions(),
        rejects=[RejectRecord(**reject._asdict()) for reject in sorted(tiles.rejects.values())],
        notes=entry.notes,
        detection_files=detections.file_count if detections else 0,
        detections=detections.record if detections else None,
    )
