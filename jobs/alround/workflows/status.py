"""`alround status`, `pull` and `imports`: a project's rounds, tile states and label imports."""

from dataclasses import replace

from alround.core.command_results import (
    BudgetStatus,
    HoldoutStatus,
    ImportStatus,
    ProjectStatus,
    RoundStatus,
)
from alround.core.label_statistics import AssignmentCounts
from alround.core.log import LogEntry, get_assignments
from alround.errors import InputError, StorageError
from alround.labels.import_summary import list_import_changes
from alround.labels.quality import measure_agreement, summarise_rounds
from alround.stages.labels import ProjectLabels, find_pending_relabels, find_withdrawn_imports
from alround.store.label_imports import read_label_imports
from alround.workflows.context import RoundContext
from alround.workflows.labels import collect_label_notes, import_labels, load_labels
from alround.workflows.project_state import build_catalogue_loader


def load_project_status(context: RoundContext) -> ProjectStatus:
    """Return the status, counting new labels if they can be read. Writes nothing."""
    log = context.project.read_log()
    try:
        labels = load_labels(context, log, build_catalogue_loader(context, log, is_cached=False))
        notes = collect_label_notes(context, labels)
    except (InputError, StorageError) as error:
        stored_context = replace(context, spec=context.spec.model_copy(update={"labels": []}))
        labels = load_labels(stored_context, log, lambda _: None)
        notes = [f"New labels are not counted. {error}"]
    return _build_status(context, labels.scene_map.rebind_log(log), labels, notes)


def pull_labels(context: RoundContext) -> ProjectStatus:
    """Store the new labels of the spec's sources, and return the resulting status."""
    log = context.project.read_log()
    catalogue_loader = build_catalogue_loader(context, log, is_cached=True)
    labels = import_labels(context, log, catalogue_loader, is_pull=True)
    notes = collect_label_notes(context, labels)
    return _build_status(context, labels.scene_map.rebind_log(log), labels, notes)


def list_imports(context: RoundContext) -> list[ImportStatus]:
    """Return the project's stored imports, oldest first. Reads no source and no imagery."""
    log, imports = context.project.read_log(), read_label_imports(context.project.label_imports)
    withdrawn_indices = find_withdrawn_imports(context.spec, log, len(imports))
    return [
        ImportStatus(
            number=index,
            created=header.created or None,
            source=header.source,
            files=[file.path for file in files],
            deleted_files=[path for path, is_present in header.presence.items() if not is_present],
            withdrawn=index in withdrawn_indices,
            **dict(changes),
        )
        for index, ((header, files), changes) in enumerate(
            zip(imports, list_import_changes(imports, log), strict=True)
        )
    ]


def _build_status(
    context: RoundContext, log: list[LogEntry], labels: ProjectLabels, notes: list[str]
) -> ProjectStatus:
    project, ledger = context.project, labels.ledger
    round_statistics = summarise_rounds(ledger, log, labels.read_prelabels)
    rounds = [
        RoundStatus(
            **dict(statistics),
            published=project.is_published(entry.round),
            trained_on=entry.counts["trained_on"],
            detector=entry.detector,
            ap50=entry.detector.ap50 if entry.detector else None,
        )
        for statistics, entry in zip(round_statistics, log, strict=True)
    ]
    assignments = get_assignments(log)
    total_budget, used_budget = context.spec.budget.total, len(get_assignments(log, "train"))
    remaining_budget = None if total_budget is None else max(0, total_budget - used_budget)
    holdout = None
    if evaluation := get_assignments(log, "evaluation"):
        holdout = HoldoutStatus(version=labels.holdout_version, **ledger.count_states(evaluation))
    return ProjectStatus(
        project=str(project.root),
        rounds=rounds,
        tiles=AssignmentCounts(handed_out=len(assignments), **ledger.count_states(assignments)),
        boxes=sum(len(region.xyxy) for region in ledger.iter_regions()),
        classes=ledger.classes,
        budget=BudgetStatus(total=total_budget, used=used_budget, left=remaining_budget),
        holdout=holdout,
        agreement=measure_agreement(ledger, log),
        relabels_pending=len(find_pending_relabels(ledger, log)),
        notes=notes,
    )
