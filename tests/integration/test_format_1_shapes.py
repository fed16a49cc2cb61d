"""Format 1 kept only the bounds of a rotated box. Reading its file again restores the shape."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

from alround.hashing import hash_bytes, hash_values
from alround.store.checksums import compute_checksums
from alround.workflows.export.datasets import collect_labels
from testkit.factories import make_coco, make_context

FIXTURE = Path(__file__).parents[1] / "formats/v1/bucket"
SCENE, CLASS_NAME = "20.png", "ship"
SHIP = shapely.Polygon([(20, 10), (60, 50), (50, 60), (10, 20)])
DOTA_FILE = b"20 10 60 50 50 60 10 20 ship 0\n"


@pytest.fixture
def directory(tmp_path):
    """The released project, with a second import as format 1 stored it for `DOTA_FILE`."""
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "labelTxt").mkdir()
    (tmp_path / "labelTxt/20.txt").write_bytes(DOTA_FILE)
    released = pq.read_table(tmp_path / "project/readings/000000.parquet")
    row = {"scene": SCENE, "window": [0, 0, 96, 96], "xyxy": list(SHIP.bounds)}
    row |= {"classes": [CLASS_NAME], "crowds": [False], "annotation": "", "seconds": None}
    row |= {"source": "labelTxt", "file": "20.txt"}
    table = pa.Table.from_pylist([released.to_pylist()[0] | row], released.schema)
    digest = hash_values([hash_bytes(DOTA_FILE)], "20.txt")
    metadata = {
        "format_version": "1",
        "checksums": json.dumps(compute_checksums(table)),
        "files": json.dumps([["labelTxt", "20.txt", digest, "", 0]]),
    }
    path = tmp_path / "project/readings/000001.parquet"
    pq.write_table(table.replace_schema_metadata(metadata), path)
    return tmp_path


def export_scene(directory, *source_uris):
    archive = {"uri": "archive", "crs": "EPSG:32611"}
    labels = [{"uri": uri} for uri in source_uris]
    dataset = collect_labels(make_context(directory, "three", archive=archive, labels=labels))
    (image,) = (image for image in dataset.images if image.file_name == SCENE)
    return image.boxes.to_polygons()


def test_format_1_import_has_only_bounds_until_its_source_is_listed(directory):
    (shape,) = export_scene(directory)
    assert shape.equals(SHIP.envelope)


def test_reading_a_format_1_file_again_restores_its_shapes_permanently(directory):
    export_scene(directory, "labelTxt")
    (shape,) = export_scene(directory)
    assert shape.equals(SHIP)


def test_reading_a_format_1_file_again_keeps_a_later_correction(directory):
    coco = make_coco({SCENE: [(1, 2, 30, 40)]}, [CLASS_NAME])
    (directory / "corrected.json").write_text(json.dumps(coco))
    export_scene(directory, "corrected.json")
    (shape,) = export_scene(directory, "labelTxt", "corrected.json")
    assert shape.bounds == (1, 2, 31, 42)
