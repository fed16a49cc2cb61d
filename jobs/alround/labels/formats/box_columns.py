"""Converts a table with a row per box to images, by the names of its columns."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from alround.arrays import Array
from alround.errors import format_truncated_list
from alround.labels.formats.interface import InputFile
from alround.labels.formats.shapes import ANGLE_NAME, POINT, ParsedImage, compute_corner_bounds
from alround.labels.vector_matching import CLASS_COLUMNS
from alround_specs.fields import PLACEHOLDER_CLASS

# Accepted names, as `normalise_column_name` returns them, in order of precedence.
IMAGE_COLUMNS = (
    *("tileid", "scene", "filename", "image", "imagepath", "imageid", "imagename"),
    *("file", "filepath", "path", "img", "imgpath", "imgname"),
)
SCORE_COLUMNS = ("score", "confidence", "conf")
LAYOUTS = (
    ("corners", "x1 y1 x2 y2 x3 y3 x4 y4"),
    ("corners", "x0 y0 x1 y1 x2 y2 x3 y3"),
    ("edges", "left top right bottom"),
    ("edges", "xmin ymin xmax ymax"),
    ("edges", "minx miny maxx maxy"),
    ("edges", "x0 y0 x1 y1"),
    ("edges", "x1 y1 x2 y2"),
    *(
        (kind, f"{position} {size}")
        for size in ("bboxwidth bboxheight", "w h", "width height")
        for kind, position in [
            *(("top-left", names) for names in ("left top", "xmin ymin", "bboxx bboxy")),
            *(("centre", names) for names in ("cx cy", "xcenter ycenter", "centerx centery")),
            *(("centre", names) for names in ("xcentre ycentre", "centrex centrey")),
            ("ambiguous", "x y"),
        ]
    ),
    ("point", "x y"),
)
_CLASS_COLUMNS = (
    *(name.replace("_", "") for name in CLASS_COLUMNS),
    *("labelname", "categoryname", "classid", "categoryid"),
)
_MAX_NORMALISED_COORDINATE = 1.01


def normalise_column_name(name: object) -> str:
    return re.sub(r"[\s_\"'-]", "", str(name)).casefold()


def find_layout(column_names: Collection[str]) -> tuple[str, list[str]] | None:
    """Return how the normalised `column_names` give a box, and which of them do."""
    layouts = ((kind, names.split()) for kind, names in LAYOUTS)
    return next((layout for layout in layouts if set(layout[1]) <= set(column_names)), None)


def read_box_columns(
    frame: Any, file: InputFile, geographic_shapes: Array | None = None
) -> Iterator[ParsedImage]:
    """Yield an image for each name in a data frame. Geographic shapes with no name have ''."""
    frame = frame.rename(columns=normalise_column_name)
    image_column = _find_column(frame, IMAGE_COLUMNS)
    layout = find_layout(frame.columns)
    if geographic_shapes is not None and not (image_column and layout and layout[0] == "edges"):
        layout = None
    elif layout is None:
        raise ValueError(
            "needs a geometry, or the columns left, top, right, bottom and scene or tile_id. "
            f"Its columns are {format_truncated_list(frame.columns, 20)}"
        )
    score_column = _find_column(frame, SCORE_COLUMNS)
    scores = _parse_numbers(frame, [score_column])[:, 0] if score_column else None
    if scores is not None and not np.isnan(scores).all():
        file.reject_as_labels(f"it has the column `{score_column}`")
    classes = _parse_classes(frame, file)
    default_name = file.stem if layout else ""
    names = _parse_text(frame, image_column) if image_column else np.full(len(frame), default_name)

    if layout:
        points, empty_mask = _parse_points(frame, *layout)
        # Edges keep their order, so that a table with the wrong columns gives boxes with no area.
        xyxy = points.reshape(-1, 4) if points.shape[1] == 2 else compute_corner_bounds(points)
        if (np.isnan(xyxy[:, 0]) & (classes != PLACEHOLDER_CLASS)).any():
            raise ValueError("a row has a class and no coordinates")
        point_mask = (xyxy[:, :2] == xyxy[:, 2:]).all(axis=1) & ~empty_mask
        is_normalised = bool((xyxy[~empty_mask] <= _MAX_NORMALISED_COORDINATE).all())
        sizes = _parse_image_sizes(frame, layout[1], xyxy)
    for name, indices in _group_by_name(names):
        image = ParsedImage(name)
        if layout:
            image.size = sizes[indices[0]] if sizes else None
            image.unread = [POINT] if point_mask[indices].any() else []
            image.points = [
                (xyxy[index, 0], xyxy[index, 1], classes[index])
                for index in indices[point_mask[indices]]
            ]
            image.is_normalised = is_normalised and not empty_mask[indices].all()
            indices = indices[~(point_mask[indices] | empty_mask[indices])]
            image.boxes = xyxy[indices]
            if layout[0] == "corners":
                image.corners = points[indices]
        image.classes, image.crowds = classes[indices].tolist(), [False] * len(indices)
        image.scores = [] if scores is None else scores[indices]
        image.geographic_shapes = None if geographic_shapes is None else geographic_shapes[indices]
        yield image


def _find_column(frame: Any, names: Sequence[str]) -> str | None:
    return next((name for name in names if name in frame), None)


def _get_column(frame: Any, name: str) -> Any:
    if frame[name].ndim > 1:
        raise ValueError(f"it has {frame[name].shape[1]} columns named `{name}`")
    return frame[name]


def _parse_text(frame: Any, name: str) -> Array:
    text = _get_column(frame, name).astype("string").str.strip()
    return np.asarray(text.to_numpy(object, na_value=""))


def _parse_classes(frame: Any, file: InputFile) -> Array:
    names = [name for name in _CLASS_COLUMNS if name in frame]
    if not (names or file.predictions or file.is_examples):
        raise ValueError("it needs a column `label` or `class`")
    columns = [_parse_text(frame, name) for name in names] or [np.full(len(frame), "", object)]
    # A table may have both a class's index and its name.
    text_columns = (column for column in columns if not "".join(set(column)).isdecimal())
    classes = next(text_columns, columns[0])
    return np.where(classes == "", PLACEHOLDER_CLASS, classes)


def _parse_numbers(frame: Any, names: Sequence[str]) -> Array:
    """Return (N, len(names)) values, with NaN for a blank cell."""
    columns = [_get_column(frame, name) for name in names]
    if all(column.dtype.kind in "iuf" for column in columns):
        return np.asarray(frame[list(names)].to_numpy(float, na_value=np.nan))
    cells = np.column_stack([_parse_text(frame, name) for name in names])
    cells[cells == ""] = "nan"
    text = "\n".join(cells.ravel())
    if "," in text:
        # 1,200 is a decimal only if another cell can be nothing else.
        if "." in text or not re.search(r",(?!\d{3}$)|(^-?0|\d{4}),", text, re.M):
            example = next(cell for cell in cells.flat if "," in cell)
            raise ValueError(
                f"the comma in '{example}' may be a thousands separator or a decimal mark. Save "
                "the numbers with a decimal point and no separators"
            )
        cells = np.reshape([cell.replace(",", ".") for cell in cells.flat], cells.shape)
    try:
        return np.asarray(cells.astype(float))
    except ValueError as error:
        raise ValueError(f"the columns {', '.join(names)} must have numbers ({error})") from None


def _parse_points(frame: Any, kind: str, names: list[str]) -> tuple[Array, Array]:
    """Return each row's (N, K, 2) corners, and a mask of the rows that list an empty image."""
    if kind == "ambiguous":
        raise ValueError(
            "the columns x and y may be a box's corner or its centre. Rename them to left and "
            "top, or to cx and cy"
        )
    if kind == "corners" and f"x{int(names[-1][1]) + 1}" in frame:
        raise ValueError("it has over four vertices a row. Save polygons as COCO or GeoJSON")
    # A table may also have the sun's or the sensor's angle.
    angle_columns = (name for name in frame if ANGLE_NAME.match(name.removeprefix("bbox")))
    angle_column = next(angle_columns, None) if kind != "corners" else None
    if angle_column and np.nan_to_num(_parse_numbers(frame, [angle_column])).any():
        raise ValueError(
            f"the unit and direction of `{angle_column}` are unknown. Give the corners of rotated "
            "boxes in the columns x1, y1 to x4, y4"
        )
    values = _parse_numbers(frame, names)
    blank_mask = np.isnan(values).all(axis=1)
    if len(invalid_indices := np.flatnonzero(~blank_mask & ~(np.abs(values) < 1e15).all(axis=1))):
        raise ValueError(f"row {invalid_indices[0] + 1} has a missing or non-finite coordinate")
    points = values.reshape(len(values), len(names) // 2, 2)
    if kind in ("top-left", "centre"):
        corners = points[:, 0] - points[:, 1] / 2 * (kind == "centre")
        points = np.stack([corners, corners + points[:, 1]], axis=1)
    # DeepForest lists an empty image with zeros.
    return points, blank_mask | ((values == 0).all(axis=1) & (kind != "point"))


def _parse_image_sizes(frame: Any, box_columns: list[str], xyxy: Array) -> list[Any]:
    """Return each row's image size or None, or no rows if the table has no sizes."""
    for names in ["imagewidth", "imageheight"], ["width", "height"]:
        if set(names) <= set(frame) - set(box_columns):
            sizes = _parse_numbers(frame, names)
            # `width` may be that of the box, in any unit.
            if names[0] == "width" and (
                (sizes < xyxy[:, :2]).any() or (abs(sizes - xyxy[:, 2:] + xyxy[:, :2]) <= 1).all()
            ):
                return []
            return [
                (width, height) if width > 0 < height else None for width, height in sizes.tolist()
            ]
    return []


def _group_by_name(names: Array) -> Iterator[tuple[str, Array]]:
    import pandas

    name_indices, unique_names = pandas.factorize(names)
    group_ends = np.cumsum(np.bincount(name_indices))
    groups = np.split(np.argsort(name_indices, kind="stable"), group_ends[:-1])
    return zip(unique_names.tolist(), groups, strict=False)
