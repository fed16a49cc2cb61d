"""Renders a committed batch. It follows from the log entry, so a killed run can repeat it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from alround.compute.runner import LoadedTile, Runner
from alround.compute.tile_set import TileSet
from alround.core.log import LogEntry, TileAssignment
from alround.core.scenes import Tile
from alround.core.tile_image import TileImage
from alround.detectors.interface import Predictor
from alround.detectors.registry import DetectorRegistry
from alround.errors import AlroundError, format_truncated_list
from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.geometry.polygons import Geometry
from alround.iteration import batched
from alround.labels.ledger import Ledger
from alround.raster.png import encode_png
from alround.reporting.html.images import MAX_GALLERY_TILES, convert_to_pillow, render_thumbnail
from alround.stages.publish.prelabels import (
    NO_PRELABELS,
    Prelabels,
    build_detected_prelabels,
    build_relabel_prelabels,
    build_unclassified_prelabels,
)
from alround.stages.publish.task_files import AnnotationTask, get_prelabel_classes, write_task_files
from alround.store.project import Project
from alround_specs.round import Prelabels as PrelabelSettings

TILES_PER_MODEL_TASK, MAX_IMAGES_PER_TASK = 32, 16
IMAGE_THREAD_COUNT = 2  # one encodes while the other waits for storage


def publish_batch(
    settings: PrelabelSettings,
    entry: LogEntry,
    tiles: TileSet,
    ledger: Ledger,
    registry: DetectorRegistry,
    project: Project,
    runner: Runner,
) -> list[AnnotationTask]:
    """Write the round's tiles, pre-labels and task files. Return a task for each assignment."""
    assignments = _find_assigned_tiles(tiles, entry)
    training_indices = [index for index, item in assignments.items() if item.role == "train"]
    predictor = None
    if entry.detector:
        predictor, tiles = registry.prepare_predictor(entry.detector, tiles, training_indices)
        assignments = _find_assigned_tiles(tiles, entry)  # raises if that rejected a scene
    else:
        tiles = tiles.with_shapes("polygon")  # unclassified pre-labels have outlines

    directory, classes = project.rounds / entry.round, get_prelabel_classes(entry)
    # Pre-labels would bias an evaluation or a second opinion.
    prelabels = dict.fromkeys(assignments, NO_PRELABELS)
    for index, assignment in assignments.items():
        if assignment.role == "relabel":
            prelabels[index] = build_relabel_prelabels(tiles.get_tile(index), ledger, classes)
    task = _PrelabellingTask(
        settings, predictor, entry.switched, len(entry.classes), entry.geometry
    )
    payloads = dict.fromkeys(training_indices)
    prelabels.update(runner.map_tiles("pre-label", task, tiles, payloads, TILES_PER_MODEL_TASK))
    tasks = [
        AnnotationTask(assignment, tiles.get_tile(index), prelabels[index])
        for index, assignment in assignments.items()
    ]
    tasks = _write_images(directory / "tiles", tasks, predictor is not None, runner)
    regions = [
        task.to_region(classes) for task in tasks if task.assignment.role in ("train", "relabel")
    ]
    project.write_prelabels(entry.round, regions)
    write_task_files(directory, entry, tasks)
    return tasks


def _find_assigned_tiles(tiles: TileSet, entry: LogEntry) -> dict[int, TileAssignment]:
    """Return the entry's assignments by tile index. Raises if one is no longer a usable tile."""
    assignments, missing_scenes = {}, set()
    for assignment in entry.picks:
        indices = tiles.table.find_within(assignment.scene, assignment.view.window)[:1]
        if tiles.filter_usable(indices) and tiles.table.get_view(indices[0]) == assignment.view:
            assignments[int(indices[0])] = assignment
        else:
            missing_scenes.add(assignment.scene)
    if missing_scenes:
        names = format_truncated_list(sorted(missing_scenes))
        raise AlroundError(
            f"round '{entry.round}' selected tiles of {names}, which are now missing, changed or "
            "unreadable. Restore those scenes, and run it again."
        )
    return assignments


def _write_images(
    directory: Location, tasks: Sequence[AnnotationTask], is_classified: bool, runner: Runner
) -> list[AnnotationTask]:
    """Write each task's PNG. Return `tasks`, with thumbnails for those that the report shows."""
    requests = [
        _ImageRequest(
            directory / task.image.file_name,
            task.tile,
            task.prelabels.boxes if index < MAX_GALLERY_TILES else None,
        )
        for index, task in enumerate(tasks)
    ]
    groups = list(batched(requests, min(MAX_IMAGES_PER_TASK, len(requests) // 64 + 4)))
    image_task = _ImageTask(is_classified, len(tasks))
    results = runner.map_inputs("publish", image_task, groups, list(map(len, groups)))
    thumbnails = chain.from_iterable(results)
    return [task._replace(thumbnail=uri) for task, uri in zip(tasks, thumbnails, strict=True)]


class _ImageRequest(NamedTuple):
    destination: Location
    tile: Tile
    thumbnail_boxes: Instances | None  # None: it needs no thumbnail


@dataclass(frozen=True)
class _ImageTask:
    is_classified: bool
    round_tile_count: int

    def __call__(self, requests: Sequence[_ImageRequest]) -> list[str]:
        from alround.raster.tile_reader import read_tile_image

        def publish_tile(request: _ImageRequest) -> str:
            return self._write_image(request, read_tile_image(request.tile))

        with ThreadPoolExecutor(IMAGE_THREAD_COUNT) as threads:
            return list(threads.map(publish_tile, requests))

    def _write_image(self, request: _ImageRequest, image: TileImage) -> str:
        destination, _, boxes = request
        destination.write(encode_png(image))
        if boxes is None:
            return ""
        return render_thumbnail(
            convert_to_pillow(image), boxes, self.is_classified, self.round_tile_count
        )


@dataclass(frozen=True)
class _PrelabellingTask:
    settings: PrelabelSettings
    predictor: Predictor | None
    switched_classes: list[int]
    placeholder_class: int
    geometry: Geometry

    def __call__(self, batch: Sequence[LoadedTile[None]]) -> list[Prelabels]:
        if not self.predictor:
            return [
                build_unclassified_prelabels(
                    item.tile, item.proposals, self.settings, self.placeholder_class, self.geometry
                )
                for item in batch
            ]
        return [
            build_detected_prelabels(
                item.tile,
                item.proposals,
                detections,
                self.settings.confidence,
                self.switched_classes,
                self.geometry,
            )
            for item, detections in zip(batch, self.predictor.predict(batch), strict=True)
        ]
