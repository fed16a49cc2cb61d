"""The labels of a project that the released code wrote, under format 2's rules."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from alround.workflows.export.datasets import collect_labels
from alround.workflows.status import list_imports, load_project_status
from testkit.factories import make_context
from tests.support.rounds import to_coco

FIXTURE = Path(__file__).parents[1] / "formats/v1"
EXPECTED = json.loads((FIXTURE / "expected.json").read_bytes())
CLASSES = yaml.safe_load((FIXTURE / "two.yaml").read_bytes())["spec"]["classes"]
LABELLED_SCENE = next(name for name, boxes in EXPECTED["labels"].items() if boxes)


@pytest.fixture
def directory(tmp_path):
    shutil.copytree(FIXTURE / "bucket", tmp_path, dirs_exist_ok=True)
    return tmp_path


def make_round(directory, **fields):
    archive = {"uri": "archive", "crs": "EPSG:32611"}
    return make_context(directory, "three", **{"archive": archive, "classes": CLASSES} | fields)


def export_boxes(directory, **fields):
    """Return each labelled scene's boxes."""
    coco = to_coco(collect_labels(make_round(directory, **fields)))
    return {
        image["file_name"]: [
            box["bbox"] for box in coco["annotations"] if box["image_id"] == image["id"]
        ]
        for image in coco["images"]
    }


def get_expected_boxes():
    return {name: [box["bbox"] for box in boxes] for name, boxes in EXPECTED["labels"].items()}


def read_project_files(directory):
    return {path: path.read_bytes() for path in directory.glob("project/**/*") if path.is_file()}


def test_migration_keeps_every_label(directory):
    export_boxes(directory)
    assert export_boxes(directory) == get_expected_boxes()


def test_migration_keeps_every_tile_state(directory):
    export_boxes(directory)
    status = load_project_status(make_round(directory))
    assert status.tiles.model_dump() == EXPECTED["status"]["tiles"]


def test_migration_changes_no_original_file(directory):
    original_files = read_project_files(directory)
    export_boxes(directory)
    assert original_files.items() <= read_project_files(directory).items()


def test_migrated_labels_follow_a_renamed_scene(directory):
    export_boxes(directory)
    scene = directory / "archive" / LABELLED_SCENE
    for suffix in ".png", ".pgw":
        scene.with_suffix(suffix).rename(scene.with_name(f"renamed{suffix}"))
    boxes = export_boxes(directory)
    assert boxes["renamed.png"] == get_expected_boxes()[LABELLED_SCENE]
    assert LABELLED_SCENE not in boxes


def test_scene_replaced_before_migration_gets_no_labels(directory):
    world_file = (directory / "archive" / LABELLED_SCENE).with_suffix(".pgw")
    *coefficients, northing = world_file.read_text().split()
    world_file.write_text("\n".join([*coefficients, str(float(northing) + 100_000)]))
    boxes = export_boxes(directory)
    assert boxes[f"{LABELLED_SCENE}@format-1"] == get_expected_boxes()[LABELLED_SCENE]
    assert LABELLED_SCENE not in boxes


def test_format_1_tiles_are_not_negatives_for_a_new_class(directory):
    coco = to_coco(collect_labels(make_round(directory, classes=[*CLASSES, "crane"])))
    assert {tuple(image["not_exhaustive_category_ids"]) for image in coco["images"]} == {(3,)}


def test_format_1_import_is_listed_with_its_boxes(directory):
    (row,) = list_imports(make_round(directory))
    assert row.boxes_added == EXPECTED["status"]["boxes"]


def test_format_1_import_can_be_withdrawn(directory):
    assert export_boxes(directory, withdrawImports=[0]) == {}
