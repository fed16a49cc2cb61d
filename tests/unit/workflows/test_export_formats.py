import json
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
import yaml
from pycocotools import mask as coco_mask

from alround.errors import InputError
from alround.filesystem.location import Location
from alround.hashing import hash_values
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.coco import MODEL_MARK, compute_model_mark
from alround.labels.formats.coco_writer import write_coco
from alround.labels.formats.text_writers import to_dota_classes, write_dota, write_yolo_image
from alround.stages.reprocess.detection_files import build_layout
from alround.store.detection_files import (
    SceneDetections,
    encode_detection_file,
    open_detection_file,
)
from alround.store.geoparquet import build_box_frame
from alround.workflows.export.datasets import collect_labels
from alround.workflows.export.directories import build_text_paths
from alround.workflows.export.model_writers import MODEL_WRITERS
from alround.workflows.export.writers import WRITERS
from testkit.factories import make_boxes, make_coco
from testkit.shapes import compute_matched_ious, make_instances
from tests.support.exports import VECTOR_SUFFIXES, LabelledArchive

SHIP = shapely.Polygon([(20, 10), (60, 50), (50, 60), (10, 20)])
EDGE_SHIP = shapely.Polygon([(495, 90), (535, 130), (525, 140), (485, 100)])
POND = shapely.Point(200, 200).buffer(40)
COURTYARD = POND.difference(shapely.Point(210, 200).buffer(15))
ISLANDS = shapely.MultiPolygon([SHIP, POND])


def make_archive(directory, shapes=(SHIP, EDGE_SHIP), classes=("ship", "dock")):
    objects = make_instances(shapes, np.arange(len(shapes)) % len(classes))
    return LabelledArchive.generate(directory, objects, classes, size_px=600)


def make_image(*shapes, **fields):
    return AnnotatedImage("a.png", 600, 600, make_instances(shapes), **fields)


def read_rows(directory):
    paths = sorted(directory.rglob("*.txt"))
    return [line.split() for path in paths for line in path.read_text().splitlines()]


def export_as_model_output(archive, format_name, name):
    context = archive.make_context("model", "labelTxt")
    dataset = collect_labels(context)
    scenes = dataset.tiles.catalogue.scenes
    parts = [
        SceneDetections(scenes[image.file_name], np.full(len(image.boxes.xyxy), b"d"), image.boxes)
        for image in dataset.images
    ]
    layout = build_layout(dataset.tiles.grid, dataset.classes, dataset.geometry)
    table = open_detection_file(encode_detection_file("", parts, layout)).read()
    source = SimpleNamespace(
        classes=dataset.classes,
        geometry=dataset.geometry,
        list_images=lambda: [image[:3] for image in dataset.images],
        iter_images=lambda: zip(dataset.images, (part.ids for part in parts), strict=True),
        open_tables=lambda: (layout.build_schema(), [table]),
    )
    MODEL_WRITERS[format_name](source, Location(str(archive.directory / name)))


@pytest.mark.parametrize("shape", [SHIP, COURTYARD, ISLANDS])
def test_coco_segmentation_has_the_true_area_for_pycocotools(shape):
    document = json.loads(write_coco([make_image(shape)], ["ship"], is_model_output=False))
    (annotation,) = document["annotations"]
    mask = coco_mask.merge(coco_mask.frPyObjects(annotation["segmentation"], 600, 600))
    assert annotation["area"] == pytest.approx(shape.area, abs=0.01)
    assert coco_mask.area(mask) == pytest.approx(shape.area, rel=0.02)


@pytest.mark.parametrize("format_name", ["coco", "yolo", *VECTOR_SUFFIXES])
@pytest.mark.parametrize("shape", [COURTYARD, ISLANDS], ids=["hole", "parts"])
def test_export_round_trips_holes_and_parts(tmp_path, format_name, shape):
    archive = make_archive(tmp_path)
    (tmp_path / "in.json").write_bytes(
        write_coco([make_image(shape)], ["ship"], is_model_output=False)
    )
    fields = {"classes": ["ship"], "geometry": "polygon"}
    source, _ = archive.export_labels(format_name, "out", "in.json", **fields)
    imported = archive.import_labels("second", source)["a.png"]
    assert len(imported.xyxy) == 1
    assert compute_matched_ious(make_instances([shape]), imported) > 0.995


def test_model_mark_changes_when_only_a_shape_is_edited():
    document = json.loads(write_coco([make_image(SHIP)], ["ship"], is_model_output=True))
    document["annotations"][0]["segmentation"][0][0] += 5
    assert compute_model_mark(document["annotations"]) != document["info"][MODEL_MARK]


def test_model_mark_ignores_how_a_shapes_whole_numbers_are_written():
    document = json.loads(write_coco([make_image(SHIP)], ["ship"], is_model_output=True))
    (annotation,) = document["annotations"]
    annotation["segmentation"] = [list(map(int, annotation["segmentation"][0]))]
    assert compute_model_mark([annotation]) == document["info"][MODEL_MARK]


def test_model_mark_of_a_released_file_with_polygons_is_unchanged():
    annotation = {
        "bbox": [1.0, 2.0, 3.0, 4.0],
        "category_id": 1,
        "segmentation": [[1, 2, 4, 2, 4, 6]],
    }
    assert compute_model_mark([annotation]) == hash_values([([1.0, 2.0, 3.0, 4.0], 1)])


@pytest.mark.parametrize(
    ("format_name", "message"),
    [("coco", "unreviewed model boxes"), ("geojson", "model|`finished|area")]
    + [(name, "confidence") for name in ("dota", "yolo", "yolo-obb")],
)
def test_model_output_is_refused_as_labels(tmp_path, format_name, message):
    archive = make_archive(tmp_path, [SHIP, POND, shapely.Point(400, 400).buffer(30)])
    export_as_model_output(archive, format_name, "out")
    with pytest.raises(InputError, match=message):
        archive.import_labels("second", "out")


@pytest.mark.parametrize("format_name", VECTOR_SUFFIXES)
def test_model_output_in_a_vector_file_needs_finished(tmp_path, format_name):
    archive = make_archive(tmp_path)
    source, _ = archive.export_labels(format_name, "labels")
    source["uri"] = f"model.{VECTOR_SUFFIXES[format_name]}"
    export_as_model_output(archive, format_name, source["uri"])
    with pytest.raises(InputError, match="unreviewed model boxes"):
        archive.import_labels("second", source)
    assert len(archive.import_labels("second", source | {"finished": True})["a.png"].xyxy) == 2


@pytest.mark.parametrize(
    ("shapes", "setting", "field_counts"),
    [
        ((SHIP, EDGE_SHIP), "auto", {5}),
        ((POND,), "polygon", {129}),
        ((POND,), "box", {5}),
        ((SHIP, shapely.box(100, 100, 120, 130)), "polygon", {9}),
    ],
)
def test_yolo_export_follows_the_projects_geometry(tmp_path, shapes, setting, field_counts):
    make_archive(tmp_path, shapes).export_labels("yolo", "out", geometry=setting)
    assert set(map(len, read_rows(tmp_path / "out"))) == field_counts


@pytest.mark.parametrize("geometry", ["box", "rotated", "polygon"])
def test_write_yolo_image_keeps_coordinates_from_0_to_1(geometry):
    centres = shapely.points([(0, 0), (595, 300), (300, 610)])
    image = make_image(*shapely.buffer(centres, 30, quad_segs=1), *shapely.buffer(centres, 25))
    lines = write_yolo_image(image, geometry, is_model_output=False).splitlines()
    values = [float(value) for line in lines for value in line.split()[1:]]
    assert len(lines) == 6
    assert 0 <= min(values) <= max(values) <= 1


@pytest.mark.parametrize("format_name", ["yolo", "yolo-obb", "dota"])
def test_training_export_omits_a_class_that_the_spec_dropped(tmp_path, format_name):
    archive = make_archive(tmp_path)
    archive.import_labels("for-out", "labelTxt")
    archive.export_labels(format_name, "out", classes=["ship"])
    assert len(read_rows(tmp_path / "out")) == 1


def test_dota_export_writes_a_file_named_after_the_scene(tmp_path):
    make_archive(tmp_path, [SHIP]).export_labels("dota", "out")
    assert (tmp_path / "out/a.txt").read_text() == "20 10 60 50 50 60 10 20 ship 0\n"


def test_dota_export_writes_only_the_tiles_of_a_partly_labelled_scene(tmp_path):
    archive = make_archive(tmp_path)
    archive.deliver_tiles("one.json", "whole", tile_count=1)
    _, notes = archive.export_labels("dota", "out", "one.json")
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    directories = {str(path.parent.relative_to(tmp_path / "out")) for path in files}
    assert (len(files), directories) == (2, {"tiles/train/images", "tiles/train/labelTxt"})
    assert [row[8:] for row in read_rows(tmp_path / "out")] == [["ship", "0"], ["dock", "2"]]
    assert "partly labelled" in notes[0]


def test_dota_export_omits_a_scene_that_was_not_searched_for_every_class(tmp_path):
    make_archive(tmp_path).export_labels("dota", "out", classes=["ship", "dock", "crane"])
    assert not (tmp_path / "out").exists()


def test_dota_export_imports_again_with_the_aliases_in_its_note(tmp_path):
    archive = make_archive(tmp_path, classes=["storage tank", "Boeing 737, parked"])
    source, notes = archive.export_labels("dota", "out")
    aliases = yaml.safe_load(notes[-1].partition("spec.aliases to ")[2].removesuffix("."))
    assert set(map(len, read_rows(tmp_path / "out"))) == {10}
    assert archive.import_labels("second", source, aliases=aliases)["a.png"].classes.tolist() == [
        0,
        1,
    ]


def test_to_dota_classes_rejects_names_that_would_collide():
    with pytest.raises(InputError, match="'a b' and 'a-b'"):
        to_dota_classes(["a b", "a-b"])


def test_write_dota_marks_a_crowd_as_difficult():
    image = make_image(SHIP, crowds=np.array([True]))
    assert write_dota(image, ["ship"], is_model_output=False).endswith(b" ship 1\n")


@pytest.mark.parametrize("format_name", WRITERS)
@pytest.mark.parametrize("classes", [("007", "no"), ("1e3", "船%s")])
def test_export_keeps_class_names_as_text(tmp_path, format_name, classes):
    archive = make_archive(tmp_path, classes=classes)
    source, _ = archive.export_labels(format_name, "out")
    assert sorted(archive.import_labels("second", source)["a.png"].classes) == [0, 1]


@pytest.mark.parametrize("format_name", WRITERS)
def test_export_round_trips_a_scene_with_no_objects(tmp_path, format_name):
    archive = make_archive(tmp_path)
    archive.write_coco("empty.json", {"a.png": make_boxes([])})
    source, _ = archive.export_labels(format_name, "out", "empty.json")
    assert len(archive.import_labels("second", source)["a.png"].xyxy) == 0


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["2019/a.tif", "S2A_1.5"], ["2019/a.txt", "S2A_1.5.txt"]),
        (["a.tif", "A.png"], ["a.tif.txt", "A.png.txt"]),
        (["../../a.tif", "/b", "..\\c"], ["_/_/a.txt", "_/b.txt", "_/c.txt"]),
    ],
)
def test_build_text_paths_stays_inside_the_directory(names, expected):
    assert build_text_paths(names) == expected


def test_build_text_paths_distinguishes_names_that_differ_in_unsafe_parts():
    assert len(set(build_text_paths(["a", ".a", "../a", "_/a"]))) == 4


def test_build_box_frame_keeps_shapes_of_a_scene_that_is_not_georeferenced():
    frame = build_box_frame(
        [("a", None, make_instances([SHIP, shapely.box(0, 0, 5, 5)]))], ["ship"]
    )
    assert frame["pixel_shape"].fillna("").tolist() == [SHIP.wkt, ""]


@pytest.mark.parametrize("format_name", VECTOR_SUFFIXES)
def test_crowd_box_stays_a_crowd_through_a_vector_export(tmp_path, format_name):
    archive = make_archive(tmp_path)
    document = make_coco({"a.png": [(10, 10, 20, 20), (100, 100, 90, 90)]}, ["ship"])
    document["annotations"][1]["iscrowd"] = 1
    (tmp_path / "crowds.json").write_text(json.dumps(document))
    source, _ = archive.export_labels(format_name, "out", "crowds.json")
    (image,) = collect_labels(archive.make_context("second", source)).images
    assert image.crowds.tolist() == [False, True]
