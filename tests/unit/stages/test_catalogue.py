import os

import pytest
import rasterio

from alround.errors import SpecFieldError
from testkit.factories import load_tile_set, make_context, make_noise, open_tile_set, write_raster
from testkit.web import make_stac_item, write_items
from tests.support.archives import load_catalogue


def count_tiles_and_header_reads(directory):
    context = make_context(directory)
    tile_count = len(load_tile_set(context).table)
    return tile_count, context.executor.item_count


@pytest.fixture
def three_scene_directory(tmp_path):
    for name in "abc":
        write_raster(tmp_path / f"archive/{name}.tif", make_noise())
    return tmp_path


def test_catalogue_reads_each_header_once(three_scene_directory):
    assert count_tiles_and_header_reads(three_scene_directory) == (3, 3)
    assert count_tiles_and_header_reads(three_scene_directory) == (3, 0)


def test_catalogue_reads_headers_of_new_and_modified_scenes(three_scene_directory):
    count_tiles_and_header_reads(three_scene_directory)
    write_raster(three_scene_directory / "archive/d.tif", make_noise())
    os.utime(three_scene_directory / "archive/a.tif", (1, 1))
    assert count_tiles_and_header_reads(three_scene_directory) == (4, 2)


def test_tile_key_changes_only_when_stac_asset_changes(tmp_path):
    items_path = write_items(tmp_path / "items.json", make_stac_item("a"))
    context = make_context(tmp_path, archive={"uri": str(items_path)})
    keys = []
    for seed in 0, 1:
        write_raster(tmp_path / "a.tif", make_noise(seed=seed))
        keys += [open_tile_set(context).get_tile(0).key for _ in range(2)]
    assert keys[0] == keys[1] != keys[2] == keys[3]


def test_catalogue_excludes_published_tiles(tmp_path):
    write_raster(tmp_path / "a.tif", make_noise())
    write_raster(tmp_path / "project/rounds/one/tiles/t.png", make_noise())
    context = make_context(tmp_path, archive={"uri": "."})
    assert list(load_tile_set(context).catalogue.scenes) == ["a.tif"]


def test_catalogue_rejects_scene_over_size_limit(tmp_path):
    shape = {"width": 1_000_001, "height": 16, "count": 1, "dtype": "uint8"}
    rasterio.open(tmp_path / "a.tif", "w", tiled=True, sparse_ok=True, **shape).close()
    with pytest.raises(SpecFieldError, match="1,000,001 x 16, over the limit of 1,000,000"):
        load_catalogue(tmp_path)


def test_catalogue_rejects_scene_far_from_requested_resolution(tmp_path):
    coarse_item = make_stac_item("b", **{"proj:transform": [10, 0, 500_000, 0, -10, 3_800_000]})
    items_path = write_items(tmp_path / "items.json", make_stac_item("a"), coarse_item)
    rejects = load_catalogue(items_path, resolution=0.5).rejects
    assert rejects == [("b", "has 10 m pixels, too far from spec.archive.resolution")]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"selection": {"strata": ["county"]}}, "spec.selection.strata: no scene has 'county'"),
        (
            {"archive": {"uri": "archive", "crs": "UTM 11"}},
            "spec.archive.crs: 'UTM 11' cannot be transformed",
        ),
        ({"archive": {"uri": "archive", "filter": {"area": "a.gpkg"}}}, "filter.area: .*a.gpkg"),
    ],
)
def test_catalogue_error_names_invalid_field(tmp_path, fields, message):
    write_raster(tmp_path / "archive/a.tif", make_noise())
    with pytest.raises(SpecFieldError, match=message):
        load_tile_set(make_context(tmp_path, **fields))
