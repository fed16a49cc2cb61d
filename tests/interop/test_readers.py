"""Other projects' readers find the same objects in our exports. Run by `make test-interop`."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pyproj
import pytest
import shapely

from alround.geometry.instances import Instances
from alround.workflows.project_state import load_catalogue
from testkit.shapes import compute_matched_ious, cut_pieces, make_instances, make_marina
from tests.support.exports import LabelledArchive

CLASSES = ["harbor", "007"]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    marina = make_marina(seed=1)
    objects = marina.take(np.r_[:5, 5 : len(marina.xyxy) : 6])
    return LabelledArchive.generate(tmp_path_factory.mktemp("interop"), objects, CLASSES)


@pytest.fixture(scope="module")
def views(archive):
    context = archive.make_context("catalogue", "labelTxt")
    table = load_catalogue(context, [], cache_headers=True).grid.build_table()
    return {table.get_id(index): table.get_view(index) for index in range(len(table))}


def read_export(reader, format_name, path):
    """Return each image's `Instances`."""
    script = Path(__file__).with_name("read_export.py")
    command = [os.environ["ALROUND_INTEROP_PYTHON"], "-I", script, reader, format_name, path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    images, names, shapes = np.array(json.loads(result.stdout), object).T
    classes = np.array(list(map(CLASSES.index, names)))
    objects = Instances.from_shapes(shapely.from_wkt(shapes), np.ones(len(classes)), classes)
    return {image: objects.take(images == image) for image in set(images)}


def assert_same_objects(expected, actual, min_iou):
    assert len(actual.xyxy) == len(expected.xyxy)
    assert compute_matched_ious(expected, actual).min() > min_iou


def iter_tiles(archive, views, objects_by_tile, piece_kind):
    """Yield the expected and actual objects of each tile that has any, in scene pixels."""
    assert objects_by_tile
    for tile_id, view in views.items():
        expected = cut_pieces(archive.objects["a.png"], view.window, piece_kind)
        if len(expected.xyxy):
            yield expected, objects_by_tile[tile_id].transform(view.to_scene)


def test_datumaro_reads_coco_polygons(archive):
    archive.export_labels("coco", "coco/annotations/instances_all.json")
    (archive.directory / "coco/images/all").mkdir(parents=True)
    objects = read_export("datumaro", "coco_instances", archive.directory / "coco")
    assert_same_objects(archive.objects["a.png"], objects["a"], 0.99)


def test_datumaro_reads_dota_scenes(archive):
    archive.export_labels("dota", "scenes/train/labelTxt")
    (archive.directory / "archive").rename(archive.directory / "scenes/train/images")
    (archive.directory / "archive").symlink_to("scenes/train/images")
    objects = read_export("datumaro", "dota", archive.directory / "scenes")
    assert_same_objects(archive.objects["a.png"], objects["a"], 0.99)


def test_datumaro_reads_dota_tiles(archive, views):
    archive.deliver_tiles("some.json", "whole", tile_count=5)
    archive.export_labels("dota", "dota-tiles", "some.json")
    objects = read_export("datumaro", "dota", archive.directory / "dota-tiles/tiles")
    for expected, actual in iter_tiles(archive, dict(list(views.items())[:5]), objects, "whole"):
        assert_same_objects(expected, actual, 0.99)


def test_supervision_reads_coco_polygons(archive):
    archive.export_labels("coco", "supervision.json")
    objects = read_export("supervision", "coco", archive.directory / "supervision.json")
    assert_same_objects(archive.objects["a.png"], objects["a"], 0.75)  # masks of 12 px ships


@pytest.mark.parametrize(
    ("format_name", "geometry", "min_iou"),
    [("yolo-obb", "rotated", 0.8), ("yolo", "polygon", 0.7), ("yolo", "box", 0.99)],
)
def test_supervision_reads_yolo_tiles(archive, views, format_name, geometry, min_iou):
    archive.export_labels(format_name, geometry, geometry=geometry)
    objects = read_export("supervision", format_name, archive.directory / geometry)
    for expected, actual in iter_tiles(archive, views, objects, "clipped"):
        assert len(actual.xyxy) == len(expected.xyxy)
        large_mask = expected.compute_areas() > 200  # a mask of a sliver is mostly rounding
        expected = (
            expected.take(large_mask)._replace(shapes=None)
            if geometry == "box"
            else expected.take(large_mask)
        )
        assert (compute_matched_ious(expected, actual) > min_iou).all()


@pytest.mark.parametrize("format_name", ["geopackage", "geojson"])
def test_gdal_reads_shapes_at_their_coordinates(archive, format_name):
    source, _ = archive.export_labels(format_name, format_name)
    objects = read_export("gdal", format_name, archive.directory / source["uri"])["a"]
    to_utm = pyproj.Transformer.from_crs(4326, 32611, always_xy=True).transform
    metres = shapely.transform(objects.shapes, to_utm, interleaved=False)
    # A world file gives the centre of the first pixel.
    pixels = shapely.transform(metres, lambda xy: (xy - (500_000, 3_800_000)) / (0.25, -0.25) + 0.5)
    assert_same_objects(archive.objects["a.png"], make_instances(pixels, objects.classes), 0.99)
