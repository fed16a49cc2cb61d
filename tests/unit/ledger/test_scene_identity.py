"""Labels follow a scene's pixels, and never reach another image that has its name."""

import json
import shutil

import pytest

from alround.errors import InputError
from alround.workflows.project_state import load_catalogue
from tests.unit.ledger.support import (
    make_area_geojson,
    make_geojson,
    make_labels,
    make_yolo_text,
)

BOXES = make_labels(4)
OTHER_BOXES = make_labels(2, top=32)
REPLACEMENTS = {
    "other pixels": {"seed": 9, "site_index": 0},
    "other location": {"seed": 0, "site_index": 5},
    "other CRS": {"seed": 0, "site_index": 0, "crs": 4230},
    "other size": {"seed": 9, "site_index": 0, "side_px": 128},
    "not georeferenced": {"seed": 9},
}


@pytest.fixture(params=[True, False], ids=["georeferenced", "not georeferenced"])
def labelled(request, project):
    """a.tif is labelled as a scene, and b.tif as an assigned tile."""
    project.write_scene("a.tif", 0, 0 if request.param else None)
    project.write_scene("b.tif", 1, 1 if request.param else None)
    project.write_coco("labels/scene.json", {"a.tif": BOXES})
    (tile,) = project.commit_round("one", "labels")
    project.write_coco("labels/tile.json", {f"{tile.tile_id}.png": OTHER_BOXES})
    project.import_labels("labels")
    return project


@pytest.fixture
def replaced(two_scenes):
    """labels.json labelled a.tif, which has since been overwritten by another image."""
    two_scenes.import_labels(two_scenes.write_coco("labels.json", {"a.tif": BOXES}))
    two_scenes.write_scene("a.tif", seed=9, site_index=0)
    return two_scenes


def strip_digests(boxes_by_scene):
    """Return `boxes_by_scene` with `name@` for each `name@digest`."""
    return {"".join(name.partition("@")[:2]): boxes for name, boxes in boxes_by_scene.items()}


@pytest.mark.parametrize(
    "moves",
    [
        {"a.tif": "2026/a.tif", "b.tif": "2026/b.tif"},
        {"a.tif": "c.tif", "b.tif": "d.tif"},
        {"a.tif": "b.tif", "b.tif": "a.tif"},
    ],
    ids=["moved", "renamed", "swapped"],
)
def test_moved_scenes_keep_labels_and_tile_states(labelled, moves):
    for name in moves:
        labelled.move_scene(name, f"{name}.partial")
    for name, new_name in moves.items():
        labelled.move_scene(f"{name}.partial", new_name)
    expected = {moves["a.tif"]: BOXES, moves["b.tif"]: OTHER_BOXES}
    assert labelled.import_boxes("labels") == expected
    assert labelled.import_boxes() == expected
    assert labelled.load_status().tiles.labelled == 1
    assert labelled.commit_round("two") == []  # no tile has returned to the pool


def test_copied_archive_keeps_labels(labelled):
    archive = labelled.directory / "archive"
    shutil.copytree(archive, labelled.directory / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(archive)
    assert labelled.import_boxes(archive={"uri": "copy"}) == {"a.tif": BOXES, "b.tif": OTHER_BOXES}


def test_wider_root_keeps_labels_off_a_sibling_with_the_same_name(project):
    project.write_scene("north/a.tif", seed=0)
    project.write_scene("east/a.tif", seed=1)
    source = project.write_coco("labels.json", {"a.tif": BOXES})
    project.import_labels(source, archive={"uri": "archive/north"})
    assert project.import_boxes(source) == {"north/a.tif": BOXES}


def test_change_of_bands_keeps_labels(project):
    project.write_scene("a.tif", seed=0, site_index=0, band_count=4)
    project.write_scene("b.tif", seed=1, band_count=4)
    expected = {"a.tif": BOXES, "b.tif": OTHER_BOXES}
    project.import_labels(project.write_coco("labels.json", expected))
    assert project.import_boxes(archive={"bands": [4, 1, 2]}) == expected


def test_edit_of_a_label_file_follows_its_renamed_scene(two_scenes):
    two_scenes.import_labels(two_scenes.write_coco("labels.json", {"a.tif": BOXES}))
    two_scenes.move_scene("a.tif", "c.tif")
    source = two_scenes.write_coco("labels.json", {"a.tif": OTHER_BOXES})
    assert two_scenes.import_boxes(source) == {"c.tif": OTHER_BOXES}


@pytest.mark.parametrize("replacement", REPLACEMENTS.values(), ids=REPLACEMENTS)
def test_different_image_under_the_same_name_gets_no_labels(two_scenes, replacement):
    source = two_scenes.write_coco("labels.json", {"a.tif": BOXES})
    two_scenes.import_labels(source)
    two_scenes.write_scene("a.tif", **replacement)
    assert strip_digests(two_scenes.import_boxes(source)) == {"a.tif@": BOXES}
    two_scenes.commit_round("one", tile_count=9)  # records the new image's identity
    assert strip_digests(two_scenes.import_boxes()) == {"a.tif@": BOXES}


def test_different_image_is_named_in_a_note(replaced):
    (note,) = replaced.import_labels().notes
    assert "are different images" in note
    assert "a.tif" in note


def test_different_image_under_a_new_prefix_gets_no_labels(project):
    project.write_scene("march/a.tif", seed=0)
    project.write_scene("april/a.tif", seed=1)
    source = project.write_coco("labels.json", {"a.tif": BOXES})
    project.import_labels(source, archive={"uri": "archive/march"})
    boxes = project.import_boxes(source, archive={"uri": "archive/april"})
    assert strip_digests(boxes) == {"a.tif@": BOXES}


@pytest.mark.parametrize("boxes", [BOXES, []], ids=["labelled", "confirmed empty"])
def test_copy_of_a_label_file_does_not_label_a_different_image(two_scenes, boxes):
    content = {"a.tif": boxes, "b.tif": OTHER_BOXES}
    two_scenes.import_labels(two_scenes.write_coco("labels.json", content))
    two_scenes.write_scene("a.tif", seed=9, site_index=0)
    actual = two_scenes.import_boxes(two_scenes.write_coco("copy.json", content))
    assert strip_digests(actual) == {"a.tif@": boxes, "b.tif": OTHER_BOXES}


@pytest.mark.parametrize("path", ["labels.json", "edited-copy.json"])
def test_edited_labels_of_a_replaced_image_are_refused(replaced, path):
    with pytest.raises(InputError, match="different image"):
        replaced.import_labels(replaced.write_coco(path, {"a.tif": BOXES[1:]}))


def test_edit_of_another_image_in_the_file_is_imported(replaced):
    source = replaced.write_coco("labels.json", {"a.tif": BOXES, "b.tif": OTHER_BOXES})
    assert strip_digests(replaced.import_boxes(source)) == {"a.tif@": BOXES, "b.tif": OTHER_BOXES}


def test_corrected_yolo_names_apply_to_a_replaced_empty_image(two_scenes):
    two_scenes.write_file("yolo/a.txt", "")
    two_scenes.write_file("yolo/b.txt", make_yolo_text(BOXES))
    two_scenes.write_file("yolo/classes.txt", "car\ntree")
    two_scenes.import_labels("yolo", classes=["tree", "car"])
    two_scenes.write_scene("a.tif", seed=9, site_index=0)
    two_scenes.write_file("yolo/classes.txt", "tree\ncar")
    boxes = two_scenes.import_boxes("yolo", classes=["tree", "car"])
    assert strip_digests(boxes) == {"a.tif@": [], "b.tif": BOXES}


def test_vector_labels_stay_off_a_later_image_of_their_area(two_scenes):
    source = {
        "uri": two_scenes.write_file("boxes.geojson", make_geojson({0: BOXES})),
        "area": two_scenes.write_file("area.geojson", make_area_geojson([0])),
    }
    two_scenes.import_labels(source)
    two_scenes.write_scene("a.tif", seed=9, site_index=0)
    two_scenes.write_file("boxes.geojson", make_geojson({0: BOXES[1:]}))
    assert strip_digests(two_scenes.import_boxes(source)) == {"a.tif@": BOXES[1:]}


def test_restored_image_has_its_labels_again(replaced):
    replaced.import_labels(replaced.write_coco("new.json", {"a.tif": OTHER_BOXES}))
    replaced.write_scene("a.tif", seed=0, site_index=0)
    assert strip_digests(replaced.import_boxes()) == {"a.tif": BOXES, "a.tif@": OTHER_BOXES}


def test_new_file_labels_the_new_image(replaced):
    boxes = replaced.import_boxes("labels.json", replaced.write_coco("new.json", {"a.tif": []}))
    assert strip_digests(boxes) == {"a.tif@": BOXES, "a.tif": []}


def test_export_of_a_replaced_image_can_be_imported(replaced):
    replaced.export_labels("coco", "export.json")
    document = json.loads((replaced.directory / "export.json").read_text())
    del document["annotations"][0]
    boxes = replaced.import_boxes(replaced.write_file("export.json", document))
    assert strip_digests(boxes) == {"a.tif@": BOXES[1:]}


def test_new_image_is_assigned_under_a_distinct_tile_id(project):
    project.write_scene("a.tif", seed=0)
    (old_tile,) = project.commit_round("one")
    project.write_scene("a.tif", seed=1)
    (new_tile,) = project.commit_round("two")
    assert new_tile.tile_id != old_tile.tile_id
    content = {f"{old_tile.tile_id}.png": BOXES, f"{new_tile.tile_id}.png": OTHER_BOXES}
    boxes = project.import_boxes(project.write_coco("labels.json", content))
    assert strip_digests(boxes) == {"a.tif@": BOXES, "a.tif": OTHER_BOXES}


class TestYoloExportOfAScene:
    """Its files have the ids of tiles that no round has assigned."""

    @pytest.fixture
    def label_path(self, project):
        project.write_scene("a.tif", seed=0)
        source = project.write_coco("labels.json", {"a.tif": BOXES})
        project.export_labels("yolo", "dataset", source)
        project.import_labels("dataset/labels")
        (path,) = project.directory.glob("dataset/labels/train/*.txt")
        return path

    def test_edit_follows_the_renamed_scene(self, project, label_path):
        project.move_scene("a.tif", "c.tif")
        label_path.write_text(make_yolo_text(OTHER_BOXES))
        assert project.import_boxes("dataset/labels") == {"c.tif": OTHER_BOXES}

    def test_edit_is_refused_for_a_different_image(self, project, label_path):
        project.write_scene("a.tif", seed=1)
        label_path.write_text(make_yolo_text(OTHER_BOXES))
        with pytest.raises(InputError, match="different image"):
            project.import_labels("dataset/labels")

    def test_labels_stay_when_a_different_image_is_assigned(self, project, label_path):
        project.write_scene("a.tif", seed=1)
        project.commit_round("one")
        assert strip_digests(project.import_boxes()) == {"a.tif@": BOXES}


@pytest.mark.parametrize(
    ("scenes", "source", "path"),
    [
        (["2019/a.tif", "2020/b.tif"], "labels", "labels/2019/b.txt"),
        (["north/a.tif", "south/b.tif"], "labels", "labels/north/b.txt"),
        (["north/a.tif", "south/b.tif"], "labels/north", "labels/north/b.txt"),
        (["site-b/b.tif"], "labels", "labels/site-a/b.txt"),
        (["2020/b.tif"], "labels/2019", "labels/2019/b.txt"),
    ],
)
def test_label_file_in_a_contradicting_directory_is_refused(project, scenes, source, path):
    for seed, name in enumerate(scenes):
        project.write_scene(name, seed)
    project.write_file(path, make_yolo_text(BOXES))
    with pytest.raises(InputError, match="match no tile or scene"):
        project.import_labels(source)


def test_directories_distinguish_scenes_that_share_a_file_name(project):
    expected = {"2019/a.tif": BOXES, "2020/a.tif": OTHER_BOXES}
    for seed, (name, boxes) in enumerate(expected.items()):
        project.write_scene(name, seed)
        project.write_file(f"labels/{name.replace('.tif', '.txt')}", make_yolo_text(boxes))
    assert project.import_boxes("labels") == expected


def test_tiles_exported_into_the_archive_are_not_scenes(labelled):
    labelled.export_labels("yolo", "archive/dataset")
    assert len(list(labelled.directory.glob("archive/dataset/images/train/*.png"))) == 2
    context = labelled.make_context()
    catalogue = load_catalogue(context, context.project.read_log(), cache_headers=False)
    assert list(catalogue.scenes) == ["a.tif", "b.tif"]
