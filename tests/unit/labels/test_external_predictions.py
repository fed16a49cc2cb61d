"""Reading the boxes of a user's model, in each format."""

import json

import geopandas
import numpy as np
import pandas
import pytest
import shapely

from alround.errors import InputError
from alround.filesystem.location import Location
from alround.labels.classes import ClassNames
from alround.labels.external_predictions import read_external_predictions
from testkit.factories import GEOREFERENCING, make_coco, make_noise, write_raster
from tests.support.archives import load_catalogue

XYXY = [70, 10, 90, 30]  # inside tile 1 only
COCO_RESULT = {"image_id": "a.tif", "category_id": 2, "bbox": [70, 10, 20, 20], "score": 0.8}
ROW = {"class": " Ship", "score": 0.8}
EDGE_COLUMNS = dict(zip(["xmin", "ymin", "xmax", "ymax"], XYXY, strict=True))
UTM_BOX = shapely.box(500_035, 3_799_985, 500_045, 3_799_995)


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "a.tif"
    return load_catalogue(write_raster(path, make_noise(), **GEOREFERENCING), tileSize=64)


@pytest.fixture
def read_boxes(tmp_path, catalogue):
    def read_boxes_by_tile(content, ids_location=None):
        """Return `[*scene_xyxy, score, class_index]` by tile index, for tiles that have a box."""
        path = tmp_path / "predictions"
        if isinstance(content, pandas.DataFrame):
            content.to_parquet(path)
        else:
            path.write_text(json.dumps(content))
        predictions = read_external_predictions(
            Location(str(path)), ids_location, catalogue, [], ClassNames(["crane", "ship"])
        )
        boxes_by_tile = {}
        for tile_index in range(len(catalogue.grid.build_table())):
            view = catalogue.grid.build_table().get_view(tile_index)
            boxes = predictions.get_boxes("a.tif", view)
            if len(boxes.xyxy):
                scene_xyxy = view.to_scene(boxes.xyxy).round(2)[0]
                boxes_by_tile[tile_index] = [*scene_xyxy, *boxes.scores, *boxes.classes]
        return boxes_by_tile

    return read_boxes_by_tile


def make_features(**columns):
    return geopandas.GeoDataFrame([ROW | columns], geometry=[UTM_BOX], crs=32611)


@pytest.mark.parametrize(
    "content",
    [
        [COCO_RESULT],
        make_coco({"a.tif": []}, ["crane", "ship"])
        | {"annotations": [COCO_RESULT | {"image_id": 0}]},
        pandas.DataFrame([ROW | {"Scene": "a"} | EDGE_COLUMNS]),
        make_features(),
        make_features(scene="a.tif"),
        json.loads(make_features().to_json()),
    ],
    ids=["coco-results", "coco", "parquet", "geoparquet", "geoparquet-with-scene", "geojson"],
)
def test_every_format_yields_same_boxes(read_boxes, content):
    assert read_boxes(content) == {1: [*XYXY, 0.8, 1]}


def test_coco_results_resolve_ids_from_ids_file(read_boxes, tmp_path):
    ids_path = tmp_path / "ids.json"
    ids_path.write_text(json.dumps(make_coco({"x": [], "a.tif": []}, ["ship", "crane"])))
    results = [COCO_RESULT | {"image_id": 1}]
    assert read_boxes(results, Location(str(ids_path))) == {1: [*XYXY, 0.8, 0]}


def test_box_predicted_on_tile_applies_to_that_tile_only(read_boxes, catalogue):
    result = COCO_RESULT | {
        "image_id": f"{catalogue.grid.build_table().get_id(1)}.png",
        "bbox": [0, 40, 6, 10],
    }
    assert read_boxes([result]) == {1: [56, 40, 62, 50, 0.8, 1]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "contains no boxes"),
        (
            [COCO_RESULT | {"image_id": 42}],
            r"1 image\(s\) do not match exactly one tile or scene: 42",
        ),
        ([COCO_RESULT | {"category_id": 0}], r"category_id 0 is not one of .*\(1, 2\)"),
        ([COCO_RESULT | {"score": 80}], "scores must be from 0 to 1, got 80"),
        ([COCO_RESULT | {"bbox": [700, 10, 20, 20]}], "boxes outside the image: a.tif"),
        (make_features(**{"class": "boat"}), r"not in spec.classes: 'boat' \(1 boxes\)"),
        (make_features().drop(columns="score"), "no score"),
        (
            make_features().set_crs(32612, allow_override=True),
            "none of its geometries intersects the archive",
        ),
        (pandas.DataFrame({"x": np.ones(1)}), "needs a geometry, or the columns"),
    ],
)
def test_invalid_predictions_raise_error_that_names_file_and_cause(read_boxes, content, message):
    with pytest.raises(InputError, match=f"/predictions: .*{message}"):
        read_boxes(content)
