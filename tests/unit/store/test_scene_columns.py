"""The names and types of the scenes' columns in detection files."""

import pytest

from alround.core.scene_columns import RowPacker
from alround.store.scene_columns import build_scene_arrays, infer_scene_columns
from testkit.factories import make_scene


def build_columns(*rows):
    packer = RowPacker()
    scenes = [make_scene("a/b.tif", 1, 1, row=packer.pack(row)) for row in rows]
    arrays = build_scene_arrays(scenes, infer_scene_columns(scenes, {"id", "score"}))
    return {name: (str(array.type), array.to_pylist()) for name, array in arrays.items()}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", -2], ("int64", [1, -2])),
        (["1", "2.5", float("nan")], ("double", [1.0, 2.5, None])),
        (["007", "8"], ("string", ["007", "8"])),
        (["1e3", 8], ("string", ["1e3", "8"])),
        ([2**53 + 1, 1.5], ("string", ["9007199254740993", "1.5"])),
        ([True, False], ("bool", [True, False])),
        ([True, 1], ("string", ["true", "1"])),
        ([["é", 1], b"\xff"], ("string", ['["é", 1]', None])),
    ],
)
def test_column_has_the_one_type_that_keeps_every_value(values, expected):
    assert build_columns(*({"value": value} for value in values)) == {"value": expected}


def test_clashing_name_gets_an_unused_prefix():
    columns = build_columns({"id": "a", "scene_id": "b", "score": "c"})
    assert {name: values[0] for name, (_, values) in columns.items()} == {
        "scene_scene_id": "a",
        "scene_id": "b",
        "scene_score": "c",
    }


def test_folder_is_a_column_only_if_the_table_sets_it():
    assert list(build_columns({"folder": "a", "site": "x"})) == ["site"]
    assert list(build_columns({"folder": "other", "site": "x"})) == ["folder", "site"]


def test_packed_row_takes_little_more_than_what_differs():
    packer = RowPacker()
    row = {f"property {index}": f"value {index}" for index in range(40)}
    packer.pack(row)
    packed = packer.pack(row | {"property 7": "another"})
    assert packed.unpack() == row | {"property 7": "another"}
    assert len(packed.content) < 50
