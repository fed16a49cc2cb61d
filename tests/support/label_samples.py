"""One rotated box of the class `tree`, on the 120 x 100 image a.tif, as each tool saves it."""

import json
import math

from alround.core.label_imports import LabelFile
from alround.filesystem.location import Location
from alround.labels.files import fetch_label_files
from alround.labels.formats.readers import read_label_file, recognise_format

# 50 x 20 px about (60, 50), turned clockwise on screen by the angle of a 3-4-5 triangle.
CORNERS = [(46, 27), (86, 57), (74, 73), (34, 43)]
BOUNDS = [34, 27, 86, 73]
RADIANS = math.atan2(3, 4)
COORDINATES = [value for corner in CORNERS for value in corner]
PIXEL_TEXT = " ".join(map(str, COORDINATES))
NORMALISED_TEXT = " ".join(f"{x / 120:.6f} {y / 100:.6f}" for x, y in CORNERS)
SIZE_XML = "<size><width>120</width><height>100</height></size>"
VOC_BOX = "<bndbox><xmin>35</xmin><ymin>40</ymin><xmax>85</xmax><ymax>60</ymax></bndbox>"


def make_elements(**texts):
    return "".join(f"<{tag}>{text}</{tag}>" for tag, text in texts.items())


def make_voc(content, name="tree"):
    element = f"<object><name>{name}</name>{content}</object>"
    return f"<annotation>\n<filename>a.tif</filename>\n{SIZE_XML}\n{element}\n</annotation>"


def make_robndbox(radians=RADIANS):
    box = make_elements(cx=60, cy=50, w=50, h=20, angle=radians)
    return make_elements(type="robndbox", robndbox=box)


def make_labelme(*shapes, **fields):
    """Each of `shapes` is a shape type, its points, and optionally its other fields."""
    return {
        "version": "5.5.0",
        "shapes": [
            {"label": "tree", "shape_type": shape_type, "points": points, **dict(*others)}
            for shape_type, points, *others in shapes
        ],
        "imagePath": "..\\images\\a.tif",
        "imageWidth": 120,
        "imageHeight": 100,
        **fields,
    }


def make_coco_annotation(**fields):
    return {
        "images": [{"id": 1, "file_name": "a.tif", "width": 120, "height": 100}],
        "categories": [{"id": 1, "name": "tree"}],
        "annotations": [{"image_id": 1, "category_id": 1, **fields}],
    }


def make_vector_result(vertices, is_closed=True):
    value = {"vertices": vertices, "closed": is_closed, "vectorlabels": ["tree"]}
    size = {"original_width": 120, "original_height": 100}
    return {"id": "r", "type": "vectorlabels", "value": value, **size}


def make_vector_task(vertices, is_closed=True):
    annotation = {"id": 1, "result": [make_vector_result(vertices, is_closed)]}
    return [{"data": {"image": "a.tif"}, "annotations": [annotation]}]


VERTICES = [
    {"id": f"v{index}", "prevPointId": f"v{index - 1}" if index else None, "x": x / 1.2, "y": y}
    for index, (x, y) in enumerate(CORNERS)
]
_DIOR_TAGS = [
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]
_NUMBERED_TAGS = [f"{axis}{number}" for number in range(1, 5) for axis in "xy"]
_DIOR_BOX = make_elements(**dict(zip(_DIOR_TAGS, COORDINATES, strict=True)))
_POLYGON = make_elements(**dict(zip(_NUMBERED_TAGS, COORDINATES, strict=True)))
_FAIR1M_POINTS = "".join(f"<point>{x}.0,{y}.0</point>" for x, y in [*CORNERS, CORNERS[0]])
_HRSC_OBJECT = make_elements(
    Class_ID="tree", mbox_cx=60, mbox_cy=50, mbox_w=50, mbox_h=20, mbox_ang=RADIANS
)
_ROTATION = make_elements(attribute=make_elements(name="rotation", value=math.degrees(RADIANS)))
_CSV_HEADER = ",".join(["image", "label", *_NUMBERED_TAGS])
_CSV_ROW = ",".join(["a.tif", "tree", *map(str, COORDINATES)])

# By a name for tests: the file's name, and its text or JSON document.
ROTATED_LABELS = {
    "rolabelimg": ("a.xml", make_voc(make_robndbox())),
    "dior-r": ("a.xml", make_voc(make_elements(robndbox=_DIOR_BOX, angle=37))),
    "voc-rotation": ("a.xml", make_voc(VOC_BOX + make_elements(attributes=_ROTATION))),
    "voc-polygon": ("a.xml", make_voc(make_elements(polygon=_POLYGON))),
    "fair1m": (
        "a.xml",
        f"<annotation><source><filename>a.tif</filename></source>\n{SIZE_XML}\n<objects><object>"
        "<coordinate>pixel</coordinate><possibleresult><name>tree</name></possibleresult>"
        f"<points>{_FAIR1M_POINTS}</points></object></objects></annotation>",
    ),
    "hrsc2016": (
        "a.xml",
        "<HRSC_Image>\n<Img_FileName>a</Img_FileName><Img_SizeWidth>120</Img_SizeWidth>"
        "<Img_SizeHeight>100</Img_SizeHeight><Annotated>1</Annotated>\n"
        f"<HRSC_Objects><HRSC_Object>{_HRSC_OBJECT}</HRSC_Object></HRSC_Objects></HRSC_Image>",
    ),
    "x-anylabeling": ("a.json", make_labelme(("rotation", CORNERS, {"direction": RADIANS}))),
    "label-studio": ("export.json", make_vector_task(VERTICES)),
    "coco": ("x.json", make_coco_annotation(bbox=[34, 27, 52, 46], segmentation=[COORDINATES])),
    "dota": ("a.txt", f"gsd:0.5\n{PIXEL_TEXT} tree 0\n"),
    "yolo": ("a.txt", f"0 {NORMALISED_TEXT}\n"),
    "csv": ("x.csv", f"{_CSV_HEADER}\n{_CSV_ROW}\n"),
}
_RESULT = {"image_id": "a", "category_id": 1, "score": 0.75}
_PREDICTION = {"score": 0.75, "result": [make_vector_result(VERTICES)]}
# Each has the score 0.75.
ROTATED_PREDICTIONS = {
    "yolo": ("a.txt", f"0 {NORMALISED_TEXT} 0.75\n"),
    "yolo-tracked": ("a.txt", f"0 {NORMALISED_TEXT} 0.75 12\n"),
    "ultralytics-json": ("predictions.json", [_RESULT | {"poly": COORDINATES}]),
    "coco-results": ("x.json", [_RESULT | {"segmentation": [COORDINATES]}]),
    "dota": ("a.txt", f"{PIXEL_TEXT} tree 0.75\n"),
    "dota-with-flag": ("a.txt", f"{PIXEL_TEXT} tree 0 0.75\n"),
    "dota-score-first": ("a.txt", f"{PIXEL_TEXT} 0.75 tree\n"),
    "dota-task1": ("Task1_tree.txt", f"a 0.75 {PIXEL_TEXT}\n"),
    "csv": ("x.csv", f"{_CSV_HEADER},score\n{_CSV_ROW},0.75\n"),
    "voc": ("a.xml", make_voc(make_robndbox() + make_elements(score=0.75))),
    "label-studio": ("x.json", [{"data": {"image": "a.tif"}, "predictions": [_PREDICTION]}]),
}
OTHER_LABELS = {
    "visdrone": ("a.txt", "5,5,20,20,0,0,0,0\n34,27,52,46,1,4,0,0\n"),
    "csv-edges": (
        "x.csv",
        "filename;width;height;class;xmin;ymin;xmax;ymax\na.tif;120;100;tree;3,5;2;9;8",
    ),
    "coco-mask": (
        "x.json",
        make_coco_annotation(segmentation={"size": [100, 120], "counts": [505, 9, 91, 4, 11391]}),
    ),
    "labelme-parts": (
        "a.json",
        make_labelme(
            ("polygon", CORNERS, {"group_id": 1}),
            ("polygon", [(1, 1), (9, 1), (1, 9)], {"group_id": 1}),
            ("circle", [(20, 20), (25, 20)]),
        ),
    ),
}


def encode_sample(content, encoding="utf-8"):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode(encoding)


def write_sample(directory, file_name, content):
    path = directory / file_name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_sample(content))
    return path


def read_label_files(path, forced_format=None):
    """Return the `LabelFile`s that a source at `path` has."""
    file_set = fetch_label_files(Location(str(path)))
    files = [
        LabelFile("in", name, "digest", recognise_format(file_set, name, forced_format))
        for name in file_set.list_label_paths()
    ]
    return [file for file in files if file.format and read_label_file(file_set, file)]


def read_sample(directory, file_name, content):
    """Return the only image of a label file."""
    (file,) = read_label_files(write_sample(directory, file_name, content))
    (image,) = file.images
    return image
