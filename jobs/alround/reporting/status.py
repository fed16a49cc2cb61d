"""The output of `alround status` and `alround imports`."""

from collections.abc import Sequence

from alround.core.command_results import ImportStatus, ProjectStatus, RoundStatus
from alround.core.detector_record import MATCHER_TYPE
from alround.core.label_statistics import AssignmentCounts
from alround.errors import format_truncated_list
from alround.reporting.tables import format_fields, format_table

TITLE_BY_FIELD = {
    "handed_out": "assigned",
    "labelled": "labelled",
    "confirmed_empty": "empty",
    "skipped": "skipped",
    "held": "held",
    "pending": "pending",
}


def format_status(status: ProjectStatus) -> str:
    lines = [f"Project {status.project} has {len(status.rounds)} round(s)."]
    if status.rounds:
        rows = [
            ["round", *TITLE_BY_FIELD.values(), "detector"],
            *([row.round, *_format_counts(row), _format_detector(row)] for row in status.rounds),
            ["all", *_format_counts(status.tiles), ""],
        ]
        lines += format_table(rows, f"<{'>' * len(TITLE_BY_FIELD)}<")
    budget, holdout, agreement = status.budget, status.holdout, status.agreement
    remaining_budget = "" if budget.total is None else f", {budget.left:,} left"
    fields = {
        "Labels": f"{status.boxes:,} boxes",
        "Budget": f"{budget.used:,} tiles used{remaining_budget}",
        "Holdout": holdout and f"{holdout.version}, with {holdout.pending:,} tile(s) pending",
        "Agreement": agreement.tiles
        and f"{agreement.on_objects_and_classes:.0%} of boxes, on {agreement.tiles:,} tile(s)",
        "Reviews": agreement.pending and f"{agreement.pending:,} pending",
        "Relabels": status.relabels_pending and f"{status.relabels_pending:,} pending",
    }
    warnings = [
        f"Over 90% of the pre-labels of {row.round} were returned unchanged."
        for row in status.rounds
        if row.suspicious
    ]
    return "\n".join([*lines, *format_fields(fields), *warnings, *status.notes])


def format_imports(imports: Sequence[ImportStatus]) -> str:
    if not imports:
        return "The project has no label imports."
    rows = [["number", "imported (UTC)", "tiles", "boxes", "source", ""]]
    for row in imports:
        details = [*row.files, *(f"{path} deleted" for path in row.deleted_files)]
        rows.append(
            [
                str(row.number),
                (row.created or "").replace("T", " ")[:16],
                f"+{row.tiles_added:,} ~{row.tiles_changed:,} -{row.tiles_removed:,}",
                f"+{row.boxes_added:,} ~{row.boxes_changed:,} -{row.boxes_removed:,}",
                f"{row.source}: {format_truncated_list(details, 3) or 'new settings'}"
                if row.source
                else "new order of spec.labels",
                "withdrawn" if row.withdrawn else "",
            ]
        )
    legend = "+ added, ~ changed, - removed. To undo an import, list it in spec.withdrawImports."
    return "\n".join([*format_table(rows, "><<<<<", indent=""), legend])


def _format_counts(counts: AssignmentCounts) -> list[str]:
    return [f"{getattr(counts, field):,}" for field in TITLE_BY_FIELD]


def _format_detector(status: RoundStatus) -> str:
    if not status.published:
        return "not published: run it again"
    if status.detector is None:
        return "none"
    if status.ap50 is None:
        return "examples only" if status.detector.type == MATCHER_TYPE else "trained"
    holdout = status.detector.holdout
    basis = f"on holdout {holdout.version}" if holdout else "by cross-validation"
    return f"AP50 {status.ap50} {basis}"
