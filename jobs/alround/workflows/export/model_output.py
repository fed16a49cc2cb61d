"""Exports proposals or detections. The workers store them, and the driver streams them out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alround.arrays import Array
from alround.compute.runner import LoadedTile
from alround.core.log import find_round_entry
from alround.errors import InputError, SpecFieldError, format_truncated_list
from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.geometry.polygons import Geometry
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.selection.pairing import convert_proposals
from alround.stages.reprocess.chunks import list_chunks, read_stored_chunks, split_by_size
from alround.stages.reprocess.detection_files import (
    WritingTask,
    build_layout,
    write_detection_files,
)
from alround.stages.reprocess.merging import MergingTask, merge_chunks
from alround.stages.reprocess.partitions import Partitions
from alround.store.chunks import ChunkDetections
from alround.store.detection_files import open_detection_file
from alround.store.work_files import open_temporary_directory
from alround.workflows.context import RoundContext
from alround.workflows.detection import validate_probe_models
from alround.workflows.export.directories import require_empty_directory
from alround.workflows.export.model_writers import DIRECTORY_FORMATS, MODEL_WRITERS
from alround.workflows.preconditions import read_validated_log
from alround.workflows.project_state import (
    create_tile_set,
    load_catalogue,
    load_project_state,
    run_archive_precompute,
)
from alround.workflows.reprocessing import (
    ArchiveDetections,
    detect_archive,
    list_detection_directories,
)
from alround.workflows.restart import retry_on_stale_input
from alround_specs.fields import PLACEHOLDER_CLASS

Content = Literal["proposals", "detections"]

DETECTIONS_PER_READ = 200_000


class ExportFilter(NamedTuple):
    min_score: float = 0
    classes: Sequence[str] = ()  # empty: all

    def select_classes(self, known_classes: Sequence[str]) -> list[str]:
        """Return the classes that pass. Raises InputError for one that is not known."""
        if unknown_classes := [name for name in self.classes if name not in known_classes]:
            raise InputError(
                f"--class: '{unknown_classes[0]}' is not a class of this export. "
                f"Its classes are {format_truncated_list(known_classes, 30)}."
            )
        return list(self.classes or known_classes)


NO_FILTER = ExportFilter()


@dataclass(frozen=True)
class StoredOutput:
    """Implements `ModelOutput` on stored chunks."""

    context: RoundContext
    archive: ArchiveDetections
    classes: Sequence[str]
    geometry: Geometry
    export_filter: ExportFilter
    work_directory: Location
    round_directories: Sequence[Location] | None  # None for proposals, which stay by scene

    def list_images(self) -> list[tuple[str, int, int]]:
        scenes = self.archive.tiles.grid.scenes
        indices = np.unique(self.archive.chunks.scene_indices).tolist()
        return [(scenes[index].name, *scenes[index].window[2:]) for index in indices]

    def iter_images(self) -> Iterator[tuple[AnnotatedImage, Array]]:
        scenes = self.archive.tiles.grid.scenes
        for scene_index, rows in groupby(self._iter_chunks(), lambda row: row[0]):
            detections = ChunkDetections.concatenate([chunk for _, chunk in rows])
            ids, boxes = detections.take(np.argsort(-detections.boxes.scores, kind="stable"))
            scene = scenes[scene_index]
            yield AnnotatedImage(scene.name, scene.header.width, scene.header.height, boxes), ids

    def open_tables(self) -> tuple[pa.Schema, Iterator[pa.Table]]:
        tiles, chunks, config_key, _ = self.archive
        merges_scenes = self.round_directories is not None
        partitions = Partitions.plan(tiles.grid, chunks, merges_scenes=merges_scenes)
        layout = build_layout(tiles.grid, self.classes, self.geometry)
        directory = self.work_directory / "detections"
        task = WritingTask(layout, config_key, directory, self.round_directories or ())
        files = write_detection_files(task, partitions, self.context.runner)
        return layout.build_schema(), self._iter_tables([file.location for file in files])

    def _iter_chunks(self) -> Iterator[tuple[int, ChunkDetections]]:
        """Yield each chunk's scene index, and its detections that pass the filter."""
        chunks = self.archive.chunks
        class_mask = np.isin(self.classes, self.export_filter.select_classes(self.classes))
        progress = self.context.progress
        with progress.track_step("export", int(chunks.tile_counts.sum())) as advance:
            for indices in split_by_size(chunks.detection_counts, DETECTIONS_PER_READ):
                stored_chunks = list(map(chunks.get_stored_chunk, indices))
                by_key = read_stored_chunks(stored_chunks)
                for index, (key, _) in zip(indices, stored_chunks, strict=True):
                    _, scores, class_indices, _ = by_key[key].boxes
                    mask = class_mask[class_indices] & (scores >= self.export_filter.min_score)
                    yield int(chunks.scene_indices[index]), by_key[key].take(mask)
                advance(int(chunks.take(indices).tile_counts.sum()))

    def _iter_tables(self, locations: Sequence[Location]) -> Iterator[pa.Table]:
        condition = pc.field("class").isin(self.export_filter.select_classes(self.classes))
        condition &= pc.field("score") >= self.export_filter.min_score
        with self.context.progress.track_step("export", len(locations), "files") as advance:
            for location in locations:
                file = open_detection_file(location.read())
                for index in range(file.num_row_groups):
                    if len(table := file.read_row_group(index).filter(condition)):
                        yield table
                advance(1)


def export_model_output(
    context: RoundContext,
    content: Content,
    format_name: str,
    output: Location,
    export_filter: ExportFilter = NO_FILTER,
) -> list[str]:
    """Write the archive's proposals or detections to `output`. Return notes for the user."""
    if format_name in DIRECTORY_FORMATS:
        require_empty_directory(output)

    def export() -> list[str]:
        with open_model_output(context, content, export_filter) as stored:
            rejects = stored.archive.tiles.rejects.values()
            notes = [f"Omitted {scene}: {reason}" for scene, reason in rejects]
            return notes + MODEL_WRITERS[format_name](stored, output)

    return retry_on_stale_input(export)


@contextmanager
def open_model_output(
    context: RoundContext, content: Content, export_filter: ExportFilter = NO_FILTER
) -> Iterator[StoredOutput]:
    """Yield the archive's proposals or detections, computing what the cache lacks."""
    store_output = _store_proposals if content == "proposals" else _store_detections
    with open_temporary_directory(context.project.work, "export") as work_directory:
        yield store_output(context, export_filter, work_directory)


def _store_proposals(
    context: RoundContext, export_filter: ExportFilter, work_directory: Location
) -> StoredOutput:
    classes = [PLACEHOLDER_CLASS]
    log = context.project.read_log()
    _, catalogue, labels = load_project_state(context, log, cache_headers=True, keeps_rows=True)
    geometry = labels.ledger.resolve_geometry(context.spec.geometry)
    tiles = create_tile_set(context, catalogue, log).with_shapes(geometry)
    tiles = run_archive_precompute(context, tiles, context.pin_models(), work_directory)
    directory = work_directory / "merged"
    task = MergingTask(_ProposalPredictor(geometry), True, classes, directory, directory)
    chunks = merge_chunks(task, tiles, list_chunks(tiles, {}), context.runner)
    archive = ArchiveDetections(tiles, chunks, "proposals", int(chunks.tile_counts.sum()))
    return StoredOutput(context, archive, classes, geometry, export_filter, work_directory, None)


def _store_detections(
    context: RoundContext, export_filter: ExportFilter, work_directory: Location
) -> StoredOutput:
    log = read_validated_log(context)
    entry = find_round_entry(log, context.name)
    if entry is None:
        raise SpecFieldError(
            f"round '{context.name}' has not run. Run it first, with `alround run`."
        )
    if entry.detector is None:
        raise SpecFieldError(
            f"round '{context.name}' has no detector, because it had too few labels. "
            "Export from a later round, or export proposals."
        )
    export_filter.select_classes(entry.classes)
    validate_probe_models(context, entry, context.resolve_models())
    catalogue = load_catalogue(context, log, cache_headers=True, keeps_rows=True)
    tiles = create_tile_set(context, catalogue, log)
    archive = detect_archive(context, entry, tiles, context.pin_models(), work_directory)
    directories = list_detection_directories(context, [*log, entry])
    geometry = entry.detector.geometry
    return StoredOutput(
        context, archive, entry.classes, geometry, export_filter, work_directory, directories
    )


@dataclass(frozen=True)
class _ProposalPredictor:
    geometry: Geometry

    def predict(self, batch: Sequence[LoadedTile[object]]) -> list[Instances]:
        return [
            convert_proposals(item.proposals, np.arange(len(item.proposals.xyxy)), self.geometry)
            for item in batch
        ]
