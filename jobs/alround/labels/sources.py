"""Fetches one entry of `spec.labels`, and parses the files that have not been imported yet."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from alround.core.label_imports import FORMAT_1, LabelFile, LabelledImage, VectorLayer
from alround.errors import InputError, NotFoundError, SpecFieldError, format_truncated_list
from alround.filesystem.location import Location
from alround.garbage_collection import pause_garbage_collection
from alround.hashing import hash_values
from alround.labels.edited_prelabels import AREA_REQUIRED, FINISHED_REQUIRED, TILE_ID_COLUMN
from alround.labels.files import LabelFileSet, fetch_label_files
from alround.labels.formats.interface import InputFile
from alround.labels.formats.readers import (
    SUPPORTED_FORMATS,
    compute_file_digest,
    extend_options_digest,
    read_label_file,
    recognise_format,
)
from alround.labels.formats.vectors import ModelMark, read_model_mark, read_vector_layer
from alround.labels.history import ImportHistory
from alround.labels.label_studio_client import LabelStudioClient
from alround_specs.round import LabelSource


class SourceChanges(NamedTuple):
    """How a source differs from what the project has stored of it."""

    display_name: str
    files: list[LabelFile]
    presence: dict[str, bool]
    notes: list[str]


class _AreaFile(NamedTuple):
    location: Location
    layer: VectorLayer
    digest: str


def get_source_name(source: LabelSource, project_title: str) -> str:
    """Return the name under which a project stores the source's files."""
    if source.label_studio:
        return str(LabelStudioClient.from_settings(source.label_studio, project_title))
    return source.uri or ""


def fetch_source(
    source: LabelSource, base_directory: Path, project_title: str
) -> LabelFileSet | None:
    """Return the source's files, or None if the source does not exist."""
    if source.label_studio:
        client = LabelStudioClient.from_settings(source.label_studio, project_title)
        content = client.export_tasks()
        return None if content is None else LabelFileSet(str(client), {"export": content}, {})

    location = Location.parse(source.uri or "", base_directory)
    file_set = fetch_label_files(location)
    if file_set.contents:
        return file_set
    _, matched_files, _ = location.match_files()
    if matched_files:
        raise SpecFieldError(
            f"spec.labels: {location} contains no label file. "
            f"Supported formats: {SUPPORTED_FORMATS}."
        )
    return file_set if location.is_directory() else None


@pause_garbage_collection()
def read_source_changes(
    source: LabelSource,
    name: str,
    file_set: LabelFileSet,
    history: ImportHistory,
    base_directory: Path,
) -> SourceChanges:
    """Return the files that are new or changed, each with only what is new in it."""
    area = _load_area_file(Location.parse(source.area, base_directory)) if source.area else None
    source_digest = hash_values(source.format, area and area.digest)
    paths = file_set.list_label_paths()
    display_name = file_set.format_path(paths[0]) if len(paths) == 1 else file_set.root
    files, unrecognised_paths, unedited_paths = [], [], []
    for path in paths:
        format_name = recognise_format(file_set, path, source.format)
        options_digest = extend_options_digest(source_digest, file_set, path, format_name)
        digest = compute_file_digest(file_set, path, format_name)
        is_area = area is not None and str(area.location) == file_set.format_path(path)
        if is_area or history.has_version((name, path), digest, options_digest):
            continue
        file = LabelFile(name, path, digest, format_name or "", options_digest)
        if not (format_name and read_label_file(file_set, file)):
            unrecognised_paths.append(path)
            continue
        if file.features:
            mark = read_model_mark(file_set.contents[path])
            if error := _find_vector_error(file.features, mark, source):
                raise InputError(f"{file_set.format_path(path)}: {error}.")
            if mark is ModelMark.UNEDITED:  # a glob can match a round that nobody has opened
                unedited_paths.append(path)
                continue
            file.area = area.layer if area else None
        if new_version := _keep_new_content(file, history):
            files.append(new_version)

    if paths and unrecognised_paths == paths:
        raise InputError(
            f"{display_name}: contains no labels. Supported formats: {SUPPORTED_FORMATS}."
        )
    notes = []
    if ignored := format_truncated_list(unrecognised_paths):
        notes.append(f"In {display_name}, these files are not labels and were ignored: {ignored}.")
    if unedited := format_truncated_list(unedited_paths):
        notes.append(
            f"In {display_name}, these files are exactly as published, so their tiles stay "
            f"pending: {unedited}. If no pre-label needs an edit, export the layer to a new file."
        )
    return SourceChanges(display_name, files, _compare_presence(name, set(paths), history), notes)


def _find_vector_error(features: VectorLayer, mark: ModelMark, source: LabelSource) -> str | None:
    """Return why `source` lacks the evidence that `features` were reviewed, if it does."""
    is_marked = mark is not ModelMark.ABSENT
    # GeoJSON that has no features has no columns.
    is_prelabels = TILE_ID_COLUMN in features.columns or (is_marked and not len(features.shapes))
    if is_marked and not (is_prelabels or (source.finished and source.area)):
        return (
            "it contains alround's unreviewed model boxes. Use the annotators' export or, if they "
            "have corrected this file, set `finished: true`, and `area` to what they reviewed"
        )
    if not (is_prelabels or source.area):
        return AREA_REQUIRED
    if is_marked and not source.finished:
        return FINISHED_REQUIRED
    return None


def _keep_new_content(file: LabelFile, history: ImportHistory) -> LabelFile | None:
    """Return `file` without the images that its previous version has, or None if that is all."""
    file_key = file.source, file.path
    file.original_index = history.find_original_import(file_key, file.digest)
    file.withdrawn_count = history.count_withdrawn_versions(file_key)
    if file.is_complete:
        return file
    images_by_key: dict[str, list[LabelledImage]] = defaultdict(list)
    for image in file.images:
        images_by_key[image.key].append(image)
    previous_entries = history.get_entries(file_key)
    changed_images = []
    for key, images in images_by_key.items():
        if previous := previous_entries.get(key):
            is_changed = len(images) != len(previous.images) or not all(
                map(LabelledImage.has_same_content, images, previous.images)
            )
        else:
            is_changed = not all(image.is_unannotated for image in images)
        changed_images += images if is_changed else []
    is_first_version = all(old.format == FORMAT_1 for _, old in history.versions.get(file_key, ()))
    return replace(file, images=changed_images) if changed_images or is_first_version else None


def _compare_presence(name: str, paths: set[str], history: ImportHistory) -> dict[str, bool]:
    if not paths:  # precedence among the source's files is then unchanged
        return {}
    return {
        path: path in paths
        for source, path in history.versions
        if source == name and (path in paths) == ((source, path) in history.deleted_files)
    }


def _load_area_file(location: Location) -> _AreaFile:
    try:
        file_set = fetch_label_files(location)
        (path,) = file_set.list_label_paths()
    except (NotFoundError, ValueError):
        raise SpecFieldError(
            f"spec.labels[].area: must name exactly one vector file, got {location}."
        ) from None
    layer = read_vector_layer(InputFile(file_set, path))
    return _AreaFile(location, layer, compute_file_digest(file_set, path, "vector"))
