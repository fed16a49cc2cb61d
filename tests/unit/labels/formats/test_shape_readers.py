"""Rotated boxes, polygons, masks and points, in every format that has them."""

import base64
import io
import math

import numpy as np
import pytest
import shapely
from PIL import Image
from pycocotools import mask as rle

from alround.errors import InputError
from alround.geometry.polygons import build_polygons, encode_shapes, normalise_shapes
from alround.labels.formats.masks import decode_run_lengths, trace_runs
from alround.workflows.labels import import_labels
from alround.workflows.project_state import load_catalogue
from testkit.factories import make_context, make_noise, write_raster
from tests.support.label_samples import (
    BOUNDS,
    COORDINATES,
    CORNERS,
    OTHER_LABELS,
    ROTATED_LABELS,
    ROTATED_PREDICTIONS,
    SIZE_XML,
    VERTICES,
    VOC_BOX,
    encode_sample,
    make_coco_annotation,
    make_labelme,
    make_robndbox,
    make_vector_task,
    make_voc,
    read_label_files,
    read_sample,
    write_sample,
)

SAMPLES = pytest.mark.parametrize(("name", "content"), ROTATED_LABELS.values(), ids=ROTATED_LABELS)


def import_region(directory, file_name, content):
    write_raster(directory / "archive/a.tif", make_noise())
    write_sample(directory / "labels", file_name, content)
    context = make_context(directory, classes=["tree"], labels=[{"uri": "labels"}])
    catalogue = load_catalogue(context, [], cache_headers=True)
    (region,) = import_labels(context, [], lambda *_: catalogue).ledger.iter_regions()
    return region


@SAMPLES
def test_rotated_box_reaches_ledger_unchanged(tmp_path, name, content):
    region = import_region(tmp_path, name, content)
    assert region.shapes[0].symmetric_difference(shapely.Polygon(CORNERS)).area < 0.01
    assert region.xyxy[0] == pytest.approx(BOUNDS, abs=0.001)
    assert (region.classes, region.unread) == (["tree"], ())


@SAMPLES
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_file_gives_same_image(tmp_path, name, content, encoding):
    text = "\r\n" + encode_sample(content).decode().replace("\n", "\r\n") + "\r\n\r\n"
    expected = read_sample(tmp_path, name, content)
    assert read_sample(tmp_path, name, text.encode(encoding)).has_same_content(expected)


@pytest.mark.parametrize(
    ("declared", "encoding"),
    [("GBK", "gbk"), ("gb2312", "gbk"), ("Shift_JIS", "shift_jis"), ("utf-16", "utf-8")],
)
def test_xml_is_decoded_as_declared(tmp_path, declared, encoding):
    text = f'<?xml version="1.0" encoding="{declared}"?>{make_voc(make_robndbox(), "船")}'
    assert read_sample(tmp_path, "a.xml", text.encode(encoding)).classes == ["船"]


@pytest.mark.parametrize("size", ["", "<size><width> </width><height>0</height></size>"])
def test_missing_size_is_none(tmp_path, size):
    assert read_sample(tmp_path, "a.xml", make_voc(VOC_BOX).replace(SIZE_XML, size)).size is None


def test_upright_robndbox_is_not_shifted_by_voc_origin(tmp_path):
    region = import_region(tmp_path, "a.xml", make_voc(make_robndbox(0)))
    assert (region.xyxy.tolist(), region.shapes) == ([[35, 40, 85, 60]], None)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", make_voc(make_robndbox(37)), "angle 37, which must be in radians"),
        ("a.xml", make_voc(VOC_BOX.replace("35", "1,200")), "<xmin>, got '1,200'"),
        ("a.xml", make_voc(VOC_BOX, "船").encode("gbk"), "is not UTF-8 text"),
        ("a.txt", "1,2,3,4,1,12,0,0", "category 12"),
        ("a.txt", "1,2,3,4,0.9,4,-1,-1", "prediction and not a label"),
        ("a.json", make_coco_annotation(), "annotations.0: needs a bbox"),
        ("a.json", make_coco_annotation(segmentation=[[1, 2, 3]]), "0: segmentation must be"),
        ("a.json", make_coco_annotation(segmentation=[["a"] * 6]), "0: segmentation must be"),
        ("a.json", make_coco_annotation(segmentation={"size": [2, 2], "counts": [1, 9]}), "fit"),
    ],
)
def test_invalid_file_is_refused_with_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_sample(tmp_path, name, content)


@pytest.mark.parametrize("key", [key for key in ROTATED_PREDICTIONS if key != "label-studio"])
def test_file_with_scores_is_refused_as_labels(tmp_path, key):
    with pytest.raises(InputError, match="prediction"):
        read_sample(tmp_path, *ROTATED_PREDICTIONS[key])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", make_voc("<point><x>5</x><y>6</y></point>")),
        ("a.xml", make_voc(VOC_BOX.replace("85", "35").replace("60", "40"))),
        ("a.json", make_labelme(("point", [(5, 6)]))),
        ("a.json", make_coco_annotation(keypoints=[5, 6, 2])),
        ("a.json", make_coco_annotation(bbox=[5, 6, 0, 0])),
        ("a.txt", "0 0.5 0.6"),
        ("a.txt", "0 0.5 0.6 0 0"),
        ("a.txt", "5,6,0,0,1,4,0,0"),
        ("a.csv", "image_path,x,y,label\na.tif,5,6,tree"),
    ],
)
def test_point_holds_image(tmp_path, name, content):
    region = import_region(tmp_path, name, content)
    assert (region.unread, region.classes) == (("a point",), [])


@pytest.mark.parametrize(
    ("content", "expected_count"),
    [
        (VOC_BOX + "<angle>30</angle>", 1),
        (VOC_BOX.replace("</bndbox>", "<angle>-0.5</angle></bndbox>"), 1),
        (VOC_BOX + "<angle>0.0</angle>", 0),
    ],
)
def test_voc_angle_of_unknown_convention_holds_image(tmp_path, content, expected_count):
    assert len(read_sample(tmp_path, "a.xml", make_voc(content)).unread) == expected_count


def test_hrsc_image_that_is_not_annotated_is_not_reviewed(tmp_path):
    content = "<HRSC_Image><Annotated>0</Annotated><HRSC_Objects/></HRSC_Image>"
    assert read_sample(tmp_path, "a.xml", content).is_reviewed is False


def test_visdrone_ignored_region_is_crowd(tmp_path):
    image = read_sample(tmp_path, *OTHER_LABELS["visdrone"])
    assert image.xyxy.tolist() == [BOUNDS, [5, 5, 25, 25]]
    assert (image.classes[0], image.crowds) == ("car", [False, True])


def test_labelme_rectangle_accepts_corners_in_any_order(tmp_path):
    image = read_sample(tmp_path, "a.json", make_labelme(("rectangle", [(40, 10), (10, 30)])))
    assert (image.xyxy.tolist(), image.shapes) == ([[10, 10, 40, 30]], None)


def test_labelme_group_is_one_object(tmp_path):
    image = read_sample(tmp_path, *OTHER_LABELS["labelme-parts"])
    assert shapely.area(image.shapes) == pytest.approx([1032, 25 * math.pi], rel=0.01)


def test_labelme_mask_becomes_outline(tmp_path):
    png = io.BytesIO()
    Image.fromarray(np.tri(20, dtype=bool)).save(png, "PNG")
    shape = "mask", [(10, 30), (29, 49)], {"mask": base64.b64encode(png.getvalue()).decode()}
    image = read_sample(tmp_path, "a.json", make_labelme(shape))
    assert image.xyxy[0] == pytest.approx([10, 30, 30, 50], abs=1)
    assert image.shapes[0].area == pytest.approx(210, rel=0.06)


@pytest.mark.parametrize(("is_checked", "expected_count"), [(False, 1), (True, 0)])
def test_labelme_model_output_holds_image_until_checked(tmp_path, is_checked, expected_count):
    content = make_labelme(("polygon", CORNERS, {"score": 0.5}), checked=is_checked)
    assert len(read_sample(tmp_path, "a.json", content).unread) == expected_count


def test_vector_label_follows_links_and_not_list_order(tmp_path):
    expected = read_sample(tmp_path, "a.json", make_vector_task(VERTICES))
    shuffled = [VERTICES[index] for index in (2, 0, 3, 1)]
    assert read_sample(tmp_path, "a.json", make_vector_task(shuffled)).has_same_content(expected)


def test_vector_label_follows_curves(tmp_path):
    vertices = [
        {"x": 10, "y": 10, "isBezier": True, "controlPoint2": {"x": 10, "y": 50}},
        {"x": 50, "y": 10, "isBezier": True, "controlPoint1": {"x": 50, "y": 50}},
    ]
    image = read_sample(tmp_path, "a.json", make_vector_task(vertices))
    assert image.xyxy[0] == pytest.approx([0.1, 0.1, 0.5, 0.4])


def test_open_vector_label_holds_image(tmp_path):
    image = read_sample(tmp_path, "a.json", make_vector_task(VERTICES, is_closed=False))
    assert image.unread == ["a result of type vectorlabels"]


@pytest.mark.parametrize(
    ("segmentation", "expected_area"),
    [
        (COORDINATES, 1000),
        ([CORNERS], 1000),
        ([COORDINATES, [34, 70, 37, 70, 34, 73], [1, 2]], 1004.5),
        ([[]], None),
        ([[34, 27, 86, 27, 86, 73, 34, 73]], None),
        ([[1, 1, 9, 1, 1, 9]], None),
    ],
    ids=["flat", "pairs", "parts", "empty", "upright", "outside-bbox"],
)
def test_coco_segmentation_gives_shape(tmp_path, segmentation, expected_area):
    content = make_coco_annotation(bbox=[34, 27, 52, 46], segmentation=segmentation)
    image = read_sample(tmp_path, "a.json", content)
    assert image.xyxy.tolist() == [BOUNDS]
    assert (None if image.shapes is None else image.shapes[0].area) == expected_area


@pytest.mark.parametrize("seed", range(10))
def test_run_length_outline_matches_pycocotools_mask(seed):
    x, y, radius_x, radius_y = np.random.default_rng(seed).uniform(12, 90, 4)
    rows, columns = np.mgrid[:100, :120] + 0.5
    cells = np.hypot((columns - x) / radius_x, (rows - y) / radius_y) < 1
    code = rle.encode(np.asfortranarray(cells, np.uint8))["counts"].decode()
    outline = trace_runs(decode_run_lengths(code), 100, 120, by_column=True)
    assert (shapely.contains_xy(outline, columns, rows) != cells).sum() < 0.05 * cells.sum()


def test_any_quadrilateral_is_normalised_like_other_shapes(tmp_path):
    rings = np.random.default_rng(0).integers(0, 6, (1000, 8)).tolist()
    rings = [ring for ring in rings if shapely.convex_hull(build_polygons([ring]))[0].area]
    text = "\n".join(" ".join(map(str, [*ring, "tree"])) for ring in rings)
    expected = normalise_shapes(build_polygons(rings))
    assert encode_shapes(read_sample(tmp_path, "a.txt", text).shapes) == encode_shapes(expected)


def test_cvat_mask_is_read_by_row(tmp_path):
    mask = '<mask label="tree" rle="0, 45, 15, 5, 15" left="7" top="9" width="20" height="4"/>'
    content = f'<annotations><image name="a.tif">{mask}</image></annotations>'
    (shape,) = read_sample(tmp_path, "a.xml", content).shapes
    assert (shape.area, shape.bounds) == (50, (7, 9, 27, 13))


def test_forced_format_ignores_files_with_other_suffixes(tmp_path):
    for key in "dota", "csv", "x-anylabeling":
        write_sample(tmp_path, *ROTATED_LABELS[key])
    assert [file.path for file in read_label_files(tmp_path, "dota")] == ["a.txt"]
