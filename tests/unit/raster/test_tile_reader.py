"""Reading tiles: windows, collars, orientation and resampling."""

import numpy as np
import psutil
import pytest
import rasterio
from PIL import Image, ImageOps
from rasterio.transform import Affine

from alround.raster.tile_reader import read_tiles
from testkit.factories import GEOREFERENCING, make_noise, open_archive, write_raster
from tests.support.archives import load_catalogue

EXIF_ORIENTATION_TAG = 0x0112


def to_channels_last(pixels):
    return pixels.transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("name", "driver"),
    [("a.png", "PNG"), ("odd #1? é!.TIFF", "GTiff"), ("a.JP2", "JP2OpenJPEG"), ("a.bmp", "BMP")],
)
def test_tile_pixels_equal_scene_window(tmp_path, name, driver):
    pixels = make_noise()
    lossless_options = {"reversible": "YES", "quality": 100} if "JP2" in name else {}
    path = write_raster(tmp_path / "temporary", pixels, driver=driver, **lossless_options)
    path.rename(tmp_path / name)
    for ignored_name in "Thumbs.db", "notes.txt", "._a.png", "catalog.json":
        (tmp_path / ignored_name).write_text("{}")
    tiles = open_archive(tmp_path, tileSize=64, overlap=8)
    assert len(tiles) == 4
    for tile, (rgb, valid) in zip(tiles, read_tiles(tiles), strict=True):
        left, top, right, bottom = tile.view.window.xyxy
        assert np.array_equal(rgb, to_channels_last(pixels[:, top:bottom, left:right]))
        assert valid.all()


@pytest.mark.parametrize(
    ("dtype", "fill_value", "profile"),
    [
        ("uint8", 0, {"nodata": 0}),
        ("uint8", 255, {"nodata": 255}),
        ("uint8", 0, {}),
        ("uint16", 0, {}),
        ("int16", -9999, {"nodata": -9999}),
        ("float32", np.nan, {}),
        ("float32", -3.4e38, {"nodata": -3.4e38}),
    ],
)
def test_diagonal_collar_is_masked_in_every_tile(tmp_path, dtype, fill_value, profile):
    pixels = make_noise(3, 300, 300).astype(dtype)
    collar_mask = np.add.outer(np.arange(300), np.arange(300)) < 210
    pixels[:, collar_mask] = fill_value
    path = write_raster(tmp_path / "a.tif", pixels, **profile)
    images = read_tiles(open_archive(path, tileSize=100, overlap=0))
    valid_masks = [image.valid for image in images]
    scene_valid_mask = np.block([valid_masks[:3], valid_masks[3:6], valid_masks[6:]])
    assert np.array_equal(scene_valid_mask, ~collar_mask)
    assert [image.empty for image in images] == [True] + [False] * 8
    assert 110 < images[-1].rgb.mean() < 145


def test_white_roofs_stay_valid_at_tile_and_scene_edges(tmp_path):
    pixels = make_noise(3, 300, 300)
    pixels[:, :, :30] = 255  # a collar
    pixels[:, 120:180, 160:240] = 255  # a roof across two tiles
    pixels[:, :20, 200:230] = 255  # a roof at the scene's edge
    path = write_raster(tmp_path / "a.tif", pixels, nodata=255)
    images = read_tiles(open_archive(path, tileSize=100, overlap=0))
    assert [image.valid.mean() for image in images] == [0.7, 1, 1] * 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_before_tiling(tmp_path, orientation):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = orientation
    path = tmp_path / "a.jpg"
    Image.fromarray(to_channels_last(make_noise())).save(path, exif=exif, subsampling=0)
    upright = ImageOps.exif_transpose(Image.open(path))
    tiles = open_archive(tmp_path, tileSize=64)
    assert tiles[0].scene.window[2:] == upright.size
    for tile, (rgb, _) in zip(tiles, read_tiles(tiles), strict=True):
        assert np.abs(rgb.astype(int) - upright.crop(tile.view.window.xyxy)).mean() < 1


@pytest.fixture
def north_and_south_up_archive(tmp_path):
    south_up = GEOREFERENCING | {"transform": Affine(0.5, 0, 500_000, 0, 0.5, 3_799_950)}
    write_raster(tmp_path / "north.tif", make_noise(), **GEOREFERENCING)
    write_raster(tmp_path / "south.tif", make_noise()[:, ::-1], **south_up)
    return tmp_path


def test_south_up_scene_is_flipped_to_north_up(north_and_south_up_archive):
    north, south = open_archive(north_and_south_up_archive)
    assert np.array_equal(read_tiles([south])[0].rgb, read_tiles([north])[0].rgb)


def test_south_up_scene_has_same_bounds_as_north_up(north_and_south_up_archive):
    north, south = load_catalogue(north_and_south_up_archive).grid.build_table().bounds
    assert np.allclose(south, north, rtol=0, atol=1e-9)


def test_resolution_resamples_tile(tmp_path):
    colours = make_noise(3, 5, 6)
    pixels = np.kron(colours, np.ones((40, 40), np.uint8))
    path = write_raster(tmp_path / "a.tif", pixels, **GEOREFERENCING)
    (image,) = read_tiles(open_archive(path, resolution=2))
    assert image.rgb.shape == (50, 60, 3)
    assert np.array_equal(image.rgb[5::10, 5::10], to_channels_last(colours))


def test_scene_of_ten_billion_pixels_is_read_in_bounded_memory(tmp_path):
    profile = {"width": 100_000, "height": 100_000, "count": 3, "dtype": "uint16", "nodata": 0}
    profile |= {"tiled": True, "sparse_ok": True, **GEOREFERENCING}
    with rasterio.open(tmp_path / "a.tif", "w", **profile) as dataset:
        dataset.write(make_noise(3, 2000, 2000).astype(np.uint16), window=((0, 2000), (0, 2000)))
    initial_rss_bytes = psutil.Process().memory_info().rss
    tiles = open_archive(tmp_path)
    first, last = read_tiles([tiles[0], tiles[-1]])
    assert len(tiles) == 12_544
    assert first.valid.all()
    assert last.empty
    assert psutil.Process().memory_info().rss - initial_rss_bytes < 500e6
