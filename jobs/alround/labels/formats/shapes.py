"""The image that a parser is reading, and the rotated boxes and polygons that it adds to it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import shapely

from alround.arrays import Array
from alround.core.label_imports import Box, LabelledImage
from alround.geometry.boxes import compute_areas
from alround.geometry.polygons import UPRIGHT_FILL, build_polygons, normalise_shapes
from alround.labels.scene_names import PathHints
from alround_specs.fields import PLACEHOLDER_CLASS

ELLIPSE_VERTEX_COUNT = 32
MIN_POLYGON_COORDINATES = 6
MAX_COORDINATE_PX = 1e9
# An outline whose bounds cover less of the box that its file also gives is of something else.
MIN_BOX_COVERAGE = 0.5
POINT, LINE = "a point", "a line"  # as entries of `unread`
# The names under which tools write an angle, in no agreed unit or direction.
ANGLE_NAME = re.compile(
    r"(?<!rect)angle|^rot(?:ation|ate|_|deg|rad|$)|theta|orientation|heading", re.I
)

Coordinates = Sequence[float]  # x0, y0, x1, y1...


@dataclass(slots=True)
class ParsedImage(LabelledImage):
    """Adds what only predictions or examples have, and a project does not store with labels."""

    scores: Any = field(default_factory=list)  # none, or one for each box, which may be NaN
    path_hints: PathHints | None = None
    geographic_shapes: Array | None = None  # in degrees, instead of `boxes` or one for each
    # (N, 4, 2), instead of `outlines` if every box has four vertices, until `build_shapes`.
    corners: Array | None = None
    points: list[tuple[float, float, str]] = field(default_factory=list)  # x, y and class

    def add_point(self, x: float, y: float, class_name: str | None, content: str = POINT) -> None:
        """Append a point. As a label it is unread `content`, since it gives no box."""
        self.points.append((x, y, (class_name or "").strip() or PLACEHOLDER_CLASS))
        self.unread.append(content)

    def set_score(self, score: Any) -> None:
        """Give `score`, which may be None, to the boxes that were added since the last call."""
        value = math.nan if score is None else float(score)
        self.scores += [value] * (len(self.boxes) - len(self.scores))


def compute_bounds(coordinates: Coordinates) -> Box:
    if len(coordinates) == 4:  # an ordered box is its own bounds, and needs no slices
        left, top, right, bottom = coordinates
        if left < right and top < bottom:
            return left, top, right, bottom
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def compute_corner_bounds(corners: Array) -> Array:
    """Return the (N, 4) boxes that enclose (N, K, 2) `corners`."""
    by_vertex = corners.swapaxes(0, 1).copy()  # NumPy is slow to reduce a short inner axis
    return np.hstack([by_vertex.min(axis=0), by_vertex.max(axis=0)])


def is_upright_box(coordinates: Coordinates) -> bool:
    """Return whether a polygon is the four corners of its bounds, and so needs no shape."""
    if len(coordinates) != 8:
        return False
    x0, y0, x1, y1, x2, y2, x3, y3 = coordinates
    return (y0 == y1 and x1 == x2 and y2 == y3 and x3 == x0) or (
        x0 == x1 and y1 == y2 and x2 == x3 and y3 == y0
    )


def add_polygon(
    image: ParsedImage, coordinates: Coordinates, class_name: str | None, is_crowd: bool = False
) -> None:
    """Append a polygon. Two vertices become the box that they span, and one is a point."""
    if not coordinates or len(coordinates) % 2 or not math.isfinite(sum(coordinates)):
        raise ValueError(f"{image.name} has a shape with missing or non-finite coordinates")
    box = compute_bounds(coordinates)
    if box[0] == box[2] and box[1] == box[3]:
        image.add_point(box[0], box[1], class_name)
        return
    if len(coordinates) >= MIN_POLYGON_COORDINATES and not is_upright_box(coordinates):
        if _is_line(coordinates):
            image.unread.append(LINE)
            return
        image.outlines[len(image.boxes)] = coordinates
    image.add_box(box, class_name, is_crowd)


def _is_line(coordinates: Coordinates) -> bool:
    x, y = coordinates[:2]
    direction_x = direction_y = 0.0
    for index in range(2, len(coordinates), 2):
        step_x, step_y = coordinates[index] - x, coordinates[index + 1] - y
        if step_x * direction_y != step_y * direction_x:
            return False
        if step_x or step_y:
            direction_x, direction_y = step_x, step_y
    return True


def add_geometry(
    image: LabelledImage, geometry: Any, class_name: str | None, is_crowd: bool = False
) -> None:
    """Append a shapely geometry, such as an object in several parts."""
    image.outlines[len(image.boxes)] = geometry
    image.add_box(geometry.bounds, class_name, is_crowd)


def add_rotated_box(
    image: ParsedImage, box: Box, degrees: float, class_name: str | None, is_crowd: bool = False
) -> None:
    """Append `box`, rotated clockwise on screen about its centre."""
    if degrees:
        add_polygon(image, compute_box_corners(box, degrees), class_name, is_crowd)
    elif box[0] < box[2] and box[1] < box[3]:
        image.add_box(box, class_name, is_crowd)
    else:
        add_polygon(image, box, class_name, is_crowd)


def compute_centred_box(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def compute_box_corners(
    box: Box, degrees: float, pivot: tuple[float, float] | None = None
) -> Coordinates:
    """Return the corners of `box` rotated clockwise on screen, by default about its centre."""
    left, top, right, bottom = box
    x, y = pivot or ((left + right) / 2, (top + bottom) / 2)
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x0 = x + (left - x) * cosine - (top - y) * sine
    y0 = y + (left - x) * sine + (top - y) * cosine
    x1, y1 = x0 + (right - left) * cosine, y0 + (right - left) * sine
    side_x, side_y = (top - bottom) * sine, (bottom - top) * cosine
    return x0, y0, x1, y1, x1 + side_x, y1 + side_y, x0 + side_x, y0 + side_y


def compute_ellipse_outline(
    x: float, y: float, radius_x: float, radius_y: float, degrees: float
) -> Coordinates:
    """Return points on an ellipse that is rotated clockwise on screen about its centre."""
    if not math.isfinite(x + y + radius_x + radius_y + degrees):
        raise ValueError("an ellipse has non-finite coordinates")
    angles = np.linspace(0, math.tau, ELLIPSE_VERTEX_COUNT, endpoint=False)
    offsets = radius_x * np.cos(angles) + 1j * radius_y * np.sin(angles)
    points = complex(x, y) + offsets * np.exp(1j * math.radians(degrees))
    return list(points.view(float).tolist())


def merge_polygons(rings: Sequence[Coordinates]) -> Any:
    """Return one geometry for an object's parts, each with three or more vertices."""
    return shapely.union_all(shapely.make_valid(_build_checked_polygons(rings), method="structure"))


def build_shapes(images: Sequence[ParsedImage]) -> None:
    """Convert `outlines` and `corners` to `shapes`, in one pass each, which is faster than many."""
    if outlined_images := [image for image in images if image.outlines]:
        outlines = [outline for image in outlined_images for outline in image.outlines.values()]
        box_indices = [np.fromiter(image.outlines, int) for image in outlined_images]
        _assign_shapes(outlined_images, box_indices, _convert_outlines(outlines))
    if corner_images := [image for image in images if image.corners is not None]:
        corners = np.concatenate([image.corners for image in images if image.corners is not None])
        box_indices = [np.arange(len(image.boxes)) for image in corner_images]
        _assign_shapes(corner_images, box_indices, _convert_quadrilaterals(corners))


def _assign_shapes(images: list[ParsedImage], box_indices: list[Array], shapes: Array) -> None:
    """`shapes` has an element for each of the images' `box_indices`, in order."""
    pairs = list(zip(images, box_indices, strict=True))
    xyxy = np.concatenate([image.xyxy[indices] for image, indices in pairs])
    bounds = shapely.bounds(shapes)
    covered_xyxy = np.clip(bounds, xyxy[:, [0, 1, 0, 1]], xyxy[:, [2, 3, 2, 3]])
    matching_mask = compute_areas(covered_xyxy) >= MIN_BOX_COVERAGE * compute_areas(xyxy)
    shapes[~matching_mask] = None

    present_mask = ~shapely.is_missing(shapes)
    end = 0
    for image, indices in pairs:
        start, end = end, end + len(indices)
        if present_mask[start:end].any():
            image.shapes = np.full(len(image.boxes), None)
            image.shapes[indices] = shapes[start:end]
        image.outlines, image.corners = {}, None


def _convert_outlines(outlines: list[Any]) -> Array:
    """Return what `normalise_shapes` does, for coordinate sequences and shapely geometries."""
    shapes = np.fromiter(outlines, object, len(outlines))
    lengths = np.array([len(item) if isinstance(item, (list, tuple)) else 0 for item in outlines])
    quadrilateral_mask = lengths == 8
    if quadrilateral_mask.any():
        coordinates = np.fromiter(chain.from_iterable(shapes[quadrilateral_mask]), float)
        shapes[quadrilateral_mask] = _convert_quadrilaterals(coordinates.reshape(-1, 4, 2))
    if (other_mask := ~quadrilateral_mask).any():
        ring_mask = other_mask & (lengths > 0)
        shapes[ring_mask] = _build_checked_polygons(shapes[ring_mask].tolist())
        shapes[other_mask] = normalise_shapes(shapes[other_mask])
    return shapes


def _convert_quadrilaterals(corners: Array) -> Array:
    """Return shapes for (N, 4, 2) `corners`. A rotated box needs no repair, which saves time."""
    shapes = np.full(len(corners), None)
    rotated_mask = _find_rotated_quadrilaterals(corners)
    if rotated_count := int(rotated_mask.sum()):
        points = corners[rotated_mask].take([0, 1, 2, 3, 0], axis=1).reshape(-1, 2)
        offsets = np.arange(rotated_count + 1)
        polygon_type = shapely.GeometryType.POLYGON
        shapes[rotated_mask] = shapely.from_ragged_array(
            polygon_type, points, (offsets * 5, offsets)
        )
    if rotated_count < len(corners):
        rings = corners[~rotated_mask].reshape(-1, 8).tolist()
        shapes[~rotated_mask] = normalise_shapes(_build_checked_polygons(rings))
    return shapes


def _find_rotated_quadrilaterals(corners: Array) -> Array:
    """Return a mask of the (N, 4, 2) `corners` that are convex, and so valid, and not upright."""
    xs, ys = np.clip(corners, -MAX_COORDINATE_PX, MAX_COORDINATE_PX).T.copy()
    steps_x, steps_y = np.roll(xs, -1, axis=0) - xs, np.roll(ys, -1, axis=0) - ys
    turns = steps_x * np.roll(steps_y, -1, axis=0) - steps_y * np.roll(steps_x, -1, axis=0)
    box_areas = np.ptp(xs, axis=0) * np.ptp(ys, axis=0)
    min_turns = box_areas * 1e-6
    convex_mask = (turns > min_turns).all(axis=0) | (turns < -min_turns).all(axis=0)
    areas = np.abs(turns.sum(axis=0)) / 4
    bounded_mask = np.maximum(np.abs(xs), np.abs(ys)).max(axis=0) < MAX_COORDINATE_PX
    return np.asarray(convex_mask & bounded_mask & (areas < UPRIGHT_FILL * box_areas))


def _build_checked_polygons(rings: Sequence[Coordinates]) -> Array:
    with np.errstate(invalid="ignore"):
        polygons = build_polygons(rings)
    if not (np.abs(shapely.bounds(polygons)) < MAX_COORDINATE_PX).all():
        raise ValueError(f"a shape has a coordinate beyond {MAX_COORDINATE_PX:g} px")
    return polygons
