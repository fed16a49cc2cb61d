"""Reads a published round's files, and simulates its annotators."""

import json

import fsspec
import numpy as np
import pyarrow.parquet as pq

from alround.labels.formats.coco_writer import write_coco
from scripts.demo import build_label_studio_export
from testkit.exports import ModelDataset

TILING = {"tileSize": 160, "overlap": 40}  # nine tiles of a 400 px scene


def read_round_file(project, name, file):
    """Return the rows of a Parquet file, or the content of a JSON file, of round `name`."""
    with fsspec.open(f"{project}/rounds/{name}/{file}") as stream:
        return pq.read_table(stream).to_pylist() if file.endswith("parquet") else json.load(stream)


def read_picked_ids(project, name):
    """Return the ids of the tiles that round `name` assigned."""
    return [row["tile_id"] for row in read_round_file(project, name, "selection.parquet")]


def write_labels(project, name, target, count=None):
    """Write the ground truth of round `name`'s first `count` tiles as COCO, and return it."""
    rows = read_round_file(project, name, "selection.parquet")
    export = build_label_studio_export(rows[:count])
    with fsspec.open(str(target), "w") as stream:
        json.dump(export, stream)
    return export


def get_image_xyxy(content, name):
    """Return the (N, 4) boxes of the image with file name `name` in COCO `content`."""
    (image_id,) = [image["id"] for image in content["images"] if image["file_name"] == name]
    annotations = content["annotations"]
    boxes = [annotation["bbox"] for annotation in annotations if annotation["image_id"] == image_id]
    return to_xyxy(boxes)


def to_xyxy(xywh):
    xywh = np.reshape(xywh, (-1, 4))
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


def to_xywh(xyxy):
    """Return (N, 4) corner boxes as a list of COCO boxes."""
    return np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]).tolist()


def to_coco(found):
    """Return what `alround export --format coco` writes for labels, or for a `ModelDataset`."""
    return json.loads(
        write_coco(found.images, found.classes, is_model_output=isinstance(found, ModelDataset))
    )
