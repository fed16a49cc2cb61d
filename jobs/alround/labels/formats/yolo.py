"""Reads YOLO's text: a file per image, and a line for each box, oriented box or polygon."""

import math
import posixpath
import re
from collections.abc import Iterable

import numpy as np

from alround.arrays import Array
from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.names_files import STANDARD_NAMES, NamesFile, read_names_file
from alround.labels.formats.shapes import (
    ParsedImage,
    add_polygon,
    compute_centred_box,
    compute_corner_bounds,
)

# A tool may round a box that touches the edge to slightly outside the image.
MAX_NORMALISED_COORDINATE = 1.5
# How far from a box's centre its keypoints lie, as a fraction of its size.
MAX_KEYPOINT_OFFSET = 0.75
MAX_VALUE = 1e9
MAX_BOX_REACH = 0.52  # from the image's centre: half of it, and some rounding

_POLYGON_TASKS = ("segment", "obb")
_EXTRA_COLUMNS = (
    "its lines seem to be a box and then keypoints or other extra columns. Remove those, or "
    "declare `kpt_shape` in a data.yaml beside the labels, or `task: segment` if they are polygons"
)
_FLOAT = r"[-+]?[\d.]+(?:[e,][-+]?\d+)?"
_BOX_LINE = re.compile(rf"\d+(?:\.\d*(?:e\+0+)?)?(?:[ \t]+{_FLOAT}){{4}}", re.I)
_POINT_LINE = re.compile(r"\d+(?:[ \t]+[01]?\.\d+){1,3}[ \t]*(?:[\r\n]|$)")
_MAX_MATCHED_CHARACTERS = 400

Rows = dict[int, list[float]]  # by line number: the class, and then the other values


def _is_yolo(file: InputFile) -> bool:
    """An empty file is an image with no objects."""
    start = file.head[:_MAX_MATCHED_CHARACTERS]
    return file.suffix == ".txt" and bool(
        not start or _BOX_LINE.match(start) or _POINT_LINE.match(start)
    )


def _read_file(file: InputFile) -> list[ParsedImage]:
    """Return normalised boxes and polygons, with class indices."""
    # Spaces separate the values, so a comma is a decimal mark.
    lines = file.text.replace(",", ".").splitlines()
    image = None if file.predictions else _read_oriented_table(lines, file)
    return [image or _read_rows(_parse_rows(lines), file)]


def _read_oriented_table(lines: list[str], file: InputFile) -> ParsedImage | None:
    """Return the image if every line is a valid oriented box, and otherwise None.

    `_read_rows` reads every other file and reports every error, but would double the time.
    """
    if len(next(filter(str.strip, lines), "").split()) != 9:
        return None
    try:
        table = np.loadtxt(lines, comments=None, ndmin=2)
    except ValueError:
        return None
    if not _is_regular(table) or _may_have_extra_columns(table, _load_names_file(file)):
        return None
    corners = table[:, 1:].reshape(-1, 4, 2)
    return ParsedImage(
        file.stem,
        boxes=compute_corner_bounds(corners),
        classes=list(map(str, table[:, 0].astype(int).tolist())),
        crowds=[False] * len(table),
        is_normalised=True,
        corners=corners,
    )


def _is_regular(table: Array) -> bool:
    """Return whether each of (N, 9) rows has a class index, normalised coordinates and area."""
    class_indices, x0, y0, x1, y1, x2, y2, x3, y3 = table.T
    is_normalised = (np.abs(table[:, 1:]) <= MAX_NORMALISED_COORDINATE).all()
    if not (is_normalised and ((class_indices >= 0) & (class_indices < MAX_VALUE)).all()):
        return False
    has_area = (x2 - x0) * (y3 - y1) != (x3 - x1) * (y2 - y0)
    return bool((has_area & (class_indices % 1 == 0)).all())


def _may_have_extra_columns(table: Array, names_file: NamesFile) -> bool:
    """Return False only if `_remove_extra_columns` would accept the (N, 9) rows unchanged."""
    may_have_track_ids = (table[:, -1] >= 1).all()
    if may_have_track_ids or names_file.keypoint_shape or names_file.task == "detect":
        return True
    is_undeclared = names_file.task not in _POLYGON_TASKS
    return is_undeclared and (_has_keypoints(table) or _has_extra_columns(table))


def _read_rows(rows: Rows, file: InputFile) -> ParsedImage:
    image = ParsedImage(file.stem, is_normalised=True)
    if max(map(len, rows.values()), default=0) > 5:
        _remove_extra_columns(rows, file)
    for line_number, values in rows.items():
        class_index, score = values.pop(0), None
        if len(values) % 2:
            if len(values) < 4 and not file.predictions:
                raise ValueError(f"line {line_number} has {len(values)} coordinates, and needs 4")
            file.reject_as_labels(f"line {line_number} ends in a confidence or another extra value")
            score = values.pop()
        if not (class_index.is_integer() and class_index >= 0):
            raise ValueError(f"line {line_number} has class {class_index:g}, which is not an index")
        if not values:  # Ultralytics writes this for an empty mask
            continue
        if max(values) > MAX_NORMALISED_COORDINATE:
            raise ValueError(
                f"line {line_number} has the coordinate {max(values):g}, so it is in pixels or has "
                "extra columns. YOLO coordinates are from 0 to 1"
            )
        if len(values) != 4:
            add_polygon(image, values, str(int(class_index)))
        elif values[2] or values[3]:
            image.add_box(compute_centred_box(*values), str(int(class_index)))
        else:
            add_polygon(image, values[:2], str(int(class_index)))
        if file.predictions:
            image.set_score(score)
    return image


def _parse_rows(lines: list[str]) -> Rows:
    rows = {}
    for line_number, line in enumerate(lines, 1):
        try:
            row = list(map(float, line.split()))
        except ValueError as error:
            raise ValueError(f"line {line_number} must have only numbers ({error})") from None
        if len(row) > 1:
            rows[line_number] = row
        elif row:
            raise ValueError(f"line {line_number} has 0 coordinates, and needs 4")
    return rows


def _remove_extra_columns(rows: Rows, file: InputFile) -> None:
    """Remove or reject what would be read as a polygon's vertices."""
    names_file = _load_names_file(file)
    if names_file.keypoint_shape:
        _remove_keypoints(rows, math.prod(names_file.keypoint_shape))
    table = _tabulate_long_rows(rows.values())
    is_undeclared = names_file.task not in _POLYGON_TASKS
    if is_undeclared and _has_keypoints(table):
        raise ValueError(_EXTRA_COLUMNS)
    _remove_track_ids(rows, file)
    if is_undeclared and not file.predictions:
        has_long_rows = any(len(row) > 6 for row in rows.values())
        if (names_file.task == "detect" and has_long_rows) or _has_extra_columns(table):
            raise ValueError(_EXTRA_COLUMNS)


def _remove_keypoints(rows: Rows, value_count: int) -> None:
    """A pose label is a box and then keypoints."""
    for line_number, row in rows.items():
        if len(row) != 5 and not 0 <= len(row) - 5 - value_count <= 2:
            raise ValueError(
                f"line {line_number} has {len(row)} values, and `kpt_shape` needs {5 + value_count}"
            )
        del row[5 : 5 + value_count]


def _has_extra_columns(table: Array) -> bool:
    """A box with an even number of extra values would be read as a large, wrong polygon."""
    if not len(table) or table.shape[1] % 2 == 0:
        return False
    points = table[:, 1:].reshape(len(table), -1, 2)
    centres, sizes = points[:, 0], points[:, 1]
    if not ((sizes > 0) & (np.abs(centres - 0.5) + sizes / 2 <= MAX_BOX_REACH)).all():
        return False
    # A polygon's first edge is short, and a rotated box's diagonals bisect each other.
    is_quadrilateral = points.shape[1] == 4
    residuals = centres - sizes + (points[:, 2] - points[:, 3] if is_quadrilateral else 0)
    limits = np.hypot.reduce(np.ptp(points, axis=1), axis=1) / (4 if is_quadrilateral else 2)
    return bool(points.shape[1] == 3 or (np.hypot.reduce(residuals, axis=1) > limits).mean() > 0.5)


def _tabulate_long_rows(rows: Iterable[list[float]]) -> Array:
    """Return the rows that have more than a box and a score, or none if their lengths differ."""
    long_rows = [row for row in rows if len(row) > 6]
    is_table = len(set(map(len, long_rows))) == 1
    return np.asarray(
        np.nan_to_num(long_rows if is_table else [], nan=MAX_VALUE).clip(-MAX_VALUE, MAX_VALUE)
    )


def _has_keypoints(table: Array) -> bool:
    """Return whether the rows have points inside a box, whose size would be a stray vertex."""
    if not len(table):
        return False
    centres, sizes = table[:, None, 1:3], table[:, None, 3:5]
    for value_count in 2, 3:  # the third is a keypoint's visibility
        point_count = (table.shape[1] - 5) // value_count
        values = table[:, 5 : 5 + point_count * value_count]
        points = values.reshape(len(table), point_count, value_count)[..., :2]
        points = np.where(points.any(axis=2, keepdims=True), points, centres)  # 0, 0 is unseen
        if point_count and (np.abs(points - centres) <= MAX_KEYPOINT_OFFSET * sizes).all():
            points = np.concatenate([centres, points], axis=1)
            low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
            distances = np.hypot.reduce(sizes - np.clip(sizes, low, high), axis=2)
            if (distances > 1.01 * np.hypot.reduce(high - low, axis=2)).any():
                return True
    return False


def _remove_track_ids(rows: Rows, file: InputFile) -> None:
    """Ultralytics' tracker writes an id, from 1, after the confidence."""
    if not all(len(row) % 2 and row[-1] >= 1 and row[-1].is_integer() for row in rows.values()):
        return
    has_pixels = any(max(row[1:-1]) > MAX_NORMALISED_COORDINATE for row in rows.values())
    # A polygon may end at the image's edge, at 1, but is rarely a triangle.
    if not has_pixels and any(len(row) == 7 or row[-1] > 1 for row in rows.values()):
        file.reject_as_labels("its lines end in a confidence and a track id")
        for row in rows.values():
            row.pop()


def _load_names_file(file: InputFile) -> NamesFile:
    paths = file.file_set.find_names_files(file.path)
    if not paths:
        return NamesFile([])
    names_files = [read_names_file(path, file.file_set.names_files[path]) for path in paths]
    names = names_files[0].names
    if any(other.names != names for other in names_files):
        raise ValueError(
            f"the class names in {' and '.join(paths)} differ. Copy the right file to data.yaml "
            "or classes.txt"
        )
    return next((other for other in names_files if other.keypoint_shape), names_files[0])


def _list_standard_names_file(file: InputFile) -> list[bytes]:
    paths = file.file_set.find_names_files(file.path, only_standard=True)
    return [file.file_set.names_files[path] for path in paths]


def _list_other_names_files(file: InputFile) -> list[bytes]:
    paths = file.file_set.find_names_files(file.path)
    return [
        file.file_set.names_files[path]
        for path in paths
        if posixpath.basename(path) not in STANDARD_NAMES
    ]


YOLO = LabelFormat(
    "yolo",
    "YOLO",
    (".txt",),
    _read_file,
    matches_file=_is_yolo,
    list_classes=lambda file: list(_load_names_file(file).names),
    has_class_indices=True,
    list_dependencies=_list_other_names_files,
    has_file_per_image=True,
    list_sidecars=_list_standard_names_file,
)
