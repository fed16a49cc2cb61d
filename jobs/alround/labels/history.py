"""Replays a project's imports: which version of each image is current, and which takes precedence.

A later import takes precedence over an earlier one. Sources that one spec lists take precedence in
that order, whenever they were imported. See docs/labels.md.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from alround.core.label_imports import (
    FORMAT_1,
    LabelFile,
    LabelImport,
    LabelledImage,
    SourceSettings,
)
from alround.core.labels import LabelledRegion
from alround.hashing import hash_values

FileKey = tuple[str, str]  # source and path


@dataclass(frozen=True, eq=False)
class Entry:
    """What one file version says of one image, or an entire vector file."""

    file: LabelFile
    key: str
    images: list[LabelledImage]  # one for each annotation
    import_index: int  # the first to have this content
    # Those of the first import that had this image. For YOLO with names, the first file's names.
    default_classes: list[str]


def get_file_owner(file: LabelFile) -> str:
    """Return the owner of the scene bindings of the file's image names."""
    return hash_values(file.source, file.path, file.digest)


class ImportHistory:
    def __init__(self, imports: Iterable[LabelImport], withdrawn_indices: Collection[int]) -> None:
        self.withdrawn_indices = withdrawn_indices
        self.import_count = 0
        self.settings: dict[str, SourceSettings] = {}  # by source
        self.source_order: list[str] = []
        self.deleted_files: set[FileKey] = set()
        # Includes withdrawn versions, each with its import's index.
        self.versions: dict[FileKey, list[tuple[int, LabelFile]]] = defaultdict(list)
        self._entries: dict[FileKey, dict[str, Entry]] = defaultdict(dict)
        self._indices_by_digest: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._latest_indices: dict[str, int] = {}  # by source
        self._classes_by_content: dict[object, list[str]] = {}  # see `Entry.default_classes`
        self._listing_index = -1  # the latest import that set `source_order`
        self._listed_with: dict[str, set[str]] = {}  # by source: those that any spec listed with it
        self._redelivery_indices: dict[str, int] = {}  # by source: when it was last listed again
        # By source: its entries rank as if they were imported no earlier than this.
        self._min_indices: dict[str, int] = defaultdict(int)
        self._positions: dict[str, tuple[int, int]] = {}  # by source, to break ties
        for label_import in imports:
            self.add_import(label_import)

    def add_import(self, label_import: LabelImport) -> None:
        header, index = label_import.header, self.import_count
        self.import_count += 1
        for position, file in enumerate(label_import.files):
            self.versions[file.source, file.path].append((index, file))
            self.deleted_files.discard((file.source, file.path))
            if not self.is_withdrawn(index, file):
                self._add_file(file, index, header.default_classes)
                self._positions[file.source] = index, position
        if header.settings and index not in self.withdrawn_indices:
            self.settings[header.source] = header.settings
        for path, is_present in header.presence.items():
            update = self.deleted_files.discard if is_present else self.deleted_files.add
            update((header.source, path))
        if header.source_order is not None:
            self._set_source_order(header.source_order, index)
        if header.source_order is not None or header.source in self.source_order:
            self._apply_source_order(index)

    def iter_entries(self) -> Iterator[Entry]:
        for entries in self._entries.values():
            yield from entries.values()

    def get_entries(self, file_key: FileKey) -> dict[str, Entry]:
        """Return a file's current entries, by `LabelledImage.key`."""
        return self._entries.get(file_key, {})

    def get_rank(self, file_key: FileKey, import_index: int) -> tuple[object, ...]:
        """Return a sort key for a file's labels. The greater key takes precedence."""
        source, path = file_key
        effective_index = max(import_index, self._min_indices[source])
        return effective_index, self._positions[source], import_index, path

    def get_delivery_index(self, region: LabelledRegion) -> int:
        """Return the import that last delivered `region`, whatever the order of sources."""
        return max(region.import_index, self._redelivery_indices.get(region.source, 0))

    def are_co_listed(self, source: str, other_source: str) -> bool:
        return other_source in self._listed_with.get(source, ())

    def is_ordered(self, earlier: LabelledRegion, later: LabelledRegion) -> bool:
        """Return whether a spec has put `later` after `earlier`, which overrides timestamps."""
        return earlier.source != later.source and (
            self.are_co_listed(earlier.source, later.source)
            or self._redelivery_indices.get(later.source, -1) >= earlier.import_index
        )

    def is_withdrawn(self, index: int, file: LabelFile) -> bool:
        """Return whether import `index` is withdrawn, or the one of which `file` is a copy."""
        return index in self.withdrawn_indices or file.original_index in self.withdrawn_indices

    def count_withdrawn_versions(self, file_key: FileKey) -> int:
        return sum(self.is_withdrawn(*version) for version in self.versions.get(file_key, ()))

    def has_version(self, file_key: FileKey, digest: str, options_digest: str) -> bool:
        """Return whether reading this content again would add nothing."""
        if not (versions := self.versions.get(file_key)):
            return False
        index, latest = versions[-1]
        if latest.digest != digest:
            return False
        if self.is_withdrawn(index, latest):
            return True
        # A version stores only its differences, so withdrawing an earlier one leaves gaps in it.
        has_same_base = latest.withdrawn_count == self.count_withdrawn_versions(file_key)
        return latest.options_digest == options_digest and has_same_base

    def find_original_import(self, file_key: FileKey, digest: str) -> int | None:
        """Return the import that had this content in format 1, or under another path.

        Reading such content is no new delivery, and must not undo the corrections made since.
        """
        versions = self.versions.get(file_key)
        if versions and (versions[-1][1].format != FORMAT_1 or versions[-1][1].digest != digest):
            return None
        indices = self._indices_by_digest.get((file_key[0], digest))
        return indices[-1] if indices else None

    def _add_file(self, file: LabelFile, index: int, default_classes: list[str]) -> None:
        if file.original_index is not None:
            index = file.original_index
        self._indices_by_digest[file.source, file.digest].append(index)
        self._latest_indices[file.source] = max(index, self._latest_indices.get(file.source, 0))
        images_by_key: dict[str, list[LabelledImage]] = {"": []} if file.features else {}
        for image in file.images:
            # Format 1 stored changed regions only, and a later one did not always supersede.
            key = f"{index}:{image.key}" if file.format == FORMAT_1 else image.key
            images_by_key.setdefault(key, []).append(image)
        previous_entries = self._entries[file.source, file.path]
        # A file may be overwritten by the next batch's export, so an omitted image stays.
        entries = self._entries[file.source, file.path] = {
            key: entry
            for key, entry in previous_entries.items()
            if not file.is_complete or entry.file.format == FORMAT_1
        }
        for key, images in images_by_key.items():
            previous = previous_entries.get(key)
            classes = previous.default_classes if previous else default_classes
            if file.format == "yolo" and file.classes:
                classes = file.classes
            # Moving or exporting an annotation again does not search it for a class added since.
            classes = self._classes_by_content.setdefault(_get_content_key(file, images), classes)
            entries[key] = Entry(file, key, images, index, classes)

    def _set_source_order(self, sources: list[str], index: int) -> None:
        for source in sources:
            # A source that was pulled since the last listing has not been omitted from any.
            was_omitted = self._latest_indices.get(source, index) < self._listing_index
            if source not in self.source_order and (was_omitted or source in self._listed_with):
                self._redelivery_indices[source] = self._min_indices[source] = index
            self._listed_with.setdefault(source, set()).update(sources)
        self.source_order, self._listing_index = sources, index

    def _apply_source_order(self, index: int) -> None:
        min_index = 0
        for position, source in enumerate(self.source_order):
            min_index = self._min_indices[source] = max(min_index, self._min_indices[source])
            min_index = max(min_index, self._latest_indices.get(source, 0))
            self._positions[source] = index, position


def _get_content_key(file: LabelFile, images: list[LabelledImage]) -> object:
    if file.features:
        return file.digest
    contents = ((image.name, image.updated, image.xyxy.tobytes()) for image in images)
    return file.format, *contents
