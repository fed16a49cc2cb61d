"""The ledger as a pure function of the stored imports, the spec and the catalogue."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from alround.core.label_imports import FORMAT_1, SourceSettings
from alround.core.labels import LabelledRegion
from alround.garbage_collection import pause_garbage_collection
from alround.geometry.windows import Window
from alround.labels.entry_resolver import EntryResolver, ResolutionContext, ResolvedEntry
from alround.labels.history import Entry, FileKey, ImportHistory
from alround.labels.ledger import Ledger
from alround.labels.precedence import sort_by_precedence
from alround.labels.review import Evidence

_DEFAULT_SETTINGS = SourceSettings()


class Resolution(NamedTuple):
    ledger: Ledger
    entries: Mapping[Entry, ResolvedEntry]
    unreviewed: list[LabelledRegion]  # omitted from `ledger`


class LabelResolver:
    """Follows `history` as imports are added to it, and resolves each entry once."""

    def __init__(self, context: ResolutionContext, history: ImportHistory) -> None:
        self._context = context
        self._history = history
        self._entry_resolver = EntryResolver(context, history)
        self._resolved: dict[Entry, tuple[SourceSettings, ResolvedEntry]] = {}

    @pause_garbage_collection()
    def resolve(self) -> Resolution:
        entries = {entry: self._resolve_entry(entry) for entry in self._history.iter_entries()}
        # One unedited tile shows that a delivery is unfinished, so its empty images may be too.
        unfinished_deliveries = {
            (region.source, region.import_index)
            for resolved in entries.values()
            for region, evidence in resolved.regions
            if evidence is Evidence.UNEDITED
        }
        reviewed, unreviewed = [], []
        for region, evidence in _supersede_format_1(entries):
            is_finished = (region.source, region.import_index) not in unfinished_deliveries
            if evidence is Evidence.REVIEWED or (evidence is Evidence.LISTED and is_finished):
                reviewed.append(region)
            else:
                unreviewed.append(region)
        reviewed = _drop_deleted_duplicates(reviewed, self._history.deleted_files)
        reviewed = _move_relabels_last(sort_by_precedence(reviewed, self._history))
        ledger = Ledger(reviewed, self._context.class_names, self._history.is_ordered)
        return Resolution(ledger, entries, unreviewed)

    def _resolve_entry(self, entry: Entry) -> ResolvedEntry:
        settings = self._history.settings.get(entry.file.source, _DEFAULT_SETTINGS)
        cached = self._resolved.get(entry)
        if cached is None or cached[0] is not settings:
            cached = self._resolved[entry] = (
                settings,
                self._entry_resolver.resolve_entry(entry, settings),
            )
        return cached[1]


def _supersede_format_1(
    entries: Mapping[Entry, ResolvedEntry],
) -> list[tuple[LabelledRegion, Evidence]]:
    """Return all regions, less those of format 1 whose file has been read again."""
    old_regions: list[tuple[LabelledRegion, Evidence]] = []
    regions: list[tuple[LabelledRegion, Evidence]] = []
    reread_windows = defaultdict(list)
    for entry, resolved in entries.items():
        (old_regions if entry.file.format == FORMAT_1 else regions).extend(resolved.regions)
    if not old_regions:
        return regions
    for entry, resolved in entries.items():
        for scene, window in resolved.windows:
            reread_windows[entry.file.source, entry.file.path, scene].append(window)

    kept_regions, old_indices = [], {}
    for region, evidence in old_regions:
        key = region.source, region.file, region.scene
        if any(window.contains(region.window) for window in reread_windows.get(key, ())):
            old_indices[*key, region.window] = region.import_index
        else:
            kept_regions.append((region, evidence))
    # A region that format 1 had in the same file content keeps its precedence.
    unchanged_files = {
        (entry.file.source, entry.file.path, entry.import_index)
        for entry in entries
        if entry.file.original_index is not None
    }
    for region, evidence in regions:
        old_index = old_indices.get((region.source, region.file, region.scene, region.window))
        is_unchanged = (region.source, region.file, region.import_index) in unchanged_files
        if is_unchanged and old_index is not None:
            region = replace(region, import_index=old_index)
        kept_regions.append((region, evidence))
    return kept_regions


def _drop_deleted_duplicates(
    regions: list[LabelledRegion], deleted_files: set[FileKey]
) -> list[LabelledRegion]:
    """Labels outlive their file, unless a remaining file of its source labels the same window."""
    if not deleted_files:
        return regions
    get_key = attrgetter("source", "scene", "window", "second_opinion", "relabel_id")
    is_deleted = {region: (region.source, region.file) in deleted_files for region in regions}
    present_keys = {get_key(r) for r in regions if not (is_deleted[r] or r.skipped)}
    return [r for r in regions if not (is_deleted[r] and get_key(r) in present_keys)]


def _move_relabels_last(regions: list[LabelledRegion]) -> list[LabelledRegion]:
    """A relabelled tile supersedes the labels that it was published with, in any source order."""
    relabels = [region for region in regions if region.relabel_id]
    if not relabels:
        return regions
    first_indices: dict[str, dict[Window, int]] = defaultdict(dict)
    for region in sorted(relabels, key=lambda region: -region.import_index):
        first_indices[region.scene][region.window] = region.import_index
    earlier: list[LabelledRegion] = []
    later: list[LabelledRegion] = []
    for region in regions:
        is_later = region.relabel_id or any(
            index < region.import_index and region.window.contains(window)
            for window, index in first_indices.get(region.scene, {}).items()
        )
        (later if is_later else earlier).append(region)
    return earlier + sorted(later, key=lambda region: region.import_index)
