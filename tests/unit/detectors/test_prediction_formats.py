"""A user's predictions, from each format to the stored detector's output."""

import shutil
from types import SimpleNamespace

import geopandas
import numpy as np
import pytest
import shapely

from alround.detectors.interface import TrainingData
from alround.detectors.predictions import PredictionsDetector, read_prediction_file
from alround.errors import InputError
from alround.filesystem.location import Location
from alround.labels.classes import ClassNames
from alround.store.detectors import encode_json_tensor, write_detector
from alround_specs.models import Detector
from testkit.factories import GEOREFERENCING, make_context, make_noise, open_tile_set, write_raster
from tests.support.label_samples import (
    BOUNDS,
    CORNERS,
    ROTATED_LABELS,
    ROTATED_PREDICTIONS,
    write_sample,
)

CLASS_NAMES = ClassNames(["tree", "ship"])
POLYGON = shapely.Polygon(CORNERS)
YOLO_BOX = "0 0.5 0.5 0.5 0.2 0.75\n"


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "a.tif"
    write_raster(path, make_noise(), **GEOREFERENCING)
    return open_tile_set(make_context(path.parent, archive={"uri": "a.tif"}))


def create_detector(directory, uri):
    settings = Detector(type="predictions", uri=str(uri))
    return PredictionsDetector(settings, Location(str(directory / ".detectors")), directory)


def predict_tile(detector, file, tiles):
    predictor = detector.prepare_predictor(file, tiles, [0])[0]
    (instances,) = predictor.predict([SimpleNamespace(number=0, tile=tiles.get_tile(0))])
    return instances


def fit_and_predict(directory, uri, tiles):
    detector = create_detector(directory, uri)
    result = detector.fit(
        tiles, TrainingData({}, CLASS_NAMES.listed, CLASS_NAMES, np.zeros(0, int), [])
    )
    return result.geometry, predict_tile(detector, result.file, tiles)


def assert_is_rotated_sample(geometry, instances):
    assert (geometry, instances.scores.tolist(), instances.classes.tolist()) == (
        "rotated",
        [0.75],
        [0],
    )
    assert instances.xyxy[0] == pytest.approx(BOUNDS, abs=0.001)
    assert instances.shapes[0].symmetric_difference(POLYGON).area < 0.01


@pytest.mark.parametrize("key", ROTATED_PREDICTIONS)
def test_every_format_gives_same_rotated_detection(tmp_path, tiles, key):
    path = write_sample(tmp_path, *ROTATED_PREDICTIONS[key])
    assert_is_rotated_sample(*fit_and_predict(tmp_path, path, tiles))


@pytest.mark.parametrize(
    "columns",
    [{}, {"scene": "a"}, {"scene": "a", "left": 34, "top": 27, "right": 86, "bottom": 73}],
)
@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_vector_file_gives_rotated_detection(tmp_path, tiles, suffix, columns):
    shape = shapely.transform(POLYGON, lambda xy: xy * [0.5, -0.5] + [500_000, 3_800_000])
    rows = [{"class": "tree", "score": 0.75, **columns}]
    geopandas.GeoDataFrame(rows, geometry=[shape], crs=32611).to_file(tmp_path / f"x.{suffix}")
    assert_is_rotated_sample(*fit_and_predict(tmp_path, f"x.{suffix}", tiles))


@pytest.mark.parametrize("uri", ["predict", "predict/labels/*.txt", "predict.zip"])
def test_ultralytics_directory_is_read_by_any_uri(tmp_path, tiles, uri):
    write_sample(tmp_path, "predict/labels/a.txt", YOLO_BOX)
    write_sample(tmp_path, "predict/labels/other.txt", "")
    write_sample(tmp_path, "predict/data.yaml", "names: [ship, tree]")
    shutil.make_archive(tmp_path / "predict", "zip", tmp_path / "predict")
    geometry, instances = fit_and_predict(tmp_path, uri, tiles)
    assert (geometry, instances.classes.tolist(), instances.shapes) == ("box", [1], None)
    assert instances.xyxy[0] == pytest.approx([30, 40, 90, 60])


def test_shapes_stay_with_their_rows_when_sorted_by_score(tmp_path, tiles):
    content = "0 0.5 0.5 0.5 0.2 0.9\n1 0.5\n1 0 0 0.5 0 0 0.5 0.95\n"
    _, instances = fit_and_predict(tmp_path, write_sample(tmp_path, "a.txt", content), tiles)
    assert instances.classes.tolist() == [1, 0]
    assert instances.compute_areas() == pytest.approx([1500, 1200])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([ROTATED_LABELS["yolo"]], "no score for a box of a.*save_conf"),
        ([ROTATED_LABELS["dota"]], "no score"),
        ([("a.txt", "2 0.5 0.5 0.5 0.2 0.75")], "class 2, and there are 2 class names"),
        ([("a.txt", YOLO_BOX), ROTATED_PREDICTIONS["ultralytics-json"]], "several formats"),
        ([("notes.txt", "none")], "contains no predictions"),
        ([], "matches no file"),
    ],
)
def test_invalid_predictions_are_refused_with_cause(tmp_path, tiles, files, message):
    for file in files:
        write_sample(tmp_path / "out", *file)
    with pytest.raises(InputError, match=message):
        fit_and_predict(tmp_path, "out", tiles)


@pytest.mark.parametrize("key", ["yolo", "dota", "csv", "coco"])
def test_box_prompts_need_no_scores(tmp_path, tiles, key):
    path = write_sample(tmp_path, *ROTATED_LABELS[key])
    prompts = read_prediction_file(str(path), None, tmp_path, tiles.catalogue, [])
    boxes = prompts.get_boxes("a.tif", tiles.table.get_view(0))
    assert [*boxes.xyxy[0], *boxes.scores] == pytest.approx([*BOUNDS, 1], abs=0.001)


def test_stored_detector_without_shapes_loads(tmp_path, tiles):
    detector = create_detector(tmp_path, "absent.json")
    tensors = {
        "scenes": encode_json_tensor({"a.tif": 1}),
        "boxes": np.array([[*BOUNDS, 0.75, 1, 0, 0, 120, 100]]),
    }
    instances = predict_tile(detector, write_detector(detector.directory, tensors), tiles)
    assert (instances.xyxy.tolist(), instances.shapes) == ([BOUNDS], None)
