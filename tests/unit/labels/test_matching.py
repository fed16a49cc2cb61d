"""Matching a label file's images to tiles and scenes."""

import json

import pytest

from alround.errors import InputError
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.coco_writer import write_coco
from testkit.annotations import make_annotation, make_region, make_task
from testkit.factories import make_boxes, make_coco
from tests.unit.labels.support import SCENE_WINDOW, TILE_ID, TILE_SCENE, TILE_WINDOW, match_content


@pytest.mark.parametrize(
    "name", [f"{TILE_ID}.png", f"images/8f2c-{TILE_ID}.png", f"C:\\job\\{TILE_ID.upper()}.JPG"]
)
def test_tile_labels_are_converted_to_scene_pixels(name):
    (region,) = match_content(make_coco({name: [(10, 5, 20, 10), (70, -2, 20, 10)]}))
    assert (region.scene, region.window) == (TILE_SCENE, TILE_WINDOW)
    assert region.xyxy.tolist() == [[110, 55, 130, 65], [170, 50, 180, 58]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["2020/forêt.tif", "fore\u0302t.TIF", "D:\\data\\2020\\forêt.tif"])
def test_scene_name_matches_in_any_case_encoding_or_path_style(name, encoding):
    content = json.dumps(make_coco({name: []}), ensure_ascii=False).encode(encoding)
    (region,) = match_content(content)
    assert (region.scene, region.window) == ("2020/forêt.tif", SCENE_WINDOW)


def test_labelled_windows_limit_the_region():
    boxes = make_boxes([110, 55, 130, 65])
    image = AnnotatedImage(TILE_SCENE, 200, 100, boxes, labelled_windows=[TILE_WINDOW])
    (region,) = match_content(write_coco([image], ["tree"], is_model_output=False))
    assert (region.window, region.xyxy.tolist()) == (TILE_WINDOW, [[110, 55, 130, 65]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_coco({"b.tif": []}), r"1 image\(s\) match no tile or scene: b.tif"),
        (make_coco({"2018/forêt.tif": []}), "match no tile or scene"),
        (make_coco({"a.tif": []}), "match several scenes"),
        (make_coco({"forêt.tif": [(300, 0, 5, 5)]}), "no area inside the image"),
        (
            make_coco({"forêt.tif": [(1, 1, 5, 5)] * 2}, ["shrub"]),
            r"'shrub' \(2 boxes\).*spec.aliases",
        ),
        (
            make_coco({})
            | {"images": [{"id": 1, "file_name": TILE_ID, "width": 40, "height": 80}]},
            "expected 80 x 40",
        ),
        (
            [make_task(TILE_ID, make_annotation(make_region(1, 1, 5, 5, size=(40, 80))))],
            "expected 80 x 40",
        ),
    ],
)
def test_mismatch_error_names_the_file_and_cause(content, message):
    with pytest.raises(InputError, match=f"^in/x.txt: .*{message}"):
        match_content(content)
