"""Labels that `alround export` writes can be imported again."""

import json

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio import Affine

from alround.errors import InputError
from alround.filesystem.location import Location
from alround.workflows.export.datasets import collect_labels
from alround.workflows.export.writers import WRITERS
from testkit.factories import GEOREFERENCING, make_coco, make_context, make_noise, write_raster
from tests.support.archives import load_catalogue
from tests.unit.labels.support import import_sources, list_regions

TILING = {"tileSize": 64, "overlap": 16}
TREE_XYXY = np.array([[10, 20, 30, 40], [44, 5, 70, 15], [100, 80, 115, 95]])


def export_labels(directory, source_uri, format_name, output_name, project="project"):
    """Import `source_uri` into `project`, export its labels, and return the exported data set."""
    archive = {"uri": "archive", **TILING}
    context = make_context(
        directory, archive=archive, labels=[{"uri": source_uri}], project=project
    )
    dataset = collect_labels(context)
    WRITERS[format_name](context, dataset, Location(str(directory / output_name)))
    return dataset


def write_coco_labels(path, xyxy):
    xywh = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]).tolist()
    path.write_text(json.dumps(make_coco({"a.tif": xywh})))


def import_regions(directory, **source):
    catalogue = load_catalogue(directory / "archive", **TILING)
    return list_regions(import_sources(directory, catalogue, [source]))


@pytest.mark.parametrize(
    ("format_name", "suffix"), [("geojson", "geojson"), ("geoparquet", "parquet")]
)
@settings(max_examples=8)
@given(degrees=st.floats(0, 360), y_scale=st.sampled_from([-0.5, 0.3]), seed=st.integers(0, 99))
def test_vector_export_round_trips_under_any_geotransform(
    tmp_path_factory, format_name, suffix, degrees, y_scale, seed
):
    directory = tmp_path_factory.mktemp("vector")
    transform = Affine.translation(5e5, 3.8e6) @ Affine.rotation(degrees)
    transform = transform @ Affine.scale(0.5, y_scale)
    write_raster(directory / "archive/a.tif", make_noise(), crs="EPSG:32611", transform=transform)
    expected = TREE_XYXY + np.random.default_rng(seed).uniform(-4, 4, TREE_XYXY.shape)
    write_coco_labels(directory / "in.json", expected)

    export_labels(directory, "in.json", format_name, f"out.{suffix}")
    (region,) = import_regions(directory, uri=f"out.{suffix}", area=f"out-area.{suffix}")
    assert region.xyxy == pytest.approx(expected, abs=0.05)


@pytest.fixture(scope="module")
def yolo_directory(tmp_path_factory):
    """A directory with an archive, its labels in `in.json`, and their YOLO export in `out`."""
    directory = tmp_path_factory.mktemp("yolo")
    write_raster(directory / "archive/2019/a.tif", make_noise(), **GEOREFERENCING)
    write_coco_labels(directory / "in.json", TREE_XYXY)
    export_labels(directory, "in.json", "yolo", "out")
    return directory


def test_yolo_export_has_an_image_per_labelled_tile(yolo_directory):
    png_paths = yolo_directory.glob("out/images/train/*.png")
    assert [Image.open(path).size for path in png_paths] == [(64, 64)] * 6


def test_yolo_export_round_trips_class_names(yolo_directory):
    assert yaml.safe_load((yolo_directory / "out/data.yaml").read_text())["names"] == {0: "tree"}
    assert import_regions(yolo_directory, uri="out")[0].classes[0] == "tree"


def test_yolo_export_round_trips_boxes(yolo_directory):
    (image,) = export_labels(yolo_directory, "out", "coco", "again.json", project="second").images
    expected = np.sort(TREE_XYXY, axis=0)
    assert np.sort(image.boxes.xyxy, axis=0) == pytest.approx(expected, abs=0.01)


def test_yolo_export_rejects_non_empty_directory(yolo_directory):
    with pytest.raises(InputError, match="not an empty"):
        export_labels(yolo_directory, "in.json", "yolo", "out")
