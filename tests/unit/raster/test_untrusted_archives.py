"""An archive cannot make a job read the job's local files, or disclose its credentials."""

import json

import numpy as np
import pytest
import rasterio

from alround.errors import InputError
from alround.raster.tile_reader import read_tiles
from testkit.factories import GEOREFERENCING, make_noise, open_archive, write_raster
from testkit.servers import get_s3_filesystem
from testkit.web import make_stac_item, write_items
from tests.support.archives import inspect_archive, load_catalogue


def make_vrt(source_url):
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}"><SimpleSource><SourceFilename>'
        f"/vsicurl/{source_url}</SourceFilename></SimpleSource></VRTRasterBand>"
        for band in (1, 2, 3)
    )
    return (
        '<VRTDataset rasterXSize="60" rasterYSize="50"><Metadata>'
        f'<MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>{bands}</VRTDataset>'
    )


def test_web_archive_cannot_refer_to_local_file(tmp_path, server):
    private_path = write_raster(tmp_path / "private/a.tif", make_noise())
    items = [
        make_stac_item(f"i{index}", {"x": {"href": href}}, east=index)
        for index, href in enumerate([str(private_path), private_path.as_uri()])
    ]
    write_items(tmp_path / "items.json", *items)
    with pytest.raises(InputError, match=r"2 of 2 scenes .*is missing.*is a local path"):
        open_archive(f"{server.url}/items.json")


def test_s3_archive_rejects_only_item_that_refers_to_local_file(tmp_path, bucket):
    local_path = write_raster(tmp_path / "a.tif", make_noise())
    items = make_stac_item("a"), make_stac_item("b", {"x": {"href": str(local_path)}}, east=1)
    items_path = write_items(tmp_path / "items.json", *items)
    for path in local_path, items_path:
        get_s3_filesystem().put(str(path), f"{bucket}/stac/{path.name}")
    archive = inspect_archive(f"{bucket}/stac/items.json")
    assert "is a local path" in archive.reject_reasons["b"]
    assert np.array_equal(read_tiles(archive.tiles)[0].rgb, make_noise().transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("vrt_name", "expected_rejects"),
    [
        ("b.vrt", ["b.vrt"]),
        ("b.tif", ["b.tif"]),
        ("a.tif.msk", ["a.tif"]),
        ("a.tif.ovr", []),
        ("a.tif.msk.ovr", []),
    ],
)
def test_vrt_source_is_never_requested(tmp_path, server, vrt_name, expected_rejects):
    write_raster(tmp_path / "private.tif", make_noise(3, 50, 60))
    for name in "yz":
        write_raster(tmp_path / f"archive/{name}.tif", make_noise())
    path = write_raster(tmp_path / "archive/a.tif", make_noise(), **GEOREFERENCING)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as dataset:
        dataset.write_mask(make_noise(1)[0] > 9)
    (tmp_path / "archive" / vrt_name).write_text(make_vrt(f"{server.url}/private.tif"))
    archive = inspect_archive(tmp_path / "archive", resolution=2)
    for tile in archive.tiles:
        assert read_tiles([tile])[0].valid.any()
    assert server.requests == []
    assert list(archive.reject_reasons) == expected_rejects


@pytest.mark.parametrize("has_sidecar", [False, True])
def test_raster_with_external_overview_tag_is_rejected(tmp_path, has_sidecar):
    private_path = write_raster(tmp_path / "private.tif", np.full((3, 50, 60), 7, np.uint8))
    write_raster(tmp_path / "archive/z.tif", make_noise())
    path = write_raster(tmp_path / "archive/a.tif", make_noise(), **GEOREFERENCING)
    with rasterio.open(path, "r+") as dataset:
        dataset.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(private_path))
    if has_sidecar:
        (tmp_path / "archive/a.wld").write_text("1\n0\n0\n-1\n0\n0\n")
    assert "refers to another file" in dict(load_catalogue(tmp_path / "archive").rejects)["a.tif"]


@pytest.fixture
def signed_table_url(tmp_path, server):
    """A table of signed URLs: three valid rasters, a corrupt one and a missing one."""
    for name in "abc":
        write_raster(tmp_path / f"{name}.tif", make_noise())
    (tmp_path / "corrupt.tif").write_text("not an image")
    hrefs = [f"{name}.tif?sig=test-signature" for name in [*"abc", "corrupt", "missing"]]
    (tmp_path / "table.csv").write_text("\n".join(["href", *hrefs]))
    return f"{server.url}/table.csv"


def test_web_host_receives_no_credentials(tmp_path, server, signed_table_url, monkeypatch):
    secret = "test-secret"
    (tmp_path / ".netrc").write_text(f"default login me password {secret}\n")
    (tmp_path / "headers").write_text(f"X-Other: {secret}\n")
    environment = {
        "HOME": tmp_path,
        "AWS_ACCESS_KEY_ID": secret,
        "AWS_SECRET_ACCESS_KEY": secret,
        "GDAL_HTTP_HEADERS": f"X-Key: {secret}",
        "GDAL_HTTP_HEADER_FILE": tmp_path / "headers",
        "GDAL_HTTP_USERPWD": f"me:{secret}",
        "GDAL_HTTP_BEARER": secret,
        "GDAL_HTTP_COOKIE": f"key={secret}",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    archive = inspect_archive(signed_table_url, tmp_path)
    assert read_tiles(archive.tiles[:1])[0].valid.all()
    assert secret not in json.dumps(server.requests)
    assert {headers.get("Authorization", "") for _, headers in server.requests} == {""}


def test_url_signature_is_redacted_from_names_and_reasons(tmp_path, signed_table_url):
    archive = inspect_archive(signed_table_url, tmp_path)
    assert [tile.scene.name for tile in archive.tiles] == ["a.tif", "b.tif", "c.tif"]
    assert list(archive.reject_reasons) == ["corrupt.tif", "missing.tif"]
    assert "test-signature" not in json.dumps(archive.reject_reasons)
