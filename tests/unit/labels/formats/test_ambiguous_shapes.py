"""Lines, and angles of no agreed meaning, never become upright boxes."""

import json

import pytest

from alround.errors import InputError
from testkit.factories import make_coco
from tests.support.label_samples import read_sample

CVAT = '<annotations><image name="a.png"><polyline label="ship" points="{}"/></image></annotations>'
VOC = (
    "<annotation><object><name>ship</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax>"
    "<ymax>5</ymax><angle_deg>45</angle_deg></bndbox></object></annotation>"
)
LABELME = {"imagePath": "a.png", "shapes": [{"shape_type": "polygon", "points": [[1, 1], [9, 9]]}]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.xml", CVAT.format("10,10;300,200;500,400")),
        ("a.txt", "300 300 300 300 400 400 400 400 ship 0"),
        ("a.json", json.dumps(LABELME)),
    ],
)
def test_line_holds_its_image(tmp_path, name, text):
    assert read_sample(tmp_path, name, text).unread == ["a line"]


def test_closed_polyline_is_a_polygon(tmp_path):
    image = read_sample(tmp_path, "a.xml", CVAT.format("10,0;20,10;10,20;0,10;10,0"))
    assert image.shapes[0].area == 200


def test_angle_in_a_voc_box_holds_its_image(tmp_path):
    assert "angle_deg" in read_sample(tmp_path, "a.xml", VOC).unread[0]


def test_angle_beside_a_coco_box_holds_its_image(tmp_path):
    document = make_coco({"a.png": [(1, 1, 9, 5)]})
    document["annotations"][0]["angle"] = 45
    assert "angle" in read_sample(tmp_path, "a.json", json.dumps(document)).unread[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,label,cx,cy,w,h,angle_deg\na.png,ship,50,50,40,10,45", "unit and direction"),
        ("image,label,x1,y1,x2,y2,x3,y3,x4,y4,x5,y5\na.png,ship,0,0,9,0,9,9,5,12,0,9", "vertices"),
    ],
)
def test_table_with_an_angle_or_more_vertices_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_sample(tmp_path, "a.csv", text)
