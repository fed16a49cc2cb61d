import json
import subprocess
import sys
from pathlib import Path

import pytest

from testkit.factories import make_coco
from testkit.web import make_stac_item
from tests.support import fuzzing


def make_label_studio_export(**annotation_fields):
    return [{"data": {"image": "a.tif"}, "annotations": [{"result": [], **annotation_fields}]}]


def make_coco_with_window(window):
    coco = make_coco({"a.tif": []})
    coco["images"][0]["labelled_windows"] = [window]
    return coco


ASSETS = {"image": {"href": "../a.tif"}}
# The fuzzer found these. Each caused a traceback, or a request to S3.
REGRESSION_CASES = [
    ("archive", "t.csv", b"href\n/a.tif\n"),
    ("archive", "t.csv", b"href\n\0/a.tif\n"),
    ("archive", "t.parquet", b"PAR1\xff\xff\xff\xff\4\0\0\0PAR1"),
    ("archive", "c.json", {"links": True}),
    ("archive", "c.json", {"links": [{"rel": "child", "href": ""}]}),
    ("archive", "c.json", {"features": 1e308}),
    ("archive", "c.json", {"links": [{"rel": [1], "href": "x"}]}),
    ("archive", "c.json", {"links": [{"rel": "item", "href": "x" * 300}]}),
    ("archive", "i.json", make_stac_item("a", ASSETS, **{"proj:epsg": float("inf")})),
    ("labels", "s.json", make_label_studio_export(lead_time=["a"])),
    ("labels", "s.json", make_label_studio_export(updated_at="\ud800")),
    ("labels", "c.json", make_coco_with_window([0, 0, 10**30, 5])),
    ("labels", "a.xml", b'<?xml version="1.0" encoding="inf-8"?><annotations/>'),
    ("predictions", "p.json", {"features": [{"geometry": None, "properties": [1]}]}),
]


@pytest.fixture
def directory(tmp_path):
    fuzzing.write_referenced_files(tmp_path)
    return tmp_path


@pytest.mark.parametrize(("kind", "file_name", "content"), REGRESSION_CASES)
def test_malformed_file_raises_input_error(directory, kind, file_name, content):
    assert not fuzzing.is_accepted(directory, kind, file_name, content)


@pytest.mark.parametrize("name", ["coco.json", "map.geojson"])
def test_class_name_that_cannot_be_stored_raises_input_error(directory, name):
    content = json.dumps(fuzzing.make_label_samples()[name]).replace("tree", "\\ud800")
    assert not fuzzing.is_accepted(directory, "labels", name, content.encode(), classes=[])


def test_unused_class_name_that_cannot_be_stored_raises_input_error(directory):
    content = make_coco({"a.tif": [(1, 2, 30, 20)]}, ["tree", "\ud800"])
    assert not fuzzing.is_accepted(directory, "labels", "c.json", content, classes=[])


def test_stac_item_with_infinite_bbox_is_accepted(directory):
    item = make_stac_item("a", ASSETS, **{"proj:transform": [0] * 6})
    item["bbox"] = [0, 0, 1, float("inf")]
    assert fuzzing.is_accepted(directory, "archive", "i.json", item)


def test_mutated_files_raise_only_input_errors():
    command = [sys.executable, "-m", "tests.support.fuzzing", "700", "seed"]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
