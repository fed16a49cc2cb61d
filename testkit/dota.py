"""DOTA's sample images and their rotated labels, in parts that serve as scenes."""

import numpy as np
import shapely
from PIL import Image

from alround.geometry.instances import Instances
from alround.geometry.polygons import get_corners
from alround.geometry.windows import TileView

CLASSES = ["ship", "harbor", "large-vehicle", "small-vehicle"]
MARINA = "P0706"


def load_labels(data_directory, name):
    lines = (data_directory / f"labelTxt/{name}.txt").read_text().splitlines()
    rows = [fields for fields in map(str.split, lines) if len(fields) > 8]
    shapes = shapely.polygons(np.array([row[:8] for row in rows], float).reshape(-1, 4, 2))
    classes = np.array([CLASSES.index(row[8]) for row in rows])
    return Instances.from_shapes(shapes, np.ones(len(rows)), classes)


def write_marina_part(data_directory, window, path):
    """Save a window of the marina to `path`. Return the whole labels that reach into it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(data_directory / f"images/{MARINA}.png").convert("RGB").crop(window.xyxy).save(path)
    view = TileView.from_window(window)
    labels = load_labels(data_directory, MARINA).transform(view.from_scene)
    return labels.crop(view.xyxy, whole_shapes=True)[0]


def write_labels(labels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = zip(get_corners(labels.shapes).reshape(-1, 8), labels.classes, strict=True)
    path.write_text("".join(f"{' '.join(map(str, xy))} {CLASSES[index]} 0\n" for xy, index in rows))


def build_sample(labels, detections, bounds):
    """Return an evaluation sample of an image, which ignores objects that are mostly outside it."""
    visible = labels.clip(bounds)
    counted_mask = visible.compute_areas() >= labels.compute_areas() / 2
    return visible.take(counted_mask), visible.xyxy[~counted_mask], detections.crop(bounds)[0]
