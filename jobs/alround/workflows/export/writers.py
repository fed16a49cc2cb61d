"""The writer of labels for each value of `alround export --format`."""

import io
import json
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.coco_writer import write_coco
from alround.store.geoparquet import build_box_frame, to_geoparquet
from alround.workflows.context import RoundContext
from alround.workflows.export.datasets import ExportDataset
from alround.workflows.export.dota import export_dota
from alround.workflows.export.yolo import export_yolo

# Writes a dataset to a location, and returns notes for the user.
Writer = Callable[[RoundContext, ExportDataset, Location], list[str]]


def _export_coco(context: RoundContext, dataset: ExportDataset, output: Location) -> list[str]:
    output.write(write_coco(dataset.images, dataset.classes, is_model_output=False))
    return []


def _export_vector(
    encode_frame: Callable[[Any, str], bytes],
    context: RoundContext,
    dataset: ExportDataset,
    output: Location,
) -> list[str]:
    """A second file has the labelled area, to tell empty from unlabelled."""
    headers = {scene.name: scene.header for scene in dataset.tiles.grid.scenes}
    headers |= {name: stored.header for name, stored in dataset.absent_scenes.items()}
    names = [image.file_name for image in dataset.images]

    def build_frame(boxes: Iterable[Instances], classes: Sequence[str]) -> Any:
        rows = list(zip(names, map(headers.get, names), boxes, strict=True))
        return build_box_frame(rows, classes)

    frame = build_frame((image.boxes for image in dataset.images), dataset.classes)
    splits = [split for image in dataset.images for split in image.splits or ()]
    frame = frame.drop(columns="score").assign(split=splits)
    crowd_masks = [image.crowds for image in dataset.images if image.crowds is not None]
    if any(mask.any() for mask in crowd_masks):
        frame = frame.assign(iscrowd=np.concatenate(crowd_masks).astype(int))
    output.write(encode_frame(frame, "objects"))
    notes = []
    if missing_count := frame.geometry.isna().sum():
        notes.append(
            f"{missing_count:,} box(es) have no geometry: their scenes are not georeferenced."
        )
    stem, suffix = posixpath.splitext(output.name)
    area_output = output.parent / f"{stem}-area{suffix}"
    area_frame = build_frame(map(_get_labelled_area, dataset.images), [""])
    unsearched = {
        image.file_name: ", ".join(dataset.classes[index] for index in image.unsearched_classes)
        for image in dataset.images
    }
    area_frame = area_frame[["scene", "geometry"]]
    if any(unsearched.values()):
        area_frame = area_frame.assign(unsearched=area_frame["scene"].map(unsearched))
    area_output.write(encode_frame(area_frame, "area"))
    notes.append(f"The labelled area is in {area_output}.")
    return notes


def _encode_geojson(frame: Any, layer_name: str) -> bytes:
    return json.dumps(frame.to_geo_dict(drop_id=True)).encode()


def _encode_geoparquet(frame: Any, layer_name: str) -> bytes:
    return to_geoparquet(frame)


def _encode_geopackage(frame: Any, layer_name: str) -> bytes:
    buffer = io.BytesIO()
    frame.to_file(buffer, driver="GPKG", layer=layer_name)
    return buffer.getvalue()


def _get_labelled_area(image: AnnotatedImage) -> Instances:
    windows = [window.xyxy for window in image.labelled_windows or ()]
    xyxy = np.array(windows or [(0, 0, image.width, image.height)])
    return Instances(xyxy, np.ones(len(xyxy)), np.zeros(len(xyxy), int))


WRITERS: Mapping[str, Writer] = {
    "coco": _export_coco,
    "yolo": partial(export_yolo, is_oriented=False),
    "yolo-obb": partial(export_yolo, is_oriented=True),
    "dota": export_dota,
    "geojson": partial(_export_vector, _encode_geojson),
    "geoparquet": partial(_export_vector, _encode_geoparquet),
    "geopackage": partial(_export_vector, _encode_geopackage),
}
# These are for training, and later tiles were not searched for a class that the spec has dropped.
LISTED_CLASS_FORMATS = ("yolo", "yolo-obb", "dota")
