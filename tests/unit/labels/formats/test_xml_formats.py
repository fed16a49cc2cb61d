"""Reading and writing CVAT XML, and reading VOC."""

import json
from xml.etree import ElementTree

import pytest

from alround.labels.formats.cvat_writer import write_cvat, write_cvat_labels
from tests.unit.labels.support import (
    CLASSES,
    PRELABELLED_IMAGE,
    find_held_content,
    match_content,
    parse_content,
    read_content,
)

VOC_BOX = "<bndbox><xmin>11</xmin><ymin>41</ymin><xmax>51</xmax><ymax>51</ymax></bndbox>"
CVAT_BOX = '<box label="tree" xtl="10" ytl="40" xbr="50" ybr="50"/>'
FAIR1M_XML = """<annotation><source><filename>forêt.tif</filename></source><objects><object>
    <possibleresult><name>tree</name></possibleresult>
    <points><point>1,1</point><point>9,1</point><point>9,9</point></points>
    </object></objects></annotation>""".encode()


def make_voc(content):
    return f"<annotation><filename>forêt.tif</filename>{content}</annotation>".encode()


def make_voc_object(content=VOC_BOX):
    return f"<object><name>tree</name>{content}</object>"


def make_cvat(image_content, root_content=""):
    image = f'<image name="forêt.tif">{image_content}</image>'
    return f"<annotations>{root_content}{image}</annotations>".encode()


@pytest.fixture
def cvat_root():
    return ElementTree.fromstring(write_cvat([PRELABELLED_IMAGE], CLASSES, "one"))


def test_cvat_box_rotates_about_its_centre():
    box = '<box label="a" xtl="10" ytl="40" xbr="50" ybr="50" rotation="90" occluded="0"/>'
    (image,) = parse_content(f'<annotations><image name="a">{box}</image></annotations>'.encode())
    assert image.boxes[0] == pytest.approx((25, 25, 35, 65))


def test_write_cvat_uses_the_labels_of_write_cvat_labels(cvat_root):
    expected = [label["name"] for label in json.loads(write_cvat_labels(CLASSES))]
    assert [name.text for name in cvat_root.findall("meta/task/labels/label/name")] == expected
    assert {box.get("label") for box in cvat_root.iter("box")} < set(expected)


def test_write_cvat_sets_occluded_on_every_box(cvat_root):
    assert [box.get("occluded") for box in cvat_root.iter("box")] == ["0", "0"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (make_voc("<object/>"), ("an <object> with 0 <bndbox>",)),
        (make_voc(make_voc_object(VOC_BOX * 2)), ("an <object> with 2 <bndbox>",)),
        (make_cvat(f'{CVAT_BOX}<points label="tree" points="1,2"/>'), ("<points>",)),
        (make_cvat('<cuboid label="tree"/>'), ("<cuboid>",)),
        (make_cvat(CVAT_BOX, '<interval label="tree"/>'), ("<interval>",)),
    ],
    ids=["no-box", "two-boxes", "points", "cuboid", "root"],
)
def test_unknown_content_holds_image_and_is_named(content, expected):
    assert find_held_content(content) == [expected]


@pytest.mark.parametrize(
    "content",
    [
        make_voc("<folder>x</folder><segmented>0</segmented><notes/>" + make_voc_object()),
        make_voc(make_voc_object(f"{VOC_BOX}<pose>Left</pose><difficult>1</difficult>")),
        make_cvat(f'{CVAT_BOX}<tag label="cloudy"/>', "<version>1.1</version>"),
    ],
    ids=["voc-image", "voc-object", "cvat"],
)
def test_metadata_does_not_hold_image(content):
    (region,) = match_content(content)
    assert (region.classes, region.unread) == (["tree"], ())


@pytest.mark.parametrize(("origin", "expected"), [(1, [10, 40, 51, 51]), (0, [11, 41, 51, 51])])
def test_voc_origin_shifts_top_left_corner(origin, expected):
    (region,) = match_content(make_voc(make_voc_object()), voc_origin=origin)
    assert region.xyxy.tolist() == [expected]


def test_voc_rotation_attribute_rotates_box_about_its_centre():
    attributes = "".join(
        f"<attribute><name>{name}</name><value>{value}</value></attribute>"
        for name, value in (("track_id", 45), ("rotation", 90.0))
    )
    content = make_voc(make_voc_object(f"{VOC_BOX}<attributes>{attributes}</attributes>"))
    assert parse_content(content)[0].xyxy[0] == pytest.approx([26, 26, 36, 66])


def test_cvat_file_declares_its_labels_except_tags():
    labels = "".join(
        f"<label><name>{name}</name><type>{label_type}</type></label>"
        for name, label_type in (("tree", "any"), ("reviewed", "tag"), ("ship", "rectangle"))
    )
    (file,) = read_content(make_cvat("", f"<meta><task><labels>{labels}</labels></task></meta>"))
    assert file.classes == ["tree", "ship"]
