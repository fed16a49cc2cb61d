"""Fuzzes the readers of labels, predictions and catalogues.

Each mutated file must be accepted or raise `InputError`, within a time and a memory limit.
Run `python -m tests.support.fuzzing CASE_COUNT SEED`. It prints a line for each distinct failure.
"""

import io
import json
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from alround.detectors.predictions import read_prediction_file
from alround.errors import InputError
from alround.labels.formats.coco_writer import write_coco
from alround.reporting.plan import format_plan
from alround.stages.labels import build_class_names
from alround.workflows.export.datasets import collect_labels
from alround.workflows.plan import plan_round
from alround.workflows.project_state import load_catalogue
from testkit.factories import GEOREFERENCING, make_coco, make_context, make_noise, write_raster
from testkit.web import make_stac_item
from tests.support.label_samples import OTHER_LABELS, ROTATED_LABELS, ROTATED_PREDICTIONS

TIMEOUT_SECONDS = 10
MAX_MEMORY_BYTES = 2 << 30
JSON_VALUES = [
    *(None, True, 0, -1, 0.5, 10**9, 10**30, 1e308, -1e308, 1e-320, float("nan"), float("inf")),
    *("", " ", "x", "1", "é", "\0", "\ud800", "x" * 300, "../a.tif"),
    *([], [[]], [None], [1], [1, 2, 3], ["a"] * 4, [0] * 6, [1e308] * 6, {}, {"a": None}),
]
TOKENS = [b"", b"nan", b"inf", b"-1", b"0", b"1e999", b"9" * 30, b"\0", b"\xff", b'"', b"\n", b","]
TOKEN_PATTERN = re.compile(rb"[\w.]+|[^\w.]|$")

VOC_XML = (
    b"<annotation><filename>a.tif</filename><size><width>120</width><height>100</height></size>"
    b"<object><name>tree</name><bndbox><xmin>2</xmin><ymin>3</ymin><xmax>40</xmax>"
    b"<ymax>50</ymax></bndbox><attributes><attribute><name>rotation</name><value>5</value>"
    b"</attribute></attributes></object></annotation>"
)
CVAT_XML = (
    b'<?xml version="1.0" encoding="utf-8"?><annotations>'
    b"<meta><task><labels><label><name>tree</name></label></labels></task></meta>"
    b'<image name="a.tif" width="120" height="100"><tag label="reviewed"/>'
    b'<box label="tree" xtl="1" ytl="2" xbr="30" ybr="40" rotation="5"/>'
    b'<polygon label="tree" points="1,2;30,4;9,40"/></image></annotations>'
)


def _make_geojson():
    ring = [[-117.1, 34.3], [-116.9, 34.3], [-116.9, 34.4], [-117.1, 34.4], [-117.1, 34.3]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    properties = {"class": "tree", "score": 0.5}
    feature = {"type": "Feature", "geometry": geometry, "properties": properties}
    return {"type": "FeatureCollection", "features": [feature]}


def make_label_samples():
    """Return a valid label file of each format, by file name."""
    coco = make_coco({"a.tif": [(1, 2, 30, 20)]}, ["tree", "ship"])
    coco["images"][0] |= {"width": 120, "height": 100, "labelled_windows": [[0, 0, 120, 100]]}
    coco["images"][0] |= {"date_captured": 0, "not_exhaustive_category_ids": [2]}
    coco["annotations"][0] |= {"iscrowd": 0, "attributes": {"rotation": 5}, "segmentation": []}

    box = {"x": 1, "y": 2, "width": 30, "height": 20, "rotation": 3, "rectanglelabels": ["tree"]}
    polygon = {"points": [[1, 2], [30, 4], [9, 40]], "polygonlabels": ["tree"]}
    size = {"original_width": 120, "original_height": 100}
    annotation = {
        "result": [{"id": "0", "value": box, **size}, {"id": "1", "value": polygon, **size}],
        "lead_time": 2,
        "updated_at": "2024-01-01",
        "was_cancelled": False,
    }
    results_without_box = [
        {"id": "2", "type": "choices", "value": {"choices": ["cloudy"]}},
        {"id": "3", "type": "brushlabels", "value": {"rle": [1]}},
    ]
    annotations = [annotation | {"id": 1, "result": results_without_box}, annotation | {"id": 2}]

    zip_buffer = io.BytesIO()
    with zipfile.ZipFile(zip_buffer, "w") as zip_file:
        zip_file.writestr(zipfile.ZipInfo("a.xml"), VOC_XML, zipfile.ZIP_DEFLATED)
    return {
        "coco.json": coco,
        "studio.json": [{"data": {"image": "a.tif"}, "annotations": annotations}],
        "map.geojson": _make_geojson(),
        "a.xml": VOC_XML,
        "a.zip": zip_buffer.getvalue(),
        "cvat.xml": CVAT_XML,
        "a.txt": b"0 0.5 0.5 0.2 0.2\n0 0.1 0.1 0.3 0.1 0.3 0.3 0.1 0.3\n",
        "A.txt": b"gsd:0.5\n1 2 30 2 30 40 1 40 tree 0\n",
    }


def _make_archive_samples():
    bands = [{"common_name": name, "nodata": 0} for name in ("red", "green", "blue")]
    asset = {"href": "../a.tif", "roles": ["data"], "type": "image/tiff", "eo:bands": bands}
    item = make_stac_item("a", {"image": asset}, platform="p")
    item["bbox"] = [-117.1, 34.3, -116.9, 34.4]
    links = [{"rel": "item", "href": "../item.json"}, {"rel": "child", "href": "catalog.json"}]
    parquet_buffer = io.BytesIO()
    pq.write_table(pa.table({"href": ["../a.tif"], "date": ["2020-01-02"]}), parquet_buffer)
    return {
        "items.json": {"type": "FeatureCollection", "features": [item], "links": []},
        "catalog.json": {"stac_version": "1.0.0", "links": links},
        "t.csv": b"href,date,cloud,proj:epsg\n../a.tif,2020-01-02,5,32611\n",
        "t.parquet": parquet_buffer.getvalue(),
    }


def _make_samples():
    """Return `(kind, file_name, content)` for a valid file of each format."""
    detection = {"image_id": "a.tif", "category_id": 1, "bbox": [1, 2, 30, 20], "score": 0.5}
    samples_by_kind = {
        "labels": make_label_samples(),
        "archive": _make_archive_samples(),
        "predictions": {"results.json": [detection], "detections.geojson": _make_geojson()},
    }
    return [
        (kind, file_name, content)
        for kind, samples in samples_by_kind.items()
        for file_name, content in samples.items()
    ] + [
        (kind, file_name, content.encode() if isinstance(content, str) else content)
        for kind, samples in [
            ("labels", ROTATED_LABELS | OTHER_LABELS),
            ("predictions", ROTATED_PREDICTIONS),
        ]
        for file_name, content in samples.values()
    ]


def _mutate_bytes(content, rng):
    for _ in range(rng.randint(1, 2)):
        start, end = rng.choice([match.span() for match in TOKEN_PATTERN.finditer(content)])
        replacement = rng.choice([*TOKENS, rng.randbytes(end - start), content[start:end] * 50])
        suffix = content[end:] if rng.random() < 0.95 else b""
        content = content[:start] + replacement + suffix
    return content


def _mutate_json(document, rng):
    root = [_copy_json(document)]  # in a list, so that the entire document can be replaced
    for _ in range(rng.randint(1, 2)):
        parent, key = rng.choice(list(_iter_members(root)))
        if parent is not root and rng.random() < 0.15:
            del parent[key]
        else:
            parent[key] = _copy_json(rng.choice(JSON_VALUES))
    return json.dumps(root[0]).encode()


def _copy_json(document):
    """Unlike `deepcopy`, this gives each reference to a shared object its own copy."""
    return json.loads(json.dumps(document))


def _iter_members(node):
    """Yield `(parent, key)` for every value nested in `node`."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _iter_members(node[key])


def write_referenced_files(directory):
    """Write the scene, labelled area and STAC item that the samples refer to."""
    write_raster(directory / "a.tif", make_noise(), **GEOREFERENCING)
    (directory / "area.geojson").write_text(json.dumps(_make_geojson()))
    (directory / "item.json").write_text(json.dumps(make_stac_item("a")))


def is_accepted(directory, kind, file_name, content, classes=("tree",)):
    """Read bytes or a JSON document as a command would. Return False on `InputError`."""
    with tempfile.TemporaryDirectory(dir=directory) as case_directory:
        path = Path(case_directory, file_name)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        fields = {
            "project": f"{case_directory}/project",
            "cache": "cache",
            "classes": list(classes),
        }
        fields["archive"] = {"uri": str(path) if kind == "archive" else "a.tif"}
        if kind == "labels":
            area = {"area": "area.geojson"} if file_name.endswith("geojson") else {}
            fields["aliases"] = {"car": "tree"} if fields["classes"] else {}  # VisDrone's class
            fields["labels"] = [{"uri": str(path), **area}]
        context = make_context(directory, **fields)
        try:
            if kind == "predictions":
                catalogue = load_catalogue(context, [], cache_headers=True)
                class_names = build_class_names(context.spec, [])
                read_prediction_file(str(path), None, directory, catalogue, [], class_names)
            elif kind == "labels":
                dataset = collect_labels(context)
                write_coco(dataset.images, dataset.classes, is_model_output=False)
            else:
                format_plan(plan_round(context)).encode(errors="backslashreplace")
        except InputError:
            return False
        if kind == "labels":  # every later run resolves the stored import, and must not fail
            collect_labels(context)
    return True


def _raise_timeout(*_):
    # Not an Exception, so that no handler in the product can catch it.
    raise KeyboardInterrupt(f"timed out after {TIMEOUT_SECONDS} s")


def _format_failure(error):
    """Return the innermost line of the product in the traceback, and the error's type."""
    frames = traceback.extract_tb(error.__traceback__)
    product_frames = [frame for frame in frames if "/alround/" in frame.filename]
    frame = (product_frames or frames)[-1]
    return f"{Path(frame.filename).name}:{frame.lineno} {type(error).__name__}"


def run_cases(directory, case_count, seed):
    """Read `case_count` mutated files, and return the distinct failures."""
    write_referenced_files(directory)
    samples = _make_samples()
    for kind, file_name, sample in samples:
        assert is_accepted(directory, kind, file_name, sample), file_name
    rng = random.Random(seed)
    failures = set()
    for case_index in range(case_count):
        kind, file_name, sample = samples[case_index % len(samples)]
        mutate = _mutate_bytes if isinstance(sample, bytes) else _mutate_json
        content = mutate(sample, rng)
        # With no spec.classes, a label file's own class names are stored as the project's.
        classes = rng.choice([["tree"], []]) if kind == "labels" else ["tree"]
        signal.alarm(TIMEOUT_SECONDS)
        try:
            is_accepted(directory, kind, file_name, content, classes)
        except (Exception, KeyboardInterrupt) as error:
            failure = _format_failure(error)
            if failure not in failures:
                failures.add(failure)
                print(failure, repr(str(error)[:100]), file_name, content, flush=True)
        signal.alarm(0)
    return failures


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    signal.signal(signal.SIGALRM, _raise_timeout)
    with tempfile.TemporaryDirectory() as temporary_directory:
        sys.exit(bool(run_cases(Path(temporary_directory), int(sys.argv[1]), sys.argv[2])))
