"""The choice of a scene's fingerprint, bands, stretch and masks."""

import os
import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.enums import ColorInterp

from alround.errors import InputError
from alround.raster.tile_reader import group_by_scene, read_tiles
from testkit.factories import GEOREFERENCING, make_noise, open_archive, write_raster
from tests.support.archives import inspect_archive, load_catalogue


def read_scene_image(path, **archive):
    return read_tiles(open_archive(path, tileSize=4096, **archive))[0]


def test_moved_archive_keeps_tile_ids_and_cache_keys(tmp_path):
    tiles = open_archive(write_raster(tmp_path / "x/a.tif", make_noise()), tileSize=64)
    (tmp_path / "x").rename(tmp_path / "y")
    moved_tiles = open_archive(tmp_path / "y", tileSize=64)
    assert [(tile.id, tile.key) for tile in moved_tiles] == [(tile.id, tile.key) for tile in tiles]


def test_cache_key_changes_with_any_input(tmp_path):
    path = write_raster(tmp_path / "a.tif", make_noise(), **GEOREFERENCING)
    different_pixels = write_raster(tmp_path / "x/a.tif", make_noise(seed=1), **GEOREFERENCING)
    shutil.copystat(path, different_pixels)
    tiles = open_archive(path)
    tiles += open_archive(different_pixels)
    tiles += open_archive(path, bands=[3, 2, 1])
    tiles += open_archive(path, resolution=1)
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset/>")
    tiles += open_archive(path)
    os.utime(path, (1, 1))
    tiles += open_archive(path)
    assert len({tile.key for tile in tiles}) == 6


def test_band_out_of_range_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="band 4 is requested, but the file has 3 bands"):
        load_catalogue(write_raster(tmp_path / "a.tif", make_noise()), bands=[4, 3, 2])


@pytest.mark.parametrize(("dtype", "offset"), [("uint16", 0), ("float32", -0.1), ("int16", -900)])
def test_stretch_is_shared_by_all_tiles_of_scene(tmp_path, dtype, offset):
    max_value = 0.3 if dtype == "float32" else 3000
    gradient = np.linspace(max_value / 3, max_value, 128) + offset
    pixels = np.broadcast_to(gradient, (3, 64, 128)).astype(dtype)
    tiles = open_archive(write_raster(tmp_path / "a.tif", pixels), tileSize=64, overlap=0)
    dark, bright = read_tiles(tiles)
    assert (dark.rgb.min(), bright.rgb.max()) == (0, 255)
    assert dark.rgb.max() < bright.rgb.min()


@pytest.mark.parametrize("evidence", ["tags", "names", "spec"])
def test_blue_first_scene_renders_as_rgb(tmp_path, evidence):
    rgb = make_noise()
    bgr = np.concatenate([rgb[::-1], make_noise(2, seed=1)]).astype(np.uint16) * 16
    with rasterio.open(write_raster(tmp_path / "a.tif", bgr), "r+") as dataset:
        if evidence == "tags":
            tags = "blue", "green", "red", "undefined", "undefined"
            dataset.colorinterp = [ColorInterp[tag] for tag in tags]
        if evidence == "names":
            dataset.descriptions = "Blue", "Green", "Red", "NIR", "Red edge"
    image = read_scene_image(tmp_path / "a.tif", bands=[3, 2, 1] if evidence == "spec" else None)
    assert np.abs(image.rgb - rgb.transpose(1, 2, 0).astype(int)).mean() < 10


def test_alpha_band_masks_transparent_pixels(tmp_path):
    pixels = make_noise(4, 10)
    pixels[3, :5] = 0
    pixels[3, 5:] = 255
    path = write_raster(tmp_path / "a.tif", pixels, photometric="RGB", alpha="YES")
    assert read_scene_image(path).valid.mean() == 0.5


def test_infrared_band_tagged_as_alpha_masks_nothing(tmp_path):
    pixels = make_noise(4, 100)
    pixels[3, :-5] = 0  # infrared over water is almost all 0
    pixels[3, -5:] = make_noise(1, 5)[0]
    path = write_raster(tmp_path / "a.tif", pixels, photometric="RGB", alpha="YES")
    assert read_scene_image(path).valid.all()


def test_palette_is_applied(tmp_path):
    image = Image.fromarray(make_noise().transpose(1, 2, 0)).quantize(16)
    image.save(tmp_path / "a.png")
    assert np.array_equal(read_scene_image(tmp_path).rgb, image.convert("RGB"))


@pytest.mark.parametrize("dataset_name", ["rasters", "naip-urban-trees", "neon-trees"])
def test_real_rasters_render_with_usable_contrast(data, dataset_name):
    archive = inspect_archive(data / dataset_name, tileSize=2500)
    tiles_by_scene = group_by_scene(archive.tiles, len(archive.tiles))
    assert len(tiles_by_scene) > 20
    assert not archive.reject_reasons
    for tiles in tiles_by_scene:
        name = tiles[0].scene.name
        ((rgb, valid),) = read_tiles([tiles[len(tiles) // 2]])
        assert valid.any() != (name in ("all-nodata.tif", "inverted_lat.tif")), name
        assert valid.all() or dataset_name == "rasters", name
        if valid.any():
            assert rgb[valid].std() > 10, name
            assert 5 < rgb[valid].mean() < 230, name
