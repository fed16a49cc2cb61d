"""An assigned tile needs evidence of review, in each format that CVAT or Label Studio exports."""

import pytest

from alround.errors import InputError
from tests.unit.ledger.support import (
    SIDE_PX,
    LabelProject,
    make_coco_document,
    make_studio_annotation,
    make_studio_task,
    make_voc_text,
    make_yolo_text,
)

CLASSES = ["tree", "car"]
EXPORTED_CLASSES = ("car", "tree")  # tools choose their own order
PRELABELS = [("tree", 0, 4.6, 20.4, 20.7), ("car", 30.2, 30.9, 64, 60.5)]
EDITED_BOXES = [PRELABELS[0], ("car", 35, 30.9, 64, 60.5)]
SIZE_FIELDS = {"width": SIDE_PX, "height": SIDE_PX}
SIZE_XML = f"<size><width>{SIDE_PX}</width><height>{SIDE_PX}</height><depth/></size>"
YOLO_NAMES = "\n".join(EXPORTED_CLASSES)


def build_cvat_xml(tile_id, boxes, extra_xml=""):
    shapes = "".join(
        f'<box label="{name}" xtl="{x:.2f}" ytl="{y:.2f}" xbr="{right:.2f}" ybr="{bottom:.2f}"/>'
        for name, x, y, right, bottom in boxes
    )
    image = f'<image name="{tile_id}.png" width="64" height="64">{shapes}{extra_xml}</image>'
    return {"annotations.xml": f"<annotations><version>1.1</version>{image}</annotations>"}


def build_cvat_coco(tile_id, boxes):
    content = {f"{tile_id}.png": boxes}
    document = make_coco_document(content, EXPORTED_CLASSES, date_captured=0, **SIZE_FIELDS)
    return {"annotations/instances_default.json": document}


def build_cvat_voc(tile_id, boxes, extra_xml=""):
    header_xml = f"<folder/><source><database>Unknown</database></source>{SIZE_XML}"
    text = make_voc_text(f"{tile_id}.png", boxes, 0, header_xml + extra_xml)
    return {
        f"Annotations/{tile_id}.xml": text,
        "ImageSets/Main/default.txt": tile_id,
        "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::",
    }


def build_cvat_yolo(tile_id, boxes):
    return {
        f"obj_train_data/{tile_id}.txt": make_yolo_text(boxes, EXPORTED_CLASSES),
        "obj.names": YOLO_NAMES,
        "train.txt": f"data/obj_train_data/{tile_id}.png",
    }


def build_oriented_yolo(tile_id, boxes):
    lines = []
    for name, x, y, right, bottom in boxes:
        corners = (f"{value / SIDE_PX:.6f}" for value in (x, y, right, y, right, bottom, x, bottom))
        lines.append(" ".join([str(EXPORTED_CLASSES.index(name)), *corners]))
    return {
        f"labels/train/{tile_id}.txt": "\n".join(lines),
        "data.yaml": "names: {0: car, 1: tree}",
    }


def build_studio_coco(tile_id, boxes):
    content = {f"images/0a1b2c3d-{tile_id}.png": boxes}
    size_fields = SIZE_FIELDS if boxes else dict.fromkeys(SIZE_FIELDS)
    return {"result.json": make_coco_document(content, EXPORTED_CLASSES, **size_fields)}


def build_studio_voc(tile_id, boxes):
    truncated_boxes = [(name, *map(int, xyxy)) for name, *xyxy in boxes]
    header_xml = f"<owner><name>Label Studio</name></owner>{SIZE_XML}<segmented>0</segmented>"
    text = make_voc_text(f"0a1b2c3d-{tile_id}.png", truncated_boxes, 0, header_xml)
    return {f"Annotations/0a1b2c3d-{tile_id}.xml": text}


def build_studio_yolo(tile_id, boxes):
    return {
        f"labels/0a1b2c3d__{tile_id}.txt": make_yolo_text(boxes, EXPORTED_CLASSES),
        "classes.txt": YOLO_NAMES,
        "notes.json": {"categories": [], "info": {"contributor": "Label Studio"}},
    }


parametrize_format = pytest.mark.parametrize(
    "build_files",
    [
        build_cvat_xml,
        build_cvat_coco,
        build_cvat_voc,
        build_cvat_yolo,
        build_oriented_yolo,
        build_studio_coco,
        build_studio_voc,
        build_studio_yolo,
    ],
)


class AssignedTile:
    """A project whose only tile was published with `PRELABELS`. Nothing is imported into it."""

    def __init__(self, directory):
        self.project = LabelProject(directory)
        self.project.write_scene("a.tif")
        (assignment,) = self.project.commit_round("one", prelabels=PRELABELS, classes=CLASSES)
        self.tile_id = assignment.tile_id
        self._export_count = 0

    def load_status(self, files, **source_fields):
        """Return the status with `files`, a mapping from path to content, as the only source."""
        self._export_count += 1
        uri = f"export{self._export_count}"
        for path, content in files.items():
            self.project.write_file(f"{uri}/{path}", content)
        status = self.project.load_status({"uri": uri, **source_fields}, classes=CLASSES)
        assert not any("not counted" in note for note in status.notes), status.notes
        return status


@pytest.fixture(scope="module")
def tile(tmp_path_factory):
    return AssignedTile(tmp_path_factory.mktemp("assigned"))


@parametrize_format
@pytest.mark.parametrize("boxes", [[], PRELABELS, PRELABELS[::-1]], ids=["empty", "same", "sorted"])
def test_empty_or_unedited_tile_stays_pending(tile, build_files, boxes):
    status = tile.load_status(build_files(tile.tile_id, boxes))
    assert (status.tiles.pending, status.boxes) == (1, 0)
    assert any("finished: true" in note for note in status.notes)


@parametrize_format
def test_edited_tile_is_labelled(tile, build_files):
    assert tile.load_status(build_files(tile.tile_id, EDITED_BOXES)).tiles.labelled == 1


@parametrize_format
@pytest.mark.parametrize(("boxes", "state"), [([], "confirmed_empty"), (PRELABELS, "labelled")])
def test_finished_source_is_evidence_of_review(tile, build_files, boxes, state):
    status = tile.load_status(build_files(tile.tile_id, boxes), finished=True)
    assert getattr(status.tiles, state) == 1


def test_changed_class_is_an_edit(tile):
    boxes = [("tree", *box[1:]) for box in PRELABELS]
    assert tile.load_status(build_cvat_xml(tile.tile_id, boxes)).tiles.labelled == 1


def test_reviewed_tag_is_evidence_of_review(tile):
    files = build_cvat_xml(tile.tile_id, PRELABELS, '<tag label="reviewed"/>')
    assert tile.load_status(files).tiles.labelled == 1


def test_submitted_annotation_is_evidence_of_review(tile):
    task = make_studio_task(f"{tile.tile_id}.png", make_studio_annotation(PRELABELS))
    assert tile.load_status({"export.json": [task]}).tiles.labelled == 1


def test_task_with_only_a_draft_and_a_prediction_stays_pending(tile):
    results = [make_studio_annotation(EDITED_BOXES)]
    task = make_studio_task(f"{tile.tile_id}.png") | {"drafts": results, "predictions": results}
    assert tile.load_status({"export.json": [task]}).tiles.pending == 1


def test_empty_tile_in_labelme_xml_stays_pending(tile):
    size_xml = "<imagesize><nrows>64</nrows><ncols>64</ncols></imagesize>"
    text = make_voc_text(f"{tile.tile_id}.png", [], extra_xml=size_xml)
    assert tile.load_status({f"default/{tile.tile_id}.xml": text}).tiles.pending == 1


@pytest.mark.parametrize(
    ("build_files", "extra_xml", "content_name"),
    [
        (build_cvat_xml, '<points label="tree" points="3,4"/>', "<points>"),
        (build_cvat_xml, '<cuboid label="car"/>', "<cuboid>"),
        (build_cvat_voc, "<targets><target><points/></target></targets>", "<targets>"),
        (build_cvat_voc, "<object><name>car</name><circle>1</circle></object>", "<circle>"),
    ],
)
@pytest.mark.parametrize("boxes", [[], EDITED_BOXES], ids=["alone", "with boxes"])
def test_unknown_element_holds_the_tile(tile, build_files, extra_xml, content_name, boxes):
    status = tile.load_status(build_files(tile.tile_id, boxes, extra_xml), finished=True)
    assert status.tiles.held == 1
    assert any(content_name in note and tile.tile_id in note for note in status.notes)


@pytest.mark.parametrize(
    ("result_type", "value"),
    [
        ("brushlabels", {"format": "rle", "rle": [0, 1], "brushlabels": ["tree"]}),
        ("keypointlabels", {"x": 5, "y": 5, "width": 1, "keypointlabels": ["tree"]}),
        ("futurelabels", None),
    ],
)
def test_unknown_result_holds_the_tile(tile, result_type, value):
    annotation = make_studio_annotation([]) | {"result": [{"type": result_type, "value": value}]}
    task = make_studio_task(f"{tile.tile_id}.png", annotation)
    status = tile.load_status({"export.json": [task]})
    assert status.tiles.held == 1
    assert any(result_type in note for note in status.notes)


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("datumaro.json", {"info": {}, "categories": {}, "items": [{"annotations": []}]}),
        ("json-min.json", [{"image": "a.tif", "id": 1, "annotation_id": 1}]),
        ("export.csv", "id,image,label\n1,a.tif,"),
        ("kitti.txt", "tree 0.0 0 0.0 4 4 20 20 -1 -1 -1 -1 -1 -1 -1"),
        ("mot.txt", "1,1,4,4,16,16,1,1,1.0"),
    ],
)
def test_unsupported_export_is_refused(tile, path, content):
    with pytest.raises(InputError, match=path):
        tile.project.import_labels(tile.project.write_file(path, content), classes=CLASSES)


def test_unedited_tile_stays_pending_after_its_scene_and_class_are_renamed(tmp_path):
    tile = AssignedTile(tmp_path)
    document = make_coco_document({f"{tile.tile_id}.png": PRELABELS}, EXPORTED_CLASSES)
    source = tile.project.write_file("labels.json", document)
    tile.project.move_scene("a.tif", "b.tif")
    fields = {"classes": ["tree", "vehicle"], "aliases": {"car": "vehicle"}}
    assert tile.project.import_boxes(source, **fields) == {}
