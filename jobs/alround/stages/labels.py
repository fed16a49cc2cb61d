"""Stage 2: combine stored and new labels into a ledger, and check that enough have returned."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple

from alround.core.label_imports import LabelImport
from alround.core.labels import LabelledRegion
from alround.core.log import LogEntry, TileAssignment, find_round_entry, get_assignments
from alround.core.scene_registry import FORMAT_1_OWNER, SceneMap
from alround.detectors.interface import ExampleTiles
from alround.errors import SpecFieldError, WaitingError, format_truncated_list
from alround.geometry.windows import Window
from alround.labels.classes import ClassNames
from alround.labels.entry_resolver import Bindings
from alround.labels.import_summary import compute_holdout_version
from alround.labels.importer import ImportRequest, ImportResult, MissingSource
from alround.labels.ledger import LabelState, Ledger
from alround.labels.review import PrelabelReader
from alround.stages.label_notes import iter_label_notes
from alround.store.project import Project
from alround_specs.round import Release, Spec


class ProjectLabels(NamedTuple):
    ledger: Ledger
    class_names: ClassNames
    imports: Sequence[LabelImport] = ()  # oldest first
    new_import_count: int = 0  # the last of `imports`, which the project has not stored
    new_bindings: Bindings = MappingProxyType({})
    scene_map: SceneMap = SceneMap()
    read_prelabels: PrelabelReader = lambda round_name: {}  # with current scene names
    holdout_version: str = "v1"
    missing_sources: Sequence[MissingSource] = ()
    notes: Sequence[str] = ()
    examples: Sequence[ExampleTiles] = ()  # of `spec.examples`, once a workflow has read them

    @classmethod
    def from_result(cls, request: ImportRequest, result: ImportResult) -> "ProjectLabels":
        context, imports = result.context, request.previous_imports + result.new_imports
        bindings = {
            (FORMAT_1_OWNER, assignment.scene): assignment.scene
            for entry in request.log
            if not entry.scene_owner
            for assignment in entry.picks
            if not context.scene_map.get_current_name(FORMAT_1_OWNER, assignment.scene)
        }
        for resolved in result.resolution.entries.values():
            bindings |= resolved.bindings
        return cls(
            ledger=result.resolution.ledger,
            class_names=context.class_names,
            imports=imports,
            new_import_count=len(result.new_imports),
            new_bindings=bindings,
            scene_map=context.scene_map,
            read_prelabels=context.read_prelabels,
            holdout_version=compute_holdout_version(
                imports, request.withdrawn_indices, request.log
            ),
            missing_sources=result.missing_sources,
            notes=[*result.notes, *iter_label_notes(result)],
        )


def build_class_names(spec: Spec, log: list[LogEntry]) -> ClassNames:
    """Return the spec's classes, with its aliases and those of earlier rounds."""
    aliases: dict[str, str] = {}
    for round_aliases in [*(entry.spec["aliases"] for entry in log), spec.aliases]:
        aliases = {alias: aliases[alias] for alias in aliases if alias not in round_aliases}
        aliases |= round_aliases
    return ClassNames(spec.classes, aliases)


def find_withdrawn_imports(spec: Spec, log: list[LogEntry], import_count: int) -> set[int]:
    """Return the imports that the spec, or any committed round, withdraws."""
    if unknown := [str(index) for index in spec.withdraw_imports if index >= import_count]:
        raise SpecFieldError(
            f"spec.withdrawImports: this project has no import {format_truncated_list(unknown)}. "
            "`alround imports` lists them."
        )
    earlier_indices = (index for entry in log for index in entry.spec.get("withdrawImports", ()))
    return {*earlier_indices, *spec.withdraw_imports}


def read_current_prelabels(
    project: Project, scene_map: SceneMap, stored_log: list[LogEntry], round_name: str
) -> dict[tuple[str, Window], LabelledRegion]:
    """Return a round's pre-labels by current scene name and window."""
    entry = find_round_entry(stored_log, round_name)
    return {
        (scene_map.get_assigned_name(entry, scene) if entry else scene, window): region
        for (scene, window), region in project.read_prelabels(round_name).items()
    }


def validate_sources(labels: ProjectLabels, *, allow_missing: bool) -> list[str]:
    """Return a note on sources with no labels. A missing path raises, unless `allow_missing`."""
    missing_paths = [source.name for source in labels.missing_sources if not source.is_server]
    if missing_paths and not allow_missing:
        raise SpecFieldError(
            f"spec.labels: found no label file at {format_truncated_list(missing_paths)}. "
            "Check the path; a relative one starts from the spec's directory."
        )
    names = format_truncated_list(source.name for source in labels.missing_sources)
    return [f"There are no labels at {names} yet."] if names else []


def require_returned_labels(spec: Spec, labels: ProjectLabels, log: list[LogEntry]) -> None:
    """Raise `WaitingError` if under `spec.afterShare` of round `spec.after`'s batch is back."""
    released = find_released_assignments(spec.release, labels.ledger, log)
    released_ids = {assignment.tile_id for assignment in released}
    # Evaluation tiles do not delay a round: they are best labelled last, by a practised team.
    assignments = [
        assignment
        for assignment in get_assignments(log, "train")
        if assignment.round == spec.after and assignment.tile_id not in released_ids
    ]
    returned_count = len(assignments) - labels.ledger.count_states(assignments)[LabelState.PENDING]
    if assignments and returned_count / len(assignments) < spec.after_share:
        message = (
            f"waiting for labels: {returned_count} of {len(assignments)} from round "
            f"'{spec.after}'. Import more with `alround pull` or spec.labels, or lower "
            "spec.afterShare."
        )
        raise WaitingError("\n".join([message, *labels.notes]))


def find_released_assignments(
    release: Release, ledger: Ledger, log: list[LogEntry]
) -> list[TileAssignment]:
    """Return the training assignments that `spec.release` returns to the pool."""
    validate_assignment_names("spec.release", release.pending + release.skipped, log)
    names_by_state = {
        LabelState.PENDING: set(release.pending),
        LabelState.SKIPPED: set(release.skipped),
    }
    return [
        assignment
        for assignment in get_assignments(log, "train")
        if {assignment.round, assignment.tile_id}
        & names_by_state.get(ledger.get_state(assignment), set())
    ]


def find_pending_relabels(ledger: Ledger, log: list[LogEntry]) -> list[TileAssignment]:
    """Return each tile's latest assignment for relabelling, unless it has been answered."""
    latest = {(a.scene, a.view.window): a for a in get_assignments(log, "relabel")}
    return [a for a in latest.values() if a.tile_id not in ledger.returned_relabel_ids]


def validate_assignment_names(field: str, names: Sequence[str], log: list[LogEntry]) -> None:
    """Raise unless each of `names` is a round or a tile id of `log`."""
    known_names = {entry.round for entry in log}
    known_names.update(assignment.tile_id for entry in log for assignment in entry.picks)
    if unknown := format_truncated_list(name for name in names if name not in known_names):
        raise SpecFieldError(f"{field}: this project has no round or tile {unknown}.")
