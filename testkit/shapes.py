"""Rotated boxes for tests and benchmarks, and the pieces in which tiles deliver them."""

import numpy as np
import shapely

from alround.geometry.boxes import match_pairs
from alround.geometry.instances import Instances, compute_iou
from alround.geometry.polygons import keep_polygons, normalise_shapes
from alround.geometry.rectangles import to_rectangle_shapes

# What an annotator draws in a tile, from the whole shapes and their parts inside the tile.
PIECE_BUILDERS = {
    "clipped": lambda shapes, parts: parts,
    "rectangle": lambda shapes, parts: shapely.oriented_envelope(parts),
    "whole": lambda shapes, parts: shapes,
}


def make_instances(shapes, classes=None):
    shapes = np.array(shapes, object)
    classes = np.zeros(len(shapes), int) if classes is None else np.array(classes, int)
    instances = Instances.from_shapes(shapes, np.ones(len(shapes)), classes)
    return instances._replace(shapes=normalise_shapes(shapes))


def make_marina(seed, size_px=1100):
    """Return five long, parallel piers of class 0, and ships of class 1 moored 1 px apart."""
    rng = np.random.default_rng(seed)
    angle = rng.uniform(0.5, 1.1) * rng.choice([-1, 1])
    piers = [(0, y, 600, 16, 0) for y in range(-200, 201, 100)]
    ships = [
        (x, y + 30, 12, rng.uniform(24, 40), 0) for _, y, *_ in piers for x in range(-290, 291, 13)
    ]
    rectangles = np.array(piers + ships, float)
    centres = rectangles[:, :2] @ [1, 1j] * np.exp(1j * angle)
    rectangles[:, :2] = np.column_stack([centres.real, centres.imag]) + size_px / 2
    rectangles[:, :2] += rng.uniform(-50, 50, 2)
    rectangles[:, 4] = angle
    return make_instances(to_rectangle_shapes(rectangles), [0] * len(piers) + [1] * len(ships))


def cut_pieces(instances, window, piece_kind):
    """Return the instances as the tile `window` delivers them, in scene pixels."""
    shapes = instances.to_polygons()
    parts = keep_polygons(shapely.intersection(shapes, shapely.box(*window.xyxy)))
    mask = shapely.area(parts) > 0.01
    pieces = PIECE_BUILDERS[piece_kind](shapes[mask], parts[mask])
    pieces = np.where(shapely.box(*window.xyxy).covers(shapes[mask]), shapes[mask], pieces)
    return make_instances(pieces, instances.classes[mask]).clip(window.xyxy, whole_shapes=True)


def compute_matched_ious(expected, actual):
    """Return each expected instance's IoU with its own actual one of the same class, or 0."""
    ious = compute_iou(expected, actual) * (expected.classes[:, None] == actual.classes)
    rows, columns = match_pairs(ious, 0)
    return np.bincount(rows, ious[rows, columns], len(expected.xyxy))
