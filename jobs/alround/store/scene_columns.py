"""Gives the scenes' columns one name and type each, so that all detection files share a schema."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from alround.core.scene_columns import CellValue
from alround.core.scenes import Scene

CLASH_PREFIX = "scene_"
# Only numbers in their plain spelling, so that an identifier such as 007 or 1e3 stays text.
NUMBER_PATTERN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
MAX_EXACT_INTEGER = 2**53  # in a float64, and in JSON
ARROW_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "text": pa.string()}


class SceneColumn(NamedTuple):
    key: str  # in the scene's row
    name: str  # in the detection files
    type_name: str  # a key of `ARROW_TYPES`


def infer_scene_columns(
    scenes: Iterable[Scene], reserved_names: Collection[str]
) -> list[SceneColumn]:
    """Return the columns that any of `scenes` has, sorted by key."""
    type_names: dict[str, set[str]] = defaultdict(set)
    has_own_folder = False
    for scene in scenes:
        row = unpack_row(scene)
        for key, value in row.items():
            type_names[key].add(_infer_type_name(value))
        has_own_folder |= row.get("folder") not in (None, posixpath.dirname(scene.name))
    if not has_own_folder:  # the listing adds it, and it repeats the start of `scene`
        type_names.pop("folder", None)
    taken_names = {*reserved_names, *type_names, ""}
    columns = []
    for key, names in sorted(type_names.items()):
        name = key
        if key in reserved_names or not key:
            while name in taken_names:
                name = CLASH_PREFIX + name
            taken_names.add(name)
        common_name = "float" if names == {"int", "float"} else "text"
        columns.append(SceneColumn(key, name, names.pop() if len(names) == 1 else common_name))
    return columns


def build_scene_arrays(
    scenes: Sequence[Scene], columns: Sequence[SceneColumn]
) -> dict[str, pa.Array]:
    """Return an array for each of `columns` by name, with a row for each scene."""
    rows = list(map(unpack_row, scenes))
    return {
        name: pa.array([_convert_cell(row.get(key), kind) for row in rows], ARROW_TYPES[kind])
        for key, name, kind in columns
    }


def unpack_row(scene: Scene) -> dict[str, CellValue]:
    return scene.source.row.unpack() if scene.source.row else {}


def _infer_type_name(value: CellValue) -> str:
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, float):
        return "float"
    match = NUMBER_PATTERN.fullmatch(str(value))
    if not match or abs(float(value)) >= MAX_EXACT_INTEGER:
        return "text"
    return "float" if match[2] else "int"


def _convert_cell(value: CellValue | None, type_name: str) -> CellValue | None:
    if value is None or type_name == "bool":
        return value
    if type_name == "text":
        return value if isinstance(value, str) else json.dumps(value)
    return int(value) if type_name == "int" else float(value)
