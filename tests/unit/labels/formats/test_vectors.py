"""Importing georeferenced vector labels."""

import geopandas
import numpy as np
import pytest
import shapely

from alround.errors import InputError
from alround.stages.label_notes import iter_label_notes
from testkit.factories import GEOREFERENCING, make_noise, write_raster
from tests.support.archives import load_catalogue
from tests.unit.labels.support import import_sources, list_regions

TREE_XYXY = np.array([[10, 20, 30, 40], [44, 5, 70, 15], [100, 80, 115, 95]])
SOURCE = {"uri": "trees.gpkg", "area": "area.gpkg"}


@pytest.fixture
def directory(tmp_path):
    write_raster(tmp_path / "archive/2019/a.tif", make_noise(), **GEOREFERENCING)
    return tmp_path


@pytest.fixture
def partly_labelled_directory(directory):
    write_boxes(directory / "trees.gpkg", TREE_XYXY, label=["a"] * 3)
    write_boxes(directory / "area.gpkg", [0, 0, 70, 70])
    return directory


@pytest.fixture
def two_date_directory(directory):
    write_raster(directory / "archive/2020/a.tif", make_noise(seed=1), **GEOREFERENCING)
    write_boxes(directory / "trees.gpkg", TREE_XYXY, label=["a"] * 3)
    write_boxes(directory / "area.gpkg", [0, 0, 120, 100])
    return directory


def write_boxes(path, scene_xyxy, crs=32611, **columns):
    utm_xyxy = np.reshape(scene_xyxy, (-1, 4)) * [0.5, -0.5, 0.5, -0.5] + [500_000, 3_800_000] * 2
    frame = geopandas.GeoDataFrame(columns, geometry=shapely.box(*utm_xyxy.T), crs=32611)
    frame.to_crs(crs).to_file(path)


def import_source(directory, **source):
    catalogue = load_catalogue(directory / "archive", tileSize=64, overlap=16)
    return import_sources(directory, catalogue, [source])


@pytest.mark.parametrize("crs", [4326, 3857, 2229])
@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
def test_every_format_and_crs_yields_same_labels(directory, suffix, crs):
    classes = ["pin", "chêne", "pin"]
    write_boxes(directory / f"trees.{suffix}", TREE_XYXY, crs, Class=classes)
    write_boxes(directory / f"area.{suffix}", [-5, -5, 125, 105], crs)
    result = import_source(directory, uri=f"trees.{suffix}", area=f"area.{suffix}")
    (region,) = list_regions(result)
    assert region.xyxy == pytest.approx(TREE_XYXY, abs=0.01)
    assert region.classes == classes


def test_source_without_area_is_rejected(partly_labelled_directory):
    with pytest.raises(InputError, match=r"spec\.labels\[\]\.area is required"):
        import_source(partly_labelled_directory, uri="trees.gpkg")


def test_only_tiles_entirely_inside_area_are_labelled(partly_labelled_directory):
    (region,) = list_regions(import_source(partly_labelled_directory, **SOURCE))
    assert (region.window, len(region.xyxy)) == ((0, 0, 64, 64), 2)


def test_adjacent_labelled_tiles_form_one_region(partly_labelled_directory):
    write_boxes(partly_labelled_directory / "area.gpkg", [0, 0, 120, 70])
    (region,) = list_regions(import_source(partly_labelled_directory, **SOURCE))
    assert region.window == (0, 0, 120, 64)
    assert region.xyxy == pytest.approx(TREE_XYXY[:2], abs=0.01)


def test_shapes_outside_labelled_tiles_are_reported(partly_labelled_directory):
    (note,) = iter_label_notes(import_source(partly_labelled_directory, **SOURCE))
    assert "1 shape(s) are not used, because they are on no tile" in note


def test_area_in_overlapping_scenes_is_rejected(two_date_directory):
    with pytest.raises(InputError, match=r"several overlapping scenes.*spec\.labels\[\]\.scenes"):
        import_source(two_date_directory, **SOURCE)


def test_scenes_pattern_selects_among_overlapping_scenes(two_date_directory):
    (region,) = list_regions(import_source(two_date_directory, **SOURCE, scenes="2020/*"))
    assert region.scene == "2020/a.tif"
