"""Checks that a round may run in its project's current state."""

from dataclasses import replace
from typing import Any

from pydantic.alias_generators import to_camel

from alround.core.log import LogEntry, find_round_entry, get_frozen_holdout
from alround.errors import SpecFieldError, WaitingError
from alround.stages.catalogue import get_tiling
from alround.stages.labels import require_returned_labels, validate_sources
from alround.stages.select.entry import UNCOMPARED_FIELDS, flatten_fields, list_written_fields
from alround.workflows.context import RoundContext
from alround.workflows.project_state import ProjectState
from alround_specs.round import Spec


def read_validated_log(context: RoundContext) -> list[LogEntry]:
    """Return the project's log. Raises `SpecFieldError` if it contradicts the round's spec."""
    log = context.project.read_log()
    entry = find_round_entry(log, context.name)
    if entry is None:
        _validate_frozen_settings(context.spec, log)
    elif not context.spec.campaign:  # whose template may have changed since the round committed
        _validate_spec_unchanged(context.spec, entry)
    return log


def restore_committed_spec(context: RoundContext, entry: LogEntry | None) -> RoundContext:
    """Return a campaign's round with the spec that selected its batch, if it has selected one."""
    if entry is None or not context.spec.campaign:
        return context
    changes = {
        field: entry.spec[field]
        for field, value in context.spec.model_dump(exclude=UNCOMPARED_FIELDS).items()
        if entry.spec.get(field, value) != value
    }
    fields = context.spec.model_dump(exclude_unset=True) | changes
    return replace(context, spec=Spec.model_validate(fields))


def require_predecessor(context: RoundContext) -> None:
    """Raise `WaitingError` if round `spec.after` is not published."""
    after = context.spec.after
    if after and not context.project.is_published(after):
        raise WaitingError(f"waiting for round '{after}', which is not published. Run it first.")


def validate_labels(spec: Spec, state: ProjectState) -> list[str]:
    """Raise unless a new round can start from these labels. Return the notes for its entry."""
    labels = state.labels
    require_returned_labels(spec, labels, state.log)
    # A round that does not wait for labels may name a path where they have yet to arrive.
    is_first_batch = bool(spec.campaign and spec.budget.tiles)
    allow_missing = spec.after_share == 0 if spec.after else is_first_batch
    return [*labels.notes, *validate_sources(labels, allow_missing=allow_missing)]


def _validate_spec_unchanged(spec: Spec, entry: LogEntry) -> None:
    # Only fields that either version sets are compared, so that a new default rejects nothing.
    committed, current = flatten_fields(entry.spec), flatten_fields(spec.model_dump())
    paths = sorted({*entry.written, *list_written_fields(spec)})
    changes = [
        f"spec.{path} (was {committed.get(path, 'not set')})"
        for path in paths
        if committed.get(path) != current.get(path)
    ]
    if changes:
        raise SpecFieldError(
            f"round '{entry.round}' has already selected its batch, with a different "
            f"{', '.join(changes)}. A committed round is immutable: restore the spec, or give this "
            "one a new metadata.name."
        )


def _validate_frozen_settings(spec: Spec, log: list[LogEntry]) -> None:
    tiling = next((entry.tiling for entry in log if entry.picks), None)
    if tiling and tiling != get_tiling(spec.archive):
        settings = {to_camel(name): value for name, value in tiling._asdict().items()}
        raise SpecFieldError(
            "spec.archive: this project's first batch froze its tiling at "
            f"{_format_settings(settings)}. Use those, or start a new project."
        )
    holdout = get_frozen_holdout(log)
    written = spec.holdout.model_dump(exclude_unset=True)
    if holdout and any(holdout.settings.get(name) != value for name, value in written.items()):
        raise SpecFieldError(
            "spec.holdout: this project froze its holdout at "
            f"{_format_settings(holdout.settings)}. Omit spec.holdout, or start a new project."
        )


def _format_settings(settings: dict[str, Any]) -> str:
    pairs = (f"{name} {value}" for name, value in settings.items() if value not in (None, ""))
    return " and ".join(pairs) + ", with no other setting"
