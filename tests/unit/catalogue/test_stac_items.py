import numpy as np
import pytest

from alround.raster.tile_reader import read_tiles
from testkit.factories import make_noise, open_archive, write_raster
from testkit.web import make_stac_item, write_items
from tests.support.archives import inspect_archive, load_catalogue

RGB = "red", "green", "blue"
BGR = RGB[::-1]
RADAR_ITEM = make_stac_item("radar", {key: {"href": f"{key}.tif"} for key in ("vv", "vh")})


@pytest.fixture
def catalogue_without_rasters(tmp_path):
    asset = {"href": "b.tif", "proj:code": "EPSG:32612", "proj:shape": [2000, 1000]}
    items = (
        make_stac_item("a"),
        make_stac_item("b", {"x": asset}, datetime=None, start_datetime="2019-01-01T00:00:00Z"),
        make_stac_item("c", datetime=None, east=1),
    )
    return load_catalogue(write_items(tmp_path / "items.json", *items))


def test_item_with_projection_fields_is_tiled_without_opening_raster(catalogue_without_rasters):
    assert catalogue_without_rasters.scenes["a"].header[:3] == (120, 100, "EPSG:32611")
    assert len(catalogue_without_rasters.grid.build_table()) == 5
    assert catalogue_without_rasters.rejects == []


def test_asset_projection_fields_override_item_fields(catalogue_without_rasters):
    assert catalogue_without_rasters.scenes["b"].header[:3] == (1000, 2000, "EPSG:32612")


def test_item_without_datetime_uses_start_datetime_if_any(catalogue_without_rasters):
    assert catalogue_without_rasters.scenes["b"].date.year == 2019
    assert catalogue_without_rasters.scenes["c"].date is None


@pytest.mark.parametrize(
    "assets",
    [
        {"x": {"href": "bgr.tif", "eo:bands": [{"common_name": colour} for colour in BGR]}},
        {"x": {"href": "bgr.tif", "bands": [{"eo:common_name": colour} for colour in BGR]}},
        {
            "a": {"href": "bgr.tif", "roles": ["data"]},
            "z": {"href": "rgb.tif", "roles": ["visual"]},
        },
        {colour: {"href": f"{colour}.tif"} for colour in RGB},
        {"B04": {"href": "red.tif"}, "B03": {"href": "green.tif"}, "B02": {"href": "blue.tif"}},
        {
            colour[::-1]: {"href": f"{colour}.tif", "bands": [{"eo:common_name": colour}]}
            for colour in RGB
        },
    ],
)
def test_asset_selection_finds_rgb_in_one_or_three_assets(tmp_path, assets):
    pixels = make_noise()
    write_raster(tmp_path / "rgb.tif", pixels)
    write_raster(tmp_path / "bgr.tif", pixels[::-1])
    for colour, band in zip(RGB, pixels, strict=True):
        write_raster(tmp_path / f"{colour}.tif", band[None])
    item = make_stac_item("a", assets | {"a0": {"href": "t.png", "roles": ["thumbnail"]}})
    tiles = open_archive(write_items(tmp_path / "items.json", item))
    assert np.array_equal(read_tiles(tiles)[0].rgb, pixels.transpose(1, 2, 0))


def test_asset_selection_uses_keys_from_spec(tmp_path):
    catalogue = load_catalogue(write_items(tmp_path / "items.json", RADAR_ITEM), assets=["vv"])
    assert list(catalogue.scenes) == ["radar"]


def test_asset_selection_uses_visual_assets_of_real_catalogue(data):
    tiles = open_archive(data / "stac/planet-disaster")
    assert len(tiles) == 5
    assert all(read_tiles([tile])[0].rgb.std() > 10 for tile in tiles)
    assert {tile.scene.source.assets[0].suffix for tile in tiles} == {".tif"}


@pytest.mark.parametrize(
    ("item", "expected_reason"),
    [
        (RADAR_ITEM, "no RGB asset: set spec.archive.assets to keys from vh, vv"),
        (make_stac_item("small"), "size 120 x 50 does not match proj:shape (120 x 100)"),
        (make_stac_item("absent"), "absent.tif is missing"),
        (make_stac_item("malformed") | {"assets": 3}, "malformed STAC item"),
    ],
)
def test_invalid_item_rejects_only_its_scene(tmp_path, item, expected_reason):
    write_raster(tmp_path / "a.tif", make_noise())
    write_raster(tmp_path / "small.tif", make_noise(3, 50))
    valid_items = [
        make_stac_item(f"valid{index}", {"x": {"href": "a.tif"}}, east=index) for index in (1, 2)
    ]
    archive = inspect_archive(write_items(tmp_path / "items.json", *valid_items, item))
    assert [tile.scene.name for tile in archive.tiles] == ["valid1", "valid2"]
    assert list(archive.reject_reasons) == [item["id"]]
    assert expected_reason in archive.reject_reasons[item["id"]]
