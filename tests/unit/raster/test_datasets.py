"""Opening rasters: bad files, changed files, remote files and storage failures."""

import os

import numpy as np
import pytest
import rasterio

from alround.errors import StaleInputError, StorageError
from alround.raster.tile_reader import read_tile_images, read_tiles
from testkit.factories import GEOREFERENCING, make_noise, open_archive, write_raster
from testkit.servers import create_bucket, get_s3_filesystem
from tests.support.archives import inspect_archive, load_catalogue


def test_named_pipe_is_rejected_without_blocking(tmp_path):
    write_raster(tmp_path / "a.tif", make_noise())
    os.mkfifo(tmp_path / "b.tif")
    assert "not a regular file" in dict(load_catalogue(tmp_path).rejects)["b.tif"]


@pytest.mark.parametrize("suffix", [".tif", ".png", ".jpg"])
@pytest.mark.parametrize("remaining_fraction", [0, 0.6])
def test_truncated_file_is_rejected(tmp_path, suffix, remaining_fraction):
    write_raster(tmp_path / "complete.tif", make_noise())
    path = write_raster(tmp_path / f"truncated{suffix}", make_noise())
    os.truncate(path, int(path.stat().st_size * remaining_fraction))
    (reject,) = load_catalogue(tmp_path).rejects
    assert reject.scene == path.name
    assert reject.reason.startswith("cannot be read: ")


@pytest.mark.parametrize("changed_name", ["a.png", "a.pgw"])
def test_changed_asset_or_sidecar_raises_stale_input_error(tmp_path, changed_name):
    write_raster(tmp_path / "a.png", make_noise())
    (tmp_path / "a.pgw").write_text("1\n0\n0\n-1\n0\n0\n")
    tiles = open_archive(tmp_path)
    os.utime(tmp_path / changed_name, (0, 0))
    with pytest.raises(StaleInputError, match=changed_name):
        read_tile_images(tiles)


def test_deleted_file_raises_instead_of_rejecting_scene(tmp_path):
    tiles = open_archive(write_raster(tmp_path / "a.tif", make_noise()))
    (tmp_path / "a.tif").unlink()
    with pytest.raises(StorageError, match="has changed or been deleted"):
        read_tiles(tiles)


def test_storage_failure_raises_instead_of_rejecting_scene(tmp_path, server):
    write_raster(tmp_path / "a.tif", make_noise())
    tiles = open_archive(f"{server.url}/a.tif")
    server.routes["/a.tif"] = lambda _: 503
    with pytest.raises(StorageError, match="503"):
        read_tiles(tiles)


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    """A tiled JPEG 2000, a PNG with a world file, a GeoTIFF with a mask file, and a text file."""
    directory = tmp_path_factory.mktemp("archive")
    profile = {"BLOCKXSIZE": 64, "BLOCKYSIZE": 64, **GEOREFERENCING}
    write_raster(directory / "é #1.jp2", make_noise(3, 300, 300), **profile)
    write_raster(directory / "B.PNG", make_noise(seed=1), driver="PNG")
    (directory / "B.PGW").write_text("2\n0\n0\n-2\n500000\n3000000\n")
    path = write_raster(directory / "c.tif", make_noise(seed=2))
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as dataset:
        dataset.write_mask(make_noise(1)[0] > 99)
    (directory / "d.tif").write_text("not an image")
    return directory


@pytest.fixture(scope="module")
def s3_archive(minio, archive_directory):
    uri = f"{create_bucket()}/in"
    get_s3_filesystem().put(f"{archive_directory}/", f"{uri}/", recursive=True)
    return inspect_archive(uri)


@pytest.fixture(scope="module")
def local_archive(archive_directory):
    return inspect_archive(archive_directory)


def test_only_world_file_sidecar_provides_transform(local_archive):
    with_world_file, with_mask_file, _ = (tile.scene.header for tile in local_archive.tiles)
    assert with_world_file.transform[0] == 2
    assert with_mask_file.transform is None


def test_s3_headers_equal_local_headers(s3_archive, local_archive):
    expected = [tile.scene.header for tile in local_archive.tiles]
    assert [tile.scene.header for tile in s3_archive.tiles] == expected


def test_s3_images_equal_local_images(s3_archive, local_archive):
    images, _ = read_tile_images(s3_archive.tiles)
    expected_images, _ = read_tile_images(local_archive.tiles)
    for image, expected in zip(images.values(), expected_images.values(), strict=True):
        assert np.array_equal(image.rgb, expected.rgb)
        assert np.array_equal(image.valid, expected.valid)


def test_s3_reject_reason_uses_file_name_instead_of_virtual_path(s3_archive):
    assert "'d.tif' not recognized" in s3_archive.reject_reasons["d.tif"]
