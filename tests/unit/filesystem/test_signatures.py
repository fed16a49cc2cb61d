"""Signed requests to a private container on Azurite, which verifies each signature."""

import re
import traceback
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

from alround.errors import NotFoundError, StorageError
from alround.filesystem import planetary_computer
from alround.filesystem.location import Location
from alround.filesystem.schemes import REMOTE_BACKENDS
from testkit.clouds import CLOUDS
from testkit.factories import make_context, make_noise, open_tile_set, write_raster
from testkit.servers import AZURE_ACCOUNT, find_free_port
from testkit.web import make_stac_item, write_items
from tests.unit.workflows.support import commit_round


class Container:
    """Has the file `a.tif`."""

    def __init__(self, endpoint, content):
        self.root = Location(CLOUDS["az"].create_bucket())
        self.url = f"{endpoint}/{self.root.name}"
        self.content = content
        (self.root / "a.tif").write(content)

    def create_token(self, lifetime_hours=1):
        expiry = datetime.now(UTC) + timedelta(hours=lifetime_hours)
        return CLOUDS["az"].create_sas_token(self.root.uri, expiry)


@pytest.fixture
def container(azurite, tmp_path):
    content = write_raster(tmp_path / "a.tif", make_noise()).read_bytes()
    return Container(azurite["AZURE_STORAGE_ENDPOINT"], content)


@pytest.fixture
def token_server(server, container, monkeypatch):
    """Planetary Computer's token service. It returns each of `tokens` in turn, and then 404."""
    pattern = r"http://127\.0\.0\.1:\d+/(?P<account>\w+)/(?P<container>\w+)/[^?#]+"
    monkeypatch.setattr(planetary_computer, "UNSIGNED_BLOB_URL", re.compile(pattern))
    monkeypatch.setenv(planetary_computer.SERVICE_VARIABLE, server.url)
    server.tokens = []
    server.routes[f"/{AZURE_ACCOUNT}/{container.root.name}"] = lambda _: (
        {"token": server.tokens.pop(0)} if server.tokens else 404
    )
    return server


def test_new_signature_keeps_tile_ids_and_cache_keys_and_is_not_stored(container, tmp_path):
    identities = []
    for name, lifetime_hours in ("one", 1), ("two", 2):
        token = container.create_token(lifetime_hours)
        item = make_stac_item("a", {"image": {"href": f"{container.url}/a.tif?{token}"}})
        write_items(tmp_path / "items.json", item)
        context = make_context(
            tmp_path,
            name,
            archive={"uri": "items.json", "tileSize": 64, "overlap": 0},
            budget={"tiles": 1},
            selection={"metadataOnly": True},
            holdout={"share": 0},
        )
        tiles = open_tile_set(context)
        identities.append([(tile.id, tile.key) for tile in map(tiles.get_tile, range(4))])
        assert tiles.counts.cached_scenes == (name == "two")
        commit_round(context)
    assert identities[0] == identities[1]
    stored_text = read_stored_text(tmp_path / "project")
    assert f"{container.url}/a.tif" in stored_text
    assert "sig=" not in stored_text


def read_stored_text(directory):
    tables = [pq.read_table(path).to_pylist() for path in directory.rglob("*.parquet")]
    return str(tables) + "".join(path.read_text() for path in directory.rglob("*.json"))


def test_denied_asset_is_signed_with_one_token_per_container(container, token_server):
    token_server.tokens = [container.create_token()]
    asset = Location(f"{container.url}/a.tif")
    assert asset.stat()[0] == len(container.content)
    assert asset.read(10, 20) == container.content[10:20]
    assert Location(f"{container.url}/missing.tif").stat() is None
    assert len(token_server.requests) == 1


def test_expired_token_is_renewed_and_not_in_message(container, token_server):
    token_server.tokens = [container.create_token(-1), container.create_token()]
    asset = Location(f"{container.url}/a.tif")
    with pytest.raises(NotFoundError, match=r"/a\.tif: server returned HTTP 403"):
        asset.read()
    assert asset.read() == container.content


def test_token_is_requested_once_for_container_that_service_lacks(container, token_server):
    assert [Location(f"{container.url}/a.tif").stat() for _ in range(2)] == [None, None]
    assert len(token_server.requests) == 1


def test_token_is_not_requested_for_public_container(container, token_server):
    CLOUDS["az"].make_public(container.root.uri)
    assert Location(f"{container.url}/a.tif").read() == container.content
    assert Location(f"{container.url}/missing.tif").stat() is None
    assert token_server.requests == []


@pytest.mark.parametrize(
    ("url", "is_signed"),
    [
        ("https://naipeuwest.blob.core.windows.net/naip/v002/a.tif", True),
        ("https://naipeuwest.blob.core.windows.net/naip/a.tif?sig=other", False),
        ("http://naipeuwest.blob.core.windows.net/naip/a.tif", False),
        ("https://naipeuwest.blob.core.windows.net.host.invalid/naip/a.tif", False),
    ],
)
def test_only_unsigned_azure_url_is_signed(url, is_signed):
    assert bool(planetary_computer.UNSIGNED_BLOB_URL.fullmatch(url)) == is_signed


def test_sas_token_variable_is_used_and_not_in_traceback(container, monkeypatch):
    token = container.create_token()
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", token)
    location = container.root / "a.tif"
    assert location.read() == container.content

    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"http://127.0.0.1:{find_free_port()}/account")
    monkeypatch.setattr(REMOTE_BACKENDS["az://"], "retry_seconds", ())
    with pytest.raises(StorageError, match="Connection refused") as raised:
        location.read()
    assert "sig=" not in "".join(traceback.format_exception(raised.value))
