"""Writes the archive's detections from the workers, one GeoParquet file per partition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from alround.compute.runner import Runner
from alround.core.tile_grid import TileGrid
from alround.filesystem.location import Location
from alround.geometry import sphere
from alround.geometry.georeferencing import Georeferencer
from alround.geometry.polygons import Geometry
from alround.geometry.scene_overlaps import SceneInstances, compute_search_bounds, merge_overlaps
from alround.hashing import hash_values
from alround.labels.formats.coco import MODEL_MARK
from alround.stages.reprocess.chunks import iter_stored_chunks, read_stored_chunks
from alround.stages.reprocess.partitions import OverlapGroup, Partition, Partitions
from alround.stages.reprocess.summary import FileSummary, Summariser
from alround.store.chunks import ChunkDetections
from alround.store.detection_files import (
    RESERVED_NAMES,
    DetectionLayout,
    SceneDetections,
    encode_detection_file,
    read_intact_file,
)
from alround.store.scene_columns import infer_scene_columns, unpack_row


class WrittenFile(NamedTuple):
    location: Location
    is_reused: bool
    summary: FileSummary | None


def build_layout(grid: TileGrid, classes: Sequence[str], geometry: Geometry) -> DetectionLayout:
    has_pixel_shapes = geometry != "box" and bool(np.isnan(grid.pixel_m).any())
    scene_columns = infer_scene_columns(grid.scenes, RESERVED_NAMES)
    return DetectionLayout(classes, scene_columns, has_pixel_shapes, MODEL_MARK)


@dataclass(frozen=True)
class WritingTask:
    """A file is named by all its inputs, so one of the same name is never computed again."""

    layout: DetectionLayout
    chunk_config_key: str  # identifies the detector
    directory: Location
    earlier_directories: Sequence[Location]
    # With one, `directory` is a round's and gets a copy of each earlier file that it needs.
    summariser: Summariser | None = None

    def __call__(self, partition: Partition) -> WrittenFile:
        name = f"part-{self._hash_inputs(partition)}.parquet"
        target = self.directory / name
        for directory in self.directory, *self.earlier_directories:
            location = directory / name
            if content := read_intact_file(location):
                break
        is_reused = content is not None
        if content is None:
            content = encode_detection_file(name, _merge_scenes(partition), self.layout)
        if not is_reused or (self.summariser and location != target):
            location = target
            location.write(content)
        summary = self.summariser.summarise_file(content) if self.summariser else None
        return WrittenFile(location, is_reused, summary)

    def _hash_inputs(self, partition: Partition) -> str:
        layout = self.layout
        return hash_values(
            self.chunk_config_key,
            [layout.scene_columns, layout.has_pixel_shapes],
            [
                (stored.key, str(scene.date), unpack_row(scene))
                for scene, stored in partition.chunks
            ],
            [[stored.key for _, stored in group.chunks] for group in partition.overlap_groups],
        )


def write_detection_files(
    task: WritingTask, partitions: Partitions, runner: Runner
) -> Iterator[WrittenFile]:
    """Yield each partition's file, and then delete any others from `task.directory`."""
    outdated_names = {file.name for file in task.directory.list_files()}
    for file in runner.map_inputs("write", task, partitions, partitions.tile_counts):
        outdated_names.discard(file.location.name)
        yield file
    for name in outdated_names:
        (task.directory / name).delete()


def _merge_scenes(partition: Partition) -> list[SceneDetections]:
    by_key = read_stored_chunks([stored for _, stored in partition.chunks])
    for group in partition.overlap_groups:
        by_key |= _merge_group(group, by_key)
    return [SceneDetections(scene, *by_key[stored.key]) for scene, stored in partition.chunks]


def _merge_group(
    group: OverlapGroup, partition_chunks: dict[str, ChunkDetections]
) -> dict[str, ChunkDetections]:
    """Return the group's own chunks, without the objects that another scene reports.

    The partitions that share an object see the same detections of it, and so agree on its scene.
    """
    headers = {scene.name: scene.header for scene, _ in group.chunks}
    index_by_name = {name: index for index, name in enumerate(headers)}
    scene_index_by_key = {stored.key: index_by_name[scene.name] for scene, stored in group.chunks}
    georeferencer = Georeferencer(list(headers.values()))
    own_areas = shapely.box(*sphere.duplicate_across_antimeridian(group.own_bounds)[0].T)

    by_key = dict(partition_chunks)
    neighbours = [stored for _, stored in group.chunks if stored.key not in by_key]
    for file_chunks in iter_stored_chunks(neighbours):
        for key, chunk in file_chunks.items():
            scene_indices = np.full(len(chunk.ids), scene_index_by_key[key])
            bounds = compute_search_bounds(georeferencer, scene_indices, chunk.boxes.xyxy)
            by_key[key] = chunk.take(sphere.compute_area_mask([own_areas], bounds))

    parts = [by_key[key] for key in scene_index_by_key]
    counts = [len(part.ids) for part in parts]
    ids, boxes = ChunkDetections.concatenate(parts)
    scene_indices = np.repeat(list(scene_index_by_key.values()), counts)
    boxes, kept_mask = merge_overlaps(SceneInstances(list(headers.values()), scene_indices, boxes))
    rows_by_chunk = np.split(np.arange(len(ids)), np.cumsum(counts)[:-1])
    return {
        key: ChunkDetections(ids, boxes).take(rows[kept_mask[rows]])
        for key, rows in zip(scene_index_by_key, rows_by_chunk, strict=True)
        if key in group.own_keys
    }
