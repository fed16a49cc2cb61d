"""Rotated and polygon pre-labels in Label Studio's editor, on tiles that are not square."""

import io
import json
from typing import NamedTuple

import numpy as np
import pytest
import shapely
from PIL import Image
from shapely.affinity import rotate

from alround.labels.label_studio_client import LabelStudioClient
from alround_specs.launch import TOKEN_VARIABLE
from testkit.factories import make_noise, write_raster
from tests.browser.annotator import Annotator
from tests.support.published_batch import (
    CLASSES,
    PublishedBatch,
    compute_shape_iou,
    make_rotated_box,
)

WIDTH, HEIGHT = 400, 240
SHAPES = {
    "rotated": make_rotated_box(110, 110, 110, 30, 30),
    "polygon": shapely.Polygon([(200, 30), (250, 20), (265, 65), (232, 50), (205, 75)]),
    "over the right edge": make_rotated_box(385, 120, 90, 24, -60),
    "over a corner": make_rotated_box(12, 14, 70, 22, 40),
    "longer than the tile": make_rotated_box(300, 120, 300, 10, 100),
    "upright": shapely.box(20, 190, 70, 225),
    "quadrilateral over the edge": shapely.Polygon([(90, 205), (140, 200), (150, 255), (85, 245)]),
    "hole": shapely.Point(195, 190).buffer(30, 3) - shapely.Point(195, 190).buffer(14, 2),
    "two parts": shapely.MultiPolygon(
        [make_rotated_box(205, 115, 30, 16, 20), make_rotated_box(250, 130, 30, 16, 70)]
    ),
}
GEOMETRIES = ["rotated", "polygon"]
MOVED_VERTEX = (275, 100)
CONFIG = """<View><Image name="img" value="$url"/>
<RectangleLabels name="boxes" toName="img" canRotate="false"><Label value="Ship"/></RectangleLabels>
</View>"""


class RoundTrip(NamedTuple):
    """Each array has a polygon in tile pixels for each of `SHAPES`."""

    geometry: str
    drawn: np.ndarray
    untouched: np.ndarray
    edited: np.ndarray
    edited_classes: list


def get_named(shapes, name):
    return shapes[list(SHAPES).index(name)]


def encode_tile(_):
    """Return a PNG with the shapes painted white, for checking the screenshots by eye."""
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    mask = shapely.contains_xy(shapely.union_all(list(SHAPES.values())), x, y)
    buffer = io.BytesIO()
    Image.fromarray(np.where(mask, 255, 60).astype(np.uint8)).save(buffer, "png")
    return buffer.getvalue()


def edit_shapes(annotator, geometry):
    names = list(SHAPES)
    polygon_index = names.index("polygon")
    annotator.drag_vertex(polygon_index, (265, 65), MOVED_VERTEX)
    annotator.classify_region(polygon_index, "crane")
    if geometry == "rotated":
        annotator.drag_rotation_handle(names.index("rotated"), 40)
        annotator.set_region_width(names.index("over the right edge"), 50)


@pytest.fixture(scope="module")
def annotator(browser, label_studio):
    return Annotator(browser, label_studio)


@pytest.fixture(scope="module", params=GEOMETRIES)
def round_trip(request, annotator, label_studio, access_token, tmp_path_factory):
    """The rotated round goes to an existing project for upright boxes, the other to a new one."""
    geometry = request.param
    directory = tmp_path_factory.mktemp(geometry)
    for seed in range(2):
        write_raster(directory / f"archive/{seed}.tif", make_noise(3, HEIGHT, WIDTH, seed))
    batch = PublishedBatch(directory, 2, tileSize=WIDTH)
    batch.publish([list(SHAPES.values())] * 2, geometry)
    tasks = json.loads((batch.round_directory / "label-studio/tasks.json").read_text())
    if geometry == "rotated":
        annotator.call_api("projects/", "POST", {"title": geometry, "label_config": CONFIG})

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv(TOKEN_VARIABLE, access_token)
        client = LabelStudioClient(label_studio.url, geometry)
        project_url, _ = client.push_tasks(tasks, CLASSES, encode_tile, geometry)
        annotator.start_labelling(int(project_url.rpartition("/")[2]))
        untouched_id = annotator.wait_for_next_task()
        annotator.page.screenshot(path=directory / "untouched.png")
        drawn = annotator.get_drawn_shapes()
        annotator.finish_task("submit")
        edited_id = annotator.wait_for_next_task()
        edit_shapes(annotator, geometry)
        annotator.page.screenshot(path=directory / "edited.png")
        annotator.finish_task("submit")
        labels = batch.import_labels(labelStudio={"url": label_studio.url, "project": geometry})

    tile_ids = [assignment.tile_id for assignment in batch.assignments]
    untouched, edited = (
        batch.get_shapes(labels, tile_ids.index(tile_id)) for tile_id in (untouched_id, edited_id)
    )
    (region,) = labels.ledger.iter_regions(batch.assignments[tile_ids.index(edited_id)].scene)
    return RoundTrip(geometry, drawn, untouched, edited, region.classes)


def only_rotated(test):
    return pytest.mark.parametrize("round_trip", ["rotated"], indirect=True)(test)


@pytest.mark.parametrize("name", SHAPES)
def test_editor_draws_the_shape(round_trip, name):
    assert compute_shape_iou(round_trip.drawn, SHAPES[name]).max() > 0.98


@pytest.mark.parametrize("name", SHAPES)
def test_untouched_shape_returns_unchanged(round_trip, name):
    assert compute_shape_iou(get_named(round_trip.untouched, name), SHAPES[name]) > 0.999


def test_dragged_vertex_returns_at_its_new_position(round_trip):
    points = shapely.get_coordinates(SHAPES["polygon"])
    points[2] = MOVED_VERTEX
    actual = get_named(round_trip.edited, "polygon")
    assert compute_shape_iou(actual, shapely.Polygon(points)) > 0.97


def test_reclassified_polygon_returns_with_its_new_class(round_trip):
    assert get_named(round_trip.edited_classes, "polygon") == "crane"


@only_rotated
def test_rotated_box_returns_at_its_new_angle(round_trip):
    expected = rotate(SHAPES["rotated"], 40)
    assert compute_shape_iou(get_named(round_trip.edited, "rotated"), expected) > 0.95


@only_rotated
def test_resized_box_over_the_edge_keeps_its_angle_and_pivot(round_trip):
    original, actual = (
        get_named(shapes, "over the right edge")
        for shapes in (round_trip.untouched, round_trip.edited)
    )
    assert compute_shape_iou(actual, original) == pytest.approx(0.5, abs=0.01)
