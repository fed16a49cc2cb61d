"""Writes a batch in the formats that annotation tools open."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import shapely

from alround.core.labels import LabelledRegion
from alround.core.log import LogEntry, TileAssignment, get_assignments
from alround.core.scenes import Tile
from alround.filesystem.location import MAX_CONCURRENT_REQUESTS, Location
from alround.geometry.georeferencing import project_to_lonlat
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.coco_writer import write_coco
from alround.labels.formats.cvat_writer import write_cvat, write_cvat_labels
from alround.labels.formats.label_studio_writer import build_config, build_task, find_controls
from alround.labels.formats.vectors import build_prelabel_collection
from alround.stages.publish.prelabels import Prelabels
from alround.store.selection import encode_selection
from alround_specs.fields import PLACEHOLDER_CLASS


class AnnotationTask(NamedTuple):
    assignment: TileAssignment
    tile: Tile
    prelabels: Prelabels
    thumbnail: str = ""  # a data URI, if the report shows the tile

    @property
    def image(self) -> AnnotatedImage:
        file_name, view = f"{self.assignment.tile_id}.png", self.assignment.view
        return AnnotatedImage(file_name, view.width, view.height, self.prelabels.boxes)

    @property
    def outlined_image(self) -> AnnotatedImage:
        boxes, outlines, _ = self.prelabels
        return self.image._replace(boxes=boxes._replace(shapes=np.array(outlines, object)))

    def to_region(self, classes: Sequence[str]) -> LabelledRegion:
        """Return the pre-labels in scene pixels."""
        view, boxes = self.assignment.view, self.prelabels.boxes
        names = [classes[index] for index in boxes.classes]
        crowd_mask = np.zeros(len(names), bool)
        xyxy, _, _, shapes = boxes.transform(view.to_scene)
        scene = self.assignment.scene
        return LabelledRegion(scene, view.window, xyxy, names, crowd_mask, shapes=shapes)


def get_prelabel_classes(entry: LogEntry) -> list[str]:
    """Return the class names that the round's pre-labels index."""
    is_classified = entry.detector and not get_assignments([entry], "relabel")
    return entry.classes if is_classified else [*entry.classes, PLACEHOLDER_CLASS]


def write_task_files(directory: Location, entry: LogEntry, tasks: Sequence[AnnotationTask]) -> None:
    """Write every file of a published round except the tiles, the report and the manifest."""
    classes = get_prelabel_classes(entry)
    images = [task.image for task in tasks]
    label_studio_tasks = [
        build_task(
            image, classes, entry.round, directory / "tiles" / image.file_name, entry.geometry
        )
        for image in images
    ]
    features = [feature for task in tasks for feature in _iter_features(task, classes)]
    controls = find_controls(entry.geometry, label_studio_tasks)
    files = {
        "selection.parquet": encode_selection(entry.picks, [task.tile for task in tasks]),
        "coco.json": write_coco(images, classes, is_model_output=True),
        "prelabels.geojson": _encode_json(build_prelabel_collection(features)),
        "cvat/annotations.xml": write_cvat(images, classes, entry.round, entry.geometry),
        "cvat/labels.json": write_cvat_labels(classes),
        "label-studio/config.xml": build_config(classes, controls).encode(),
        "label-studio/tasks.json": _encode_json(label_studio_tasks),
    }
    # In a directory of their own, since storage sync reads every file under its prefix as a task.
    for task in label_studio_tasks:
        files[f"label-studio/sync/{task['data']['tile_id']}.json"] = _encode_json(task)
    if not entry.detector:
        outlined = [task.outlined_image for task in tasks]
        files["coco-polygons.json"] = write_coco(outlined, classes, is_model_output=True)
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
        list(threads.map(lambda name: (directory / name).write(files[name]), files))


def _iter_features(task: AnnotationTask, classes: list[str]) -> Iterator[dict[str, Any]]:
    boxes, outlines, sizes = task.prelabels
    georeferenced_indices = np.flatnonzero(np.isfinite(sizes).all(axis=1))
    scene_outlines = [
        shapely.transform(outlines[index], task.tile.view.to_scene)
        for index in georeferenced_indices
    ]
    shapes = project_to_lonlat(task.tile.scene.header, scene_outlines)
    for index, shape in zip(georeferenced_indices, shapes, strict=True):
        area_m2, length_m, width_m = sizes[index].round(2).tolist()
        yield {
            "type": "Feature",
            "geometry": shape and shape.__geo_interface__,
            "properties": {
                "tile_id": task.assignment.tile_id,
                "scene": task.assignment.scene,
                "class": classes[boxes.classes[index]],
                "score": round(float(boxes.scores[index]), 4),
                "area_m2": area_m2,
                "length_m": length_m,
                "width_m": width_m,
            },
        }


def _encode_json(content: object) -> bytes:
    return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()
