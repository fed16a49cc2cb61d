"""Runs a round's detector over the archive, reusing what earlier rounds and exports computed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.compute.models import TileModels
from alround.compute.tile_set import TileSet
from alround.core.detector_record import DetectorFile
from alround.core.log import LogEntry
from alround.core.manifest import DetectionRecord
from alround.detectors.interface import ArchiveScope
from alround.detectors.predictions import hash_scene_predictions
from alround.filesystem.location import Location
from alround.hashing import hash_values
from alround.reporting.html.page import DetectionFigures
from alround.stages.reprocess.chunks import ChunkTable, find_stored_chunks, list_chunks
from alround.stages.reprocess.detection_files import (
    WritingTask,
    build_layout,
    write_detection_files,
)
from alround.stages.reprocess.merging import MergingTask, merge_chunks
from alround.stages.reprocess.partitions import Partitions
from alround.stages.reprocess.report import build_detection_figures
from alround.stages.reprocess.summary import ArchiveSummary, Summariser
from alround.stages.scene_inspection import open_all_scenes
from alround.workflows.context import RoundContext
from alround.workflows.project_state import run_archive_precompute

# Raise it when the same inputs would give other chunks or detection files.
ALGORITHM_VERSION = 1
# Each costs a request for every file that it lacks.
MAX_EARLIER_ROUNDS = 3


class ArchiveDetections(NamedTuple):
    tiles: TileSet  # without the scenes that proved unreadable
    chunks: ChunkTable  # all stored
    config_key: str
    processed_tile_count: int


class PublishedDetections(NamedTuple):
    tiles: TileSet
    file_count: int
    record: DetectionRecord
    figures: DetectionFigures


def reads_proposals(detector: DetectorFile) -> bool:
    """The probe and the matcher classify proposals. Other detectors take only shapes from them."""
    return detector.reads_embeddings or detector.geometry != "box"


def needs_precompute(detector: DetectorFile) -> bool:
    """A file of predictions reads no pixels, so only precompute can find its nodata tiles."""
    return reads_proposals(detector) or detector.type == "predictions"


def compute_config_key(context: RoundContext, entry: LogEntry, models: TileModels) -> str:
    """Return a digest of the inputs that all the chunks of the entry's detector share."""
    detector = entry.detector
    assert detector
    return hash_values(
        ALGORITHM_VERSION,
        # Predictions are identified by scene, since their file grows with the archive.
        detector.type if detector.type == "predictions" else detector.file,
        [detector.temperature, detector.geometry, entry.classes, detector.matcher_file],
        reads_proposals(detector)
        and [models.proposal.key, context.spec.sa_source.suppress_fragments],
    )


def detect_archive(
    context: RoundContext,
    entry: LogEntry,
    tiles: TileSet,
    models: TileModels,
    work_directory: Location,
) -> ArchiveDetections:
    """Return the chunks of the entry's detector, computing those that the cache lacks."""
    detector, runner = entry.detector, context.runner
    assert detector
    config_key = compute_config_key(context, entry, models)
    directory = context.cache.get_chunk_directory(config_key)
    scene_digests = {}
    if detector.type == "predictions":
        scene_digests = hash_scene_predictions(context.project.detectors / detector.file)
    tiles = open_all_scenes(tiles, context.cache, runner)
    chunks = find_stored_chunks(list_chunks(tiles, scene_digests), directory, context.executor)
    if chunks.stored_mask.all():
        return ArchiveDetections(tiles, chunks, config_key, 0)

    if needs_precompute(detector) and not tiles.archive_index:
        tiles = run_archive_precompute(context, tiles, models, work_directory)
    new_scenes = _SceneFilter(tiles.grid.first_numbers[chunks.scene_indices[~chunks.stored_mask]])
    scope = ArchiveScope(work_directory, new_scenes)
    predictor, tiles = context.detectors.prepare_predictor(detector, tiles, scope)
    rejected_mask = np.array([scene.name in tiles.rejects for scene in tiles.grid.scenes])
    chunks = chunks.take(~rejected_mask[chunks.scene_indices])
    processed_count = int(chunks.tile_counts[~chunks.stored_mask].sum())
    task = MergingTask(
        predictor, reads_proposals(detector), entry.classes, directory, work_directory / "merged"
    )
    return ArchiveDetections(
        tiles, merge_chunks(task, tiles, chunks, runner), config_key, processed_count
    )


def list_detection_directories(context: RoundContext, log: list[LogEntry]) -> list[Location]:
    """Return where the latest reprocessing rounds of `log` wrote, newest first."""
    names = [entry.round for entry in log if entry.detector and not entry.spec["budget"]["tiles"]]
    return [context.project.rounds / n / "detections" for n in names[::-1][:MAX_EARLIER_ROUNDS]]


def publish_detections(
    context: RoundContext, log: list[LogEntry], tiles: TileSet, models: TileModels
) -> PublishedDetections:
    """Write the round's detections/, which needs no other file. `log` ends with its entry."""
    entry, confidence = log[-1], context.spec.prelabels.confidence
    assert entry.detector
    tiles, chunks, config_key, processed_count = detect_archive(
        context, entry, tiles, models, context.work_directory
    )
    partitions = Partitions.plan(tiles.grid, chunks, merges_scenes=True)
    summary = ArchiveSummary(Summariser(entry.classes, confidence, len(partitions)))
    task = WritingTask(
        build_layout(tiles.grid, entry.classes, entry.detector.geometry),
        config_key,
        context.round_directory / "detections",
        list_detection_directories(context, log[:-1]),
        summary.summariser,
    )
    reused_file_count = 0
    for file in write_detection_files(task, partitions, context.runner):
        assert file.summary
        summary.add_file(file.summary)
        reused_file_count += file.is_reused
    by_class = summary.count_classes()
    detection_count = sum(counts.count for counts in by_class.values())
    record = DetectionRecord(
        count=detection_count,
        confidence=confidence,
        by_class=by_class,
        # A reused file may differ by rounding from chunks that were computed again.
        duplicates=max(0, int(chunks.detection_counts.sum()) - detection_count),
        tiles_processed=processed_count,
        tiles_reused=int(chunks.tile_counts.sum()) - processed_count,
        files_reused=reused_file_count,
    )
    figures = build_detection_figures(summary, tiles, entry.detector.geometry, context.runner)
    return PublishedDetections(tiles, len(partitions), record, figures)


@dataclass(frozen=True)
class _SceneFilter:
    first_numbers: Array  # of the scenes that pass

    def __call__(self, tiles: TileSet) -> Array:
        scene_mask = np.isin(tiles.grid.first_numbers, self.first_numbers)
        return np.asarray(
            tiles.usable_mask & scene_mask[tiles.grid.find_scenes(tiles.table.numbers)]
        )
