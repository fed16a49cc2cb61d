"""Rotated and polygon pre-labels go out to annotation tools, and come back."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely

from alround.labels.formats.label_studio_writer import (
    Controls,
    adapt_task,
    add_classes,
    build_config,
    find_controls,
)
from testkit.annotations import add_cvat_tag, submit_tasks
from testkit.factories import make_noise, write_raster
from tests.support.published_batch import (
    CLASSES,
    PublishedBatch,
    compute_shape_iou,
    make_rotated_box,
)

SHAPES = [
    make_rotated_box(50, 40, 60, 14, 30),
    shapely.box(100, 10, 140, 40),
    make_rotated_box(190, 60, 60, 16, -50),  # over the tile's edge
    shapely.Polygon([(10, 80), (40, 75), (45, 110), (12, 100)]),
    shapely.Point(80, 90).buffer(20, 3) - shapely.Point(80, 90).buffer(9, 2),
    shapely.MultiPolygon([shapely.box(110, 70, 120, 80), shapely.box(135, 90, 150, 110)]),
]
GEOMETRIES = ["box", "rotated", "polygon"]


@pytest.fixture
def batch(tmp_path):
    write_raster(tmp_path / "archive/a.tif", make_noise(3, 120, 200))
    return PublishedBatch(tmp_path, 1, tileSize=200)


def read_tasks(batch):
    return json.loads((batch.round_directory / "label-studio/tasks.json").read_text())


def read_cvat(batch):
    return ElementTree.parse(batch.round_directory / "cvat/annotations.xml").getroot()


def read_coco_export(batch, file_name="coco.json"):
    """Return the file as a tool exports it, without alround's mark."""
    return json.loads((batch.round_directory / file_name).read_text()) | {"info": {}}


def import_content(batch, content, **source):
    if isinstance(content, ElementTree.Element):
        content = ElementTree.tostring(content)
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    (batch.directory / "export").write_bytes(content)
    return batch.import_labels(uri="export", **source)


REVIEWED_EXPORTS = {
    "label-studio": lambda batch: submit_tasks(read_tasks(batch)),
    "cvat": lambda batch: add_cvat_tag(ElementTree.tostring(read_cvat(batch))),
    "coco": read_coco_export,
}


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("tool", REVIEWED_EXPORTS)
def test_accepted_prelabels_keep_their_shapes(batch, tool, geometry):
    batch.publish([SHAPES], geometry)
    labels = import_content(batch, REVIEWED_EXPORTS[tool](batch), finished=True)
    assert compute_shape_iou(batch.get_shapes(labels, 0), SHAPES).min() > 0.995


@pytest.mark.parametrize("tool", ["label-studio", "cvat"])
def test_random_rotated_boxes_keep_their_shapes(batch, tool):
    limits = [0, 0, 8, 8, -180], [200, 120, 250, 40, 180]
    shapes = [make_rotated_box(*row) for row in np.random.default_rng(0).uniform(*limits, (200, 5))]
    batch.publish([shapes], "rotated")
    labels = import_content(batch, REVIEWED_EXPORTS[tool](batch))
    assert compute_shape_iou(batch.get_shapes(labels, 0), shapes).min() > 0.99


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("read_export", [read_cvat, read_coco_export])
def test_untouched_prelabels_stay_pending(batch, read_export, geometry):
    batch.publish([SHAPES], geometry)
    assert batch.list_states(import_content(batch, read_export(batch))) == ["pending"]


def test_untouched_prelabels_reduced_to_bounds_stay_pending(batch):
    batch.publish([SHAPES], "rotated")
    coco = read_coco_export(batch)
    for annotation, (left, top, right, bottom) in zip(
        coco["annotations"], shapely.bounds(SHAPES).tolist(), strict=True
    ):
        annotation |= {"bbox": [left, top, right - left, bottom - top], "segmentation": []}
    assert batch.list_states(import_content(batch, coco)) == ["pending"]


def test_untouched_prelabels_split_into_parts_stay_pending(batch):
    batch.publish([[SHAPES[0], *SHAPES[5].geoms]], "polygon")
    root = read_cvat(batch)
    batch.publish([[SHAPES[0], SHAPES[5]]], "polygon")
    assert batch.list_states(import_content(batch, root)) == ["pending"]


def test_untouched_outlines_of_upright_prelabels_stay_pending(batch):
    outline = shapely.Point(50, 50).buffer(15, 2)
    batch.publish([[shapely.box(30, 30, 70, 70)]], "box", "unclassified", [[outline]])
    labels = import_content(batch, read_coco_export(batch, "coco-polygons.json"))
    assert batch.list_states(labels) == ["pending"]


def test_cvat_angle_with_the_same_bounds_counts_as_an_edit(batch):
    batch.publish([SHAPES], "rotated")
    root = read_cvat(batch)
    root.find("image/box").set("rotation", "330")
    assert batch.list_states(import_content(batch, root)) == ["labelled"]


def test_cvat_vertex_within_the_same_bounds_counts_as_an_edit(batch):
    batch.publish([SHAPES[1:2]], "polygon")
    root = read_cvat(batch)
    root.find("image/polygon").set("points", "100,10;140,10;140,40;108,32")
    assert batch.list_states(import_content(batch, root)) == ["labelled"]


def test_coco_angle_with_the_same_bounds_counts_as_an_edit(batch):
    batch.publish([SHAPES], "rotated")
    coco = read_coco_export(batch)
    corners = shapely.get_coordinates(make_rotated_box(50, 40, 60, 14, -30))[:4]
    coco["annotations"][0]["segmentation"] = [corners.ravel().tolist()]
    assert batch.list_states(import_content(batch, coco)) == ["labelled"]


def test_coco_vertex_counts_as_an_edit(batch):
    batch.publish([SHAPES], "polygon")
    coco = read_coco_export(batch)
    coco["annotations"][3]["segmentation"] = [[10, 80, 40, 75, 45, 110, 20, 95]]
    assert batch.list_states(import_content(batch, coco)) == ["labelled"]


def test_cvat_box_is_unrotated_with_a_positive_angle_about_its_centre(batch):
    batch.publish([[make_rotated_box(50, 40, 60, 14, -30)]], "rotated")
    box = read_cvat(batch).find("image/box")
    values = [float(box.get(name)) for name in ("xtl", "ytl", "xbr", "ybr", "rotation")]
    assert values == [20, 33, 80, 47, 330]


def test_label_studio_box_is_rotated_about_its_corner(batch):
    batch.publish([[shapely.Polygon([(40, 30), (80, 60), (74, 68), (34, 38)])]], "rotated")
    (result,) = read_tasks(batch)[0]["predictions"][0]["result"]
    values = [result["value"][name] for name in ("x", "y", "width", "height", "rotation")]
    assert values == pytest.approx([20, 25, 25, 100 * 10 / 120, 36.87], abs=0.01)


def test_label_studio_pivot_of_a_box_over_the_edge_is_inside_the_tile(batch):
    batch.publish([[make_rotated_box(5, 5, 60, 16, 40)]], "rotated")
    (result,) = read_tasks(batch)[0]["predictions"][0]["result"]
    assert min(result["value"]["x"], result["value"]["y"]) >= 0


@pytest.mark.parametrize(
    ("geometry", "shapes", "expected"),
    [
        ("box", SHAPES[1:2], {"RectangleLabels": "false"}),
        ("rotated", [], {"RectangleLabels": "true"}),
        ("polygon", SHAPES, {"PolygonLabels": None}),
        ("box", SHAPES, {"RectangleLabels": "true", "PolygonLabels": None}),
    ],
)
def test_config_has_the_controls_that_the_round_needs(batch, geometry, shapes, expected):
    batch.publish([shapes], geometry)
    view = ElementTree.parse(batch.round_directory / "label-studio/config.xml")
    assert {tag.tag: tag.get("canRotate") for tag in view.iterfind("*[@toName]")} == expected


def test_add_classes_with_controls_is_idempotent():
    controls = Controls(("RectangleLabels", "PolygonLabels"), can_rotate=True)
    config = add_classes(build_config(CLASSES), CLASSES, "project", controls)
    assert add_classes(config, CLASSES, "project", controls) == config


def test_add_classes_keeps_rotation_for_an_upright_round():
    config = build_config(CLASSES, Controls(can_rotate=True))
    assert add_classes(config, CLASSES, "project") == config


def test_adapt_task_names_the_control_of_each_shape(batch):
    batch.publish([SHAPES[2:4]], "rotated")
    tasks = read_tasks(batch)
    config = """<View><Image name="img" value="$url"/>
        <PolygonLabels name="label" toName="img"><Label value="Ship"/></PolygonLabels></View>"""
    config = add_classes(config, CLASSES, "project", find_controls("rotated", tasks))
    results = adapt_task(tasks[0], config, None)["predictions"][0]["result"]
    assert [(r["from_name"], r["to_name"], r["value"][r["type"]]) for r in results] == [
        ("label_", "img", ["Ship"]),
        ("label", "img", ["Ship"]),
    ]
