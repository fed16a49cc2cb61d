"""Adds what is new in a spec's label sources to a project's imports, and resolves them all."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from alround.core.label_imports import (
    FORMAT_1,
    ImportHeader,
    LabelFile,
    LabelImport,
    SourceSettings,
)
from alround.core.log import LogEntry, get_assignments
from alround.filesystem.location import Location
from alround.labels.changes import WindowChange, compare_ledgers, summarise_changes
from alround.labels.entry_resolver import ResolutionContext
from alround.labels.formats.readers import get_format
from alround.labels.history import ImportHistory, get_file_owner
from alround.labels.name_resolver import ImageNameResolver
from alround.labels.resolution import LabelResolver, Resolution
from alround.labels.sources import SourceChanges, fetch_source, get_source_name, read_source_changes
from alround.labels.validation import (
    find_defective_boxes,
    find_mass_removal,
    require_acceptance,
    validate_entries,
    validate_no_conflict,
)
from alround.labels.vector_matching import find_class_column
from alround_specs.round import LabelSource


class MissingSource(NamedTuple):
    """A label source that has never held any labels."""

    name: str
    is_server: bool  # a Label Studio project, which `alround push` has yet to create


@dataclass(frozen=True)
class ImportRequest:
    sources: Sequence[LabelSource]
    base_directory: Path  # of the spec's relative paths
    project_title: str  # the default title of a Label Studio project
    spec_classes: Sequence[str]
    log: list[LogEntry]
    previous_imports: list[LabelImport]
    withdrawn_indices: Collection[int]
    # Takes whether a label needs the catalogue, which is slow to list.
    build_context: Callable[[bool], ResolutionContext]
    sets_order: bool = True  # False if `sources` is not a new round's entire list
    sets_settings: bool = True  # False for a committed round's spec, which may be out of date


class ImportResult(NamedTuple):
    context: ResolutionContext
    resolution: Resolution
    new_imports: list[LabelImport]  # at most one for each source
    missing_sources: list[MissingSource]
    notes: list[str]


class _PendingImport(NamedTuple):
    label_import: LabelImport
    display_name: str


def import_sources(request: ImportRequest) -> ImportResult:
    """Return the ledger, and the imports to store. Stores nothing. Raises for a rejected import."""
    history = ImportHistory(request.previous_imports, request.withdrawn_indices)
    pending_imports, missing_sources, notes = _read_sources(request, history)
    new_files = [file for pending in pending_imports for file in pending.label_import.files]
    context = request.build_context(False)
    if context.catalogue is None and _needs_catalogue(history, new_files, context):
        context = request.build_context(True)
    resolver = LabelResolver(context, history)
    resolution = resolver.resolve()
    accepted_codes = {code for source in request.sources for code in source.accept}
    for label_import, display_name in pending_imports:
        history.add_import(label_import)
        previous, resolution = resolution, resolver.resolve()
        # Content that an earlier import had was validated then.
        delivered_files = {file for file in label_import.files if file.original_index is None}
        entries = {
            entry: resolved
            for entry, resolved in resolution.entries.items()
            if entry.file in delivered_files
        }
        validate_entries(display_name, entries, context.class_names)
        unreviewed = set(resolution.unreviewed)
        regions = [region for resolved in entries.values() for region, _ in resolved.regions]
        reviewed_regions = [region for region in regions if region not in unreviewed]
        validate_no_conflict(display_name, reviewed_regions, resolution.ledger)

        changes = compare_ledgers(previous.ledger, resolution.ledger)
        replaced_count = _count_replaced_boxes(previous, resolution, label_import, changes)
        suspicions = [*find_mass_removal(changes, replaced_count), *find_defective_boxes(entries)]
        notes += require_acceptance(display_name, suspicions, accepted_codes)
        evaluation_assignments = get_assignments(context.log, "evaluation")
        label_import.header.changes = summarise_changes(changes, evaluation_assignments)
        if crowd_count := sum(int(region.crowds.sum()) for region in reviewed_regions):
            notes.append(
                f"{display_name} has {crowd_count:,} crowd box(es), which training ignores."
            )
    if request.sets_order:
        notes += _describe_overriding_sources(request, history, resolution)
    new_imports = [pending.label_import for pending in pending_imports]
    return ImportResult(context, resolution, new_imports, missing_sources, notes)


def _describe_overriding_sources(
    request: ImportRequest, history: ImportHistory, resolution: Resolution
) -> list[str]:
    """Removing a source from `spec.labels` looks like an undo, and is not one."""
    listed = {get_source_name(source, request.project_title) for source in request.sources}
    dropped = {
        source
        for source, _ in history.versions
        if source not in listed and any(history.are_co_listed(source, name) for name in listed)
    }
    index_by_source = {}
    for entry, resolved in resolution.entries.items() if dropped else ():
        for region, _ in resolved.regions if entry.file.source in listed else ():
            current = resolution.ledger.find_region(region.scene, region.window)
            if current and current.source in dropped and not current.has_same_boxes(region):
                index_by_source[current.source] = current.import_index
    return [
        f"{source} is no longer listed, but its stored labels still replace those of a listed "
        f"source. To undo that, set `withdrawImports: [{index}]`."
        for source, index in index_by_source.items()
    ]


def _read_sources(
    request: ImportRequest, history: ImportHistory
) -> tuple[list[_PendingImport], list[MissingSource], list[str]]:
    source_by_name: dict[str, LabelSource] = {}
    for source in request.sources:
        name = get_source_name(source, request.project_title)
        if source_by_name.get(name) == source:
            del source_by_name[name]  # its last position counts
        while name in source_by_name:  # one path, listed again with other settings
            name += "#"
        source_by_name[name] = source
    source_order = list(source_by_name) if request.sets_order and source_by_name else None

    pending_imports, missing_sources, notes = [], [], []
    stored_sources = {source for source, _ in history.versions}
    labelled_sources = {entry.file.source for entry in history.iter_entries()}
    for name, source in source_by_name.items():
        changes = SourceChanges(name, [], {}, [])
        if file_set := fetch_source(source, request.base_directory, request.project_title):
            changes = read_source_changes(source, name, file_set, history, request.base_directory)
        elif name not in stored_sources:
            path = source.uri and str(Location.parse(source.uri, request.base_directory))
            missing_sources.append(MissingSource(path or name, is_server=not source.uri))
        notes += changes.notes
        if not (changes.files or name in stored_sources):
            continue
        settings = _build_settings(source, name, request.spec_classes, changes.files, history)
        has_new_settings = settings != history.settings.get(name) and (
            request.sets_settings or name not in history.settings
        )
        # Settings have no effect on a source whose imports are all withdrawn.
        if changes.files or changes.presence or (has_new_settings and name in labelled_sources):
            header = _build_header(name, source_order)
            header.settings = settings if has_new_settings else history.settings[name]
            header.presence = changes.presence
            header.default_classes = _get_default_classes(request, source, changes.files)
            label_import = LabelImport(header, changes.files)
            pending_imports.append(_PendingImport(label_import, changes.display_name))

    listed_order = [name for name in source_by_name if name in stored_sources]
    previous_order = [name for name in history.source_order if name in stored_sources]
    if source_order and listed_order not in ([], previous_order) and not pending_imports:
        reordering = LabelImport(_build_header("", source_order), [])
        pending_imports.append(_PendingImport(reordering, "The new order of spec.labels"))
    return pending_imports, missing_sources, notes


def _build_header(source_name: str, source_order: list[str] | None) -> ImportHeader:
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return ImportHeader(source=source_name, created=created, source_order=source_order)


def _build_settings(
    source: LabelSource,
    name: str,
    spec_classes: Sequence[str],
    new_files: list[LabelFile],
    history: ImportHistory,
) -> SourceSettings:
    stored_files = (entry.file for entry in history.iter_entries() if entry.file.source == name)
    needs_spec_classes = any(
        find_class_column(file.features, source.class_field) is None
        if file.features
        else get_format(file.format).has_class_indices and not file.classes
        for file in [*new_files, *stored_files]
    )
    return SourceSettings(
        finished=source.finished,
        voc_origin=source.voc_origin,
        class_field=source.class_field,
        scenes=source.scenes,
        classes=tuple(source.classes),
        spec_classes=tuple(spec_classes) if needs_spec_classes else (),
    )


def _get_default_classes(
    request: ImportRequest, source: LabelSource, files: list[LabelFile]
) -> list[str]:
    """Return `spec.classes` or, if that is empty, every class that the project has imported."""
    if request.spec_classes:
        return list(request.spec_classes)
    names = {name for header, _ in request.previous_imports for name in header.default_classes}
    for file in files:
        names.update(file.classes)
        if file.features and (column := find_class_column(file.features, source.class_field)):
            names.update(filter(None, file.features.columns[column]))
        elif not get_format(file.format).has_class_indices:
            names.update(name for image in file.images for name in image.classes)
    return sorted(names)


def _needs_catalogue(
    history: ImportHistory, new_files: list[LabelFile], context: ResolutionContext
) -> bool:
    """Return whether there is a vector file, or an image that is neither assigned nor bound."""
    resolver = ImageNameResolver(None, context.log)
    for file in {*new_files, *(entry.file for entry in history.iter_entries())}:
        bound_names = context.scene_map.get_bound_names(get_file_owner(file))
        if file.features or not all(
            file.format == FORMAT_1
            or image.key in bound_names
            or resolver.find_assigned_tile(image.name)
            for image in file.images
        ):
            return True
    return False


def _count_replaced_boxes(
    before: Resolution, after: Resolution, label_import: LabelImport, changes: list[WindowChange]
) -> int:
    """Count the boxes of the changed windows, and those that the new files deliver again."""
    file_keys = {(file.source, file.path) for file in label_import.files}
    changed_windows = {(change.scene, change.window) for change in changes}
    redelivered_count = sum(
        len(region.xyxy)
        for region in after.ledger.iter_regions()
        if (region.source, region.file) in file_keys
        and (region.scene, region.window) not in changed_windows
        and before.ledger.find_region(region.scene, region.window)
    )
    return redelivered_count + sum(change.before_count for change in changes)
