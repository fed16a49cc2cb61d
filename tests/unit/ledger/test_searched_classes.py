"""An image is a negative only for the classes that annotators searched it for."""

import pytest

from tests.unit.ledger.support import (
    make_area_geojson,
    make_geojson,
    make_labels,
    make_studio_annotation,
    make_studio_task,
    make_voc_text,
    make_yolo_text,
)

CLASSES = ["tree", "car"]
TREES = make_labels(3)
CARS = make_labels(2, "car", top=32)
STUDIO_EXPORT = [make_studio_task("a.tif", make_studio_annotation(TREES))]


def write_tree_source(project, format_name, directory="trees"):
    """Write `TREES` on a.tif in a format, and return the entry of `spec.labels`."""
    source = {"uri": directory}
    match format_name:
        case "coco":
            project.write_coco(f"{directory}/a.json", {"a.tif": TREES})
        case "voc":
            project.write_file(f"{directory}/a.xml", make_voc_text("a.tif", TREES))
        case "yolo":
            project.write_file(f"{directory}/a.txt", make_yolo_text(TREES))
        case "label-studio":
            project.write_file(f"{directory}/a.json", STUDIO_EXPORT)
        case "vector":
            project.write_file(f"{directory}/a.geojson", make_geojson({0: TREES}))
            source["area"] = project.write_file("area.geojson", make_area_geojson([0]))
    return source


parametrize_format = pytest.mark.parametrize(
    "format_name", ["coco", "voc", "yolo", "label-studio", "vector"]
)


@pytest.fixture
def class_added(two_scenes):
    """a.tif was labelled before the class `car` was added, and b.tif after."""
    two_scenes.import_labels(write_tree_source(two_scenes, "coco"))
    source = two_scenes.write_coco("both.json", {"b.tif": CARS}, CLASSES)
    two_scenes.import_labels(source, classes=CLASSES)
    return two_scenes


@parametrize_format
def test_class_added_later_is_unsearched_until_the_source_vouches(two_scenes, format_name):
    source = write_tree_source(two_scenes, format_name)
    assert two_scenes.import_unsearched(source) == {"a.tif": []}
    assert two_scenes.import_unsearched(source, classes=CLASSES) == {"a.tif": ["car"]}
    vouching_source = source | {"classes": CLASSES}
    assert two_scenes.import_unsearched(vouching_source, classes=CLASSES) == {"a.tif": []}
    assert two_scenes.import_unsearched(classes=CLASSES) == {"a.tif": []}


@parametrize_format
def test_moving_label_files_does_not_make_negatives(two_scenes, format_name):
    two_scenes.import_labels(write_tree_source(two_scenes, format_name))
    source = write_tree_source(two_scenes, format_name, "moved")
    assert two_scenes.import_unsearched(source, classes=CLASSES) == {"a.tif": ["car"]}


def test_next_export_does_not_make_negatives_of_unchanged_annotations(two_scenes):
    two_scenes.import_labels(two_scenes.write_file("march.json", STUDIO_EXPORT))
    new_task = make_studio_task("b.tif", make_studio_annotation(TREES, id=2))
    source = two_scenes.write_file("april.json", [*STUDIO_EXPORT, new_task])
    assert two_scenes.import_unsearched(source, classes=CLASSES) == {"a.tif": ["car"], "b.tif": []}


def test_name_appended_to_yolo_names_does_not_make_negatives(two_scenes):
    source = write_tree_source(two_scenes, "yolo")
    two_scenes.write_file("trees/classes.txt", "tree")
    two_scenes.import_labels(source)
    two_scenes.write_file("trees/classes.txt", "tree\ncar")
    two_scenes.write_file("trees/b.txt", make_yolo_text(TREES))
    assert two_scenes.import_unsearched(source, classes=CLASSES) == {"a.tif": ["car"], "b.tif": []}


def test_assigned_tile_is_searched_for_the_classes_of_its_round(project):
    project.write_scene("a.tif")
    (tile,) = project.commit_round("one")
    source = project.write_coco("labels.json", {f"{tile.tile_id}.png": TREES}, CLASSES)
    assert project.import_unsearched(source, classes=CLASSES) == {"a.tif": ["car"]}


def test_source_classes_narrow_what_a_file_declares(two_scenes):
    uri = two_scenes.write_coco("labels.json", {"a.tif": TREES}, CLASSES)
    source = {"uri": uri, "classes": ["tree"]}
    assert two_scenes.import_unsearched(source, classes=CLASSES) == {"a.tif": ["car"]}


def test_renamed_class_stays_searched(class_added):
    fields = {"classes": ["palm", "car"], "aliases": {"tree": "palm"}}
    assert class_added.import_unsearched(**fields) == {"a.tif": ["car"], "b.tif": []}


def test_unsearched_class_is_counted_in_a_note(class_added):
    (note,) = class_added.load_status(classes=CLASSES).notes
    assert "are not negatives for: car (1)" in note


@pytest.mark.parametrize("format_name", ["coco", "vector"])
@pytest.mark.parametrize("step", [1, -1], ids=["cars last", "trees last"])
def test_single_class_sources_on_one_image_merge(two_scenes, format_name, step):
    sources = [
        write_tree_source(two_scenes, format_name) | {"classes": ["tree"]},
        two_scenes.write_coco("cars.json", {"a.tif": CARS}, ["car"]),
    ][::step]
    assert two_scenes.import_boxes(*sources, classes=CLASSES) == {"a.tif": CARS + TREES}
    assert two_scenes.import_unsearched(classes=CLASSES) == {"a.tif": []}


@pytest.mark.parametrize("format_name", ["coco", "geojson", "geoparquet"])
def test_export_keeps_unsearched_classes_in_a_new_project(class_added, format_name):
    suffix = {"coco": "json", "geojson": "geojson", "geoparquet": "parquet"}[format_name]
    source = {"uri": f"export.{suffix}"}
    if format_name != "coco":
        source["area"] = f"export-area.{suffix}"
    class_added.export_labels(format_name, source["uri"], classes=CLASSES)
    fields = {"project": "new", "classes": CLASSES}
    assert class_added.import_boxes(source, **fields) == {"a.tif": TREES, "b.tif": CARS}
    assert class_added.import_unsearched(**fields) == {"a.tif": ["car"], "b.tif": []}


def test_yolo_export_omits_a_tile_with_an_unsearched_class(class_added):
    notes = class_added.export_labels("yolo", "dataset", classes=CLASSES)
    (label_path,) = class_added.directory.glob("dataset/labels/*/*.txt")
    assert [line[0] for line in label_path.read_text().splitlines()] == ["1", "1"]
    assert any("1 tile(s) are omitted" in note for note in notes)
