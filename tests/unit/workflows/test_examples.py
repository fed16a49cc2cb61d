"""`spec.examples`, from files to objects in tiles. No model runs."""

import json

import numpy as np
import pytest
import rasterio
import shapely
from pyproj import Transformer

from alround.compute.runner import Runner
from alround.core.progress import Progress
from alround.errors import InputError
from alround.executor.local_executor import LocalExecutor
from alround.selection.holdout import assign_holdout
from alround.stages.batch_plan import plan_batch
from alround.workflows.examples import locate_examples
from alround.workflows.project_state import create_tile_set, load_project_state
from testkit.factories import GEOREFERENCING, make_coco, make_context, make_noise, write_raster

ARCHIVE = {"uri": "archive", "tileSize": 64, "overlap": 16}
BOX, POINT = [60, 20, 90, 40], [75, 30, 75, 30]


def to_lonlat(shape):
    transformer = Transformer.from_crs(GEOREFERENCING["crs"], 4326, always_xy=True)

    def convert(points):
        return np.column_stack(transformer.transform(*(GEOREFERENCING["transform"] @ points.T)))

    return shapely.transform(shape, convert)


def make_geojson(xyxy, **properties):
    shape = shapely.Point(xyxy[:2]) if xyxy[:2] == xyxy[2:] else shapely.box(*xyxy)
    geometry = json.loads(shapely.to_geojson(to_lonlat(shape)))
    feature = {"type": "Feature", "geometry": geometry, "properties": properties}
    return json.dumps({"type": "FeatureCollection", "features": [feature]})


def make_coco_text(name="a.tif", classes=("tank",), **annotation):
    coco = make_coco({name: [(60, 20, 30, 20)]}, classes)
    coco["annotations"][0] |= annotation
    return json.dumps(coco)


def make_label_studio(kind, **value):
    result = {"id": "r", "type": kind, "value": {**value, kind: ["tank"]}}
    return json.dumps([{"data": {"image": "a.tif"}, "annotations": [{"result": [result]}]}])


def make_cvat(shape):
    return (
        f'<annotations><image name="a.tif" width="120" height="100">{shape}</image></annotations>'
    )


FILES = {
    "coco.json": (make_coco_text(), BOX),
    "coco-keypoint.json": (make_coco_text(bbox=[], keypoints=[0, 0, 0, 75, 30, 2]), POINT),
    "coco-point.json": (make_coco_text(bbox=[75, 30, 0, 0]), POINT),
    "a.txt": ("0 0.625 0.3 0.25 0.2", BOX),
    "points/a.txt": ("0 0.625 0.3 0 0", POINT),
    "voc.xml": (
        "<annotation><filename>a.tif</filename><object><name>tank</name><bndbox><xmin>61</xmin>"
        "<ymin>21</ymin><xmax>90</xmax><ymax>40</ymax></bndbox></object></annotation>",
        BOX,
    ),
    "dota/a.txt": ("60 20 90 20 90 40 60 40 tank 0", BOX),
    "cvat.xml": (make_cvat('<box label="tank" xtl="60" ytl="20" xbr="90" ybr="40"/>'), BOX),
    "cvat-point.xml": (make_cvat('<points label="tank" points="75,30"/>'), POINT),
    "studio.json": (make_label_studio("rectanglelabels", x=50, y=20, width=25, height=20), BOX),
    "studio-point.json": (make_label_studio("keypointlabels", x=62.5, y=30, width=0.3), POINT),
    "labelme.json": (
        '{"imagePath": "a.tif", "shapes": '
        '[{"label": "tank", "shape_type": "point", "points": [[75, 30]]}]}',
        POINT,
    ),
    "boxes.csv": ("image,xmin,ymin,xmax,ymax,label,score\na.tif,60,20,90,40,Tank,0.9", BOX),
    "points.csv": ("image,x,y\na.tif,75,30", POINT),
    "box.geojson": (make_geojson(BOX, label="tank"), BOX),
    "point.geojson": (make_geojson(POINT), POINT),
}


@pytest.fixture(autouse=True)
def write_archive(tmp_path):
    write_raster(tmp_path / "archive/a.tif", make_noise(), **GEOREFERENCING)


def load_examples(directory, files, source=(), **fields):
    """Write `files`, of which the first is the source. Return the context, tiles and labels."""
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    examples = [{"uri": next(iter(files)), **dict(source)}]
    context = make_context(directory, **{"archive": ARCHIVE, "examples": examples, **fields})
    log, catalogue, labels = load_project_state(context, [], cache_headers=True)
    tiles = create_tile_set(context, catalogue, log)
    return context, tiles, locate_examples(context, tiles, labels, log)


def read_example(directory, files, source=(), **fields):
    """Return the only example's scene name, class and xyxy in scene pixels."""
    _, _, labels = load_examples(directory, files, source, **fields)
    ((tiles, objects),) = labels.examples
    ((index, instances),) = objects.items()
    (xyxy,) = tiles.table.get_view(index).to_scene(instances.xyxy).round(2).tolist()
    return tiles.table.get_scene(index).name, labels.ledger.classes[instances.classes[0]], xyxy


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_its_box_or_point(tmp_path, name):
    text, expected_xyxy = FILES[name]
    example = read_example(tmp_path, {name: text}, classes=["tank"])
    assert example == ("a.tif", "tank", expected_xyxy)


def test_examples_give_their_classes_to_a_project_that_lists_none(tmp_path):
    files = {"e.json": make_coco_text(), "l.json": make_coco_text(classes=["tree"])}
    _, _, labels = load_examples(tmp_path, files, labels=[{"uri": "l.json"}])
    assert labels.ledger.classes == ["tank", "tree"]
    assert labels.ledger.get_boxes(next(labels.ledger.iter_regions())).classes.tolist() == [1]


def test_class_name_replaces_the_classes_of_the_file(tmp_path):
    files = {"e.geojson": make_geojson(POINT, name="site 4")}
    assert read_example(tmp_path, files, {"className": "silo"})[1] == "silo"


@pytest.mark.parametrize(
    ("label_path", "image_path", "source"),
    [
        ("own/e.json", "own/b.png", {}),
        ("own/e.json", "own/images/b.png", {}),
        ("own/annotations/e.json", "own/images/b.png", {}),
        ("own/labels/train/b.txt", "own/images/train/b.png", {"className": "tank"}),
        ("e.json", "elsewhere/deep/b.png", {"images": "elsewhere"}),
    ],
)
def test_example_may_be_outside_the_archive(tmp_path, label_path, image_path, source):
    write_raster(tmp_path / image_path, make_noise(seed=1))
    text = FILES["a.txt"][0] if label_path.endswith(".txt") else make_coco_text("b.png")
    example = read_example(tmp_path, {label_path: text}, source)
    assert example == (str(tmp_path / image_path), "tank", BOX)


def test_example_may_be_on_a_scene_that_a_filter_excludes(tmp_path):
    write_raster(tmp_path / "archive/b.png", make_noise(seed=1))
    archive = ARCHIVE | {"filter": {"bbox": [-118, 34, -116, 35]}}
    example = read_example(tmp_path, {"e.json": make_coco_text("b.png")}, archive=archive)
    assert example[0] == str(tmp_path / "archive/b.png")


def test_vector_example_on_repeat_views_needs_scenes(tmp_path):
    write_raster(tmp_path / "archive/later.tif", make_noise(seed=1), **GEOREFERENCING)
    files = {"e.geojson": make_geojson(BOX, label="tank")}
    with pytest.raises(InputError, match=r"several overlapping scenes: a\.tif, later\.tif"):
        load_examples(tmp_path, files)
    assert read_example(tmp_path, files, {"scenes": "l*"})[0] == "later.tif"


@pytest.mark.parametrize(
    ("text", "classes", "message"),
    [
        (make_coco_text("b.png"), [], "found no readable image b.png"),
        (make_coco_text(), ["ship"], "classes that are not in spec.classes: 'tank'"),
        (make_coco_text(bbox=[500, 0, 5, 5]), [], "an example that is outside a.tif"),
        (make_coco_text(iscrowd=1), [], "contains no box, shape or point"),
        (make_geojson(POINT), ["tank", "ship"], "1 example(s) with no class"),
        (make_geojson([900, 900, 900, 900]), ["tank"], "1 of its 1 example(s) are in no scene"),
        (json.dumps(make_coco({"a.tif": [(1, 1, 5, 5)] * 1001})), [], "over the limit of 1,000"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_unusable_example_is_rejected_with_its_file_and_cause(tmp_path, text, classes, message):
    with pytest.raises(InputError) as error:
        load_examples(tmp_path, {"e.json": text}, classes=classes)
    assert str(error.value).startswith(f"{tmp_path}/e.json: ")
    assert message in str(error.value)


@pytest.mark.parametrize("directory", ["archive", "outside"])
@pytest.mark.parametrize("is_georeferenced", [True, False])
def test_new_holdout_avoids_the_examples(tmp_path, directory, is_georeferenced):
    """An image outside the archive is a copy of a scene, or covers the same area."""
    names = [f"{index}.tif" for index in range(10)]
    for index, name in enumerate(names):
        transform = GEOREFERENCING["transform"] @ rasterio.Affine.translation(0, 999 * (index + 1))
        profile = GEOREFERENCING | {"transform": transform} if is_georeferenced else {}
        for target in {"archive", directory}:
            write_raster(tmp_path / target / name, make_noise(seed=index + 1), **profile)
    files = {"e.json": json.dumps(make_coco({name: [(1, 1, 9, 9)] for name in names[:7]}))}
    source = {"images": directory} if directory == "outside" else {}
    context, tiles, labels = load_examples(tmp_path, files, source, archive={"uri": "archive"})
    runner = Runner(LocalExecutor(), Progress())
    for salt in "abcd":
        holdout = context.spec.holdout.model_copy(update={"salt": salt})
        spec = context.spec.model_copy(update={"holdout": holdout})
        plan = plan_batch(spec, tiles, labels.ledger, [], runner, labels.examples)
        excluded_mask = assign_holdout(tiles.grid.build_table(), plan.rules.holdout).excluded_mask
        assert excluded_mask[7:].any()
        assert not excluded_mask[:7].any()
