"""The detect stage of a round, and the rules for running an earlier round's detector."""

from typing import NamedTuple

from alround.compute.models import TileModels, find_changed_models
from alround.compute.tile_set import TileSet
from alround.core.log import LogEntry, find_latest_detector_entry
from alround.detectors.interface import TrainingData
from alround.errors import SpecFieldError, format_truncated_list
from alround.inference.revisions import ModelRef
from alround.selection.tile_state import StateRules, TileState, find_labelled_numbers
from alround.stages.batch_plan import BatchPlan
from alround.stages.catalogue import get_tiling
from alround.stages.detect.absent_scenes import add_absent_scenes
from alround.stages.detect.examples import describe_unused_examples, train_with_examples
from alround.stages.detect.holdout_evaluation import HoldoutEvaluator
from alround.stages.detect.training import (
    DetectResult,
    TrainedDetector,
    build_training_data,
    hash_training_data,
)
from alround.stages.examples.tiles import exclude_holdout_examples
from alround.stages.labels import ProjectLabels
from alround.workflows.context import RoundContext


class TrainingInputs(NamedTuple):
    tiles: TileSet  # with the labelled tiles of absent scenes
    state: TileState
    data: TrainingData


def train_or_reuse_detector(
    context: RoundContext,
    inputs: TrainingInputs,
    models: TileModels,
    labels: ProjectLabels,
    log: list[LogEntry],
) -> DetectResult:
    """Return a newly trained detector, or the project's latest if training cannot improve on it."""
    spec, registry, runner = context.spec, context.detectors, context.runner
    tiles, state, data = inputs
    geometry = data.geometry
    unavailable_scenes = _find_unavailable_scenes(tiles, labels)
    notes = describe_unused_examples(labels.examples, data.examples, log)
    if unavailable_scenes:
        notes.append(
            f"Labels on {format_truncated_list(unavailable_scenes)} are stored, but are not used: "
            "the archive lacks those scenes, and they are neither cached nor readable."
        )

    latest = find_latest_detector_entry(log)
    if latest and _should_reuse(context, latest, models, data, bool(unavailable_scenes)):
        detector = TrainedDetector.from_entry(latest, geometry)
        notes.append(f"This round ran the detector of round '{latest.round}', and trained none.")
    else:
        is_known = spec.geometry != "auto" or labels.ledger.geometry is not None
        trained, training_notes = train_with_examples(
            spec.detector.type,
            registry,
            tiles,
            state,
            data,
            labels.ledger,
            runner,
            is_geometry_known=is_known,
        )
        notes += training_notes
        if trained is None:
            return DetectResult(None, notes)
        evaluator = HoldoutEvaluator(log, tiles, labels, registry, runner)
        comparable_entries = [entry for entry in log if _can_evaluate(context, entry, models)]
        score = evaluator.score_detector(context.name, trained, comparable_entries)
        detector = trained._replace(record=trained.record.model_copy(update={"holdout": score}))
    context.progress.report_status(detector_ap=detector.record.ap50)
    return DetectResult(detector, notes)


def can_reuse_detector(
    context: RoundContext,
    tiles: TileSet,
    models: TileModels,
    plan: BatchPlan,
    labels: ProjectLabels,
    log: list[LogEntry],
) -> bool:
    """Return whether `train_or_reuse_detector` would train nothing."""
    latest = find_latest_detector_entry(log)
    if latest is None:
        return False
    tiles, _, data = load_training_inputs(context, tiles, models, plan.rules, labels, log)
    lacks_scenes = bool(_find_unavailable_scenes(tiles, labels))
    return _should_reuse(context, latest, models, data, lacks_scenes)


def validate_probe_models(context: RoundContext, entry: LogEntry, models: TileModels) -> None:
    """Raise if the entry's probe was trained on the output of weights that have been replaced."""
    if not (entry.detector and entry.detector.reads_embeddings):
        return
    if sources := find_changed_models(context.project, entry, models.by_role):
        raise SpecFieldError(
            f"round '{entry.round}' trained its probe with other weights at "
            f"{format_truncated_list(sources)}. Restore those weights, or run a round with a new "
            "metadata.name to train a probe on the current ones."
        )


def load_training_inputs(
    context: RoundContext,
    tiles: TileSet,
    models: TileModels,
    rules: StateRules,
    labels: ProjectLabels,
    log: list[LogEntry],
) -> TrainingInputs:
    """Return the labels and examples that are outside the holdout of `rules`."""
    spec, runner = context.spec, context.runner
    if spec.detector.type != "predictions":  # whose file describes only the present archive
        tiles = add_absent_scenes(
            tiles,
            labels.scene_map.absent,
            labels.ledger,
            get_tiling(spec.archive),
            models.proposal,
            context.cache,
            runner,
            needs_pixels=spec.detector.type == "transformers",
        )
    labelled_numbers = find_labelled_numbers(tiles.grid, labels.ledger.iter_regions())
    rules = rules._replace(labelled_numbers=labelled_numbers)  # with the absent scenes'
    state = rules.compute_state(tiles.table, tiles.usable_mask)
    geometry = labels.ledger.resolve_geometry(spec.geometry)
    examples = exclude_holdout_examples(labels.examples, rules.holdout)
    data = build_training_data(spec.selection, tiles.table, state, labels, log, geometry, examples)
    return TrainingInputs(tiles, state, data)


def _find_unavailable_scenes(tiles: TileSet, labels: ProjectLabels) -> list[str]:
    def is_available(name: str) -> bool:
        if name in labels.scene_map.absent:
            return bool(tiles.filter_usable(tiles.table.find_by_scene(name)))
        return name in tiles.grid.scene_index_by_name

    return [name for name in labels.ledger.list_scenes() if not is_available(name)]


def _should_reuse(
    context: RoundContext,
    entry: LogEntry,
    models: TileModels,
    data: TrainingData,
    lacks_scenes: bool,
) -> bool:
    """Reuse if labels that it learnt from are unavailable or, to reprocess, if none has changed."""
    has_fewer_labels = lacks_scenes and len(data.labels) < entry.counts["trained_on"]
    if entry.training_digest:
        has_same_labels = entry.training_digest == hash_training_data(data)
    else:  # format 1 recorded only a count
        has_same_labels = (len(data.labels), data.classes) == (
            entry.counts["trained_on"],
            entry.classes,
        ) and data.geometry == "box"
    is_reprocessing = not context.spec.budget.tiles
    is_sufficient = has_fewer_labels or (is_reprocessing and has_same_labels)
    return is_sufficient and _has_same_models(context, entry, models)


def _has_same_models(context: RoundContext, entry: LogEntry, models: TileModels) -> bool:
    """Return whether the spec's settings and weights are those of the entry's detector."""
    assert entry.detector
    if entry.detector.type == "predictions":  # the file may have changed
        return False
    spec = context.spec
    sections: list[str] = []
    models_by_role: dict[str, ModelRef | None] = {}
    if entry.detector.reads_embeddings:
        sections += ["embedding", "saSource"]
        models_by_role.update(models.by_role)
    if "detector" in spec.model_fields_set:
        sections.append("detector")
        if spec.detector.type == "transformers":
            pretrained = context.pinning_resolver.resolve_pretrained_models(spec.detector)
            models_by_role.update(pretrained.by_role)
    fields = spec.model_dump()
    has_same_settings = all(fields[section] == entry.spec[section] for section in sections)
    return has_same_settings and not find_changed_models(context.project, entry, models_by_role)


def _can_evaluate(context: RoundContext, entry: LogEntry, models: TileModels) -> bool:
    """A probe's output is meaningless on another model's embeddings."""
    if not (entry.detector and entry.detector.reads_embeddings):
        return True
    if entry.spec["embedding"] != context.spec.embedding.model_dump():
        return False
    return not find_changed_models(context.project, entry, {"embedding": models.embedding.model})
