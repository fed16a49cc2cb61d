import json

import numpy as np
import pytest

from alround.catalogue.stac import MAX_CONSECUTIVE_EMPTY_PAGES
from alround.errors import InputError, StorageError
from alround.raster.tile_reader import read_tiles
from testkit.factories import make_noise, open_archive, write_raster
from testkit.web import make_stac_item, write_items
from tests.support.archives import load_catalogue


def write_stac_document(path, document_type="Catalog", **hrefs_by_relation):
    links = [
        {"rel": relation, "href": href}
        for relation, hrefs in hrefs_by_relation.items()
        for href in hrefs
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": document_type, "stac_version": "1.1.0", "links": links}))


@pytest.mark.parametrize("root", ["", "/catalog.json", "/b/*/*.json", "web"])
def test_static_catalogue_resolves_hrefs_against_document_location(tmp_path, server, root):
    write_stac_document(tmp_path / "catalog.json", child=["./b/collection.json"])
    write_stac_document(
        tmp_path / "b/collection.json", "Collection", item=["x/a.json"], child=["../catalog.json"]
    )
    write_raster(tmp_path / "b/my data/a.tif", make_noise())
    item = make_stac_item("a", {"x": {"href": "../my%20data/a.tif"}})
    (tmp_path / "b/x").mkdir()
    (tmp_path / "b/x/a.json").write_text(json.dumps(item))
    (tile,) = open_archive(f"{server.url}/catalog.json" if root == "web" else f"{tmp_path}{root}")
    assert tile.scene.name == "a"
    assert np.array_equal(read_tiles([tile])[0].rgb, make_noise().transpose(1, 2, 0))


def test_broken_item_link_rejects_only_that_item(tmp_path):
    write_items(tmp_path / "items.json", make_stac_item("a"))
    write_stac_document(tmp_path / "catalog.json", item=["missing.json"], child=["items.json"])
    catalogue = load_catalogue(tmp_path)
    assert list(catalogue.scenes) == ["a"]
    assert [reject.scene for reject in catalogue.rejects] == [f"{tmp_path}/missing.json"]


def serve_search_api(server, method):
    """Serve five items, two per page, with one transient failure. Returns the query log."""
    queries = []
    failure_statuses = [503]

    def search(query):
        page = int(query.get("page", 0))
        if page == 1 and failure_statuses:
            return failure_statuses.pop()
        queries.append(query)
        if method == "POST":
            link = {"href": "search", "method": "POST", "body": {"page": page + 1}, "merge": True}
        else:
            link = {"href": f"search?page={page + 1}"}
        indices = range(2 * page, min(2 * page + 2, 5))
        features = [make_stac_item(f"i{index}", east=index) for index in indices]
        return {"features": features, "links": [{"rel": "next", **link}]}

    root_links = [{"rel": "search", "href": "/search"}, {"rel": "child", "href": "/missing"}]
    server.routes = {
        "/": lambda _: {"links": root_links},
        "/collections/naip": lambda _: {"links": [{"rel": "items", "href": "/items"}]},
        "/search": search,
        "/items": search,
    }
    return queries


API_PATHS = ["/", "/search?collections=naip", "/collections/naip"]


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("path", API_PATHS)
def test_api_listing_follows_every_page(server, method, path):
    serve_search_api(server, method)
    assert list(load_catalogue(server.url + path).scenes) == [f"i{index}" for index in range(5)]


@pytest.mark.parametrize("path", API_PATHS)
def test_api_listing_sends_filters_in_query(server, path):
    queries = serve_search_api(server, "GET")
    filter_spec = {"since": "2020-01-01", "bbox": [-118, 34, -116, 35]}
    assert len(load_catalogue(server.url + path, filter=filter_spec).scenes) == 5
    assert queries[0]["datetime"] == "2020-01-01T00:00:00Z/.."
    assert queries[0]["bbox"] == "-118.0,34.0,-116.0,35.0"


@pytest.mark.parametrize(("status", "error_type"), [(503, StorageError), (404, InputError)])
def test_api_listing_raises_when_page_fails(server, status, error_type):
    first_page = {"features": [make_stac_item("a")], "links": [{"rel": "next", "href": "/more"}]}
    server.routes = {"/search": lambda _: first_page, "/more": lambda _: status}
    with pytest.raises(error_type, match=f"/more: server returned HTTP {status}"):
        load_catalogue(f"{server.url}/search")


def make_page(names, **next_link):
    features = [make_stac_item(name, east=ord(name)) for name in names]
    return {"features": features, "links": [{"rel": "next", **next_link}] if next_link else []}


def test_api_listing_continues_after_empty_pages_up_to_limit(server, caplog):
    last_index = 2 * MAX_CONSECUTIVE_EMPTY_PAGES + 1
    name_by_index = {MAX_CONSECUTIVE_EMPTY_PAGES: "a", last_index: "b"}

    def search(query):
        index = int(query.get("page", 0))
        return make_page(name_by_index.get(index, ""), href=f"search?page={index + 1}")

    server.routes = {"/search": search}
    assert list(load_catalogue(f"{server.url}/search").scenes) == ["a", "b"]
    assert len(server.requests) == last_index + MAX_CONSECUTIVE_EMPTY_PAGES + 2
    assert "stopped listing after 21 empty pages" in caplog.text


def test_api_listing_sends_headers_of_next_link(server):
    pages = {
        (None, None): make_page("a", href="search", headers={"Cursor": "1", "Session": ["x", "y"]}),
        ("1", "x, y"): make_page("b", href="search", headers={"cursor": "2"}, merge=True),
        ("2", "x, y"): make_page("c", href="search", headers={"Cursor": "3"}),
        ("3", None): make_page("d"),
    }

    def search(_):
        _, headers = server.requests[-1]
        return pages[headers.get("cursor"), headers.get("session")]

    server.routes = {"/search": search}
    assert list(load_catalogue(f"{server.url}/search").scenes) == list("abcd")


@pytest.mark.parametrize(
    ("host", "headers", "message"),
    [
        ("localhost", {"Cursor": "1"}, "headers for another host"),
        ("127.0.0.1", {"Host": "other"}, "'Host' is malformed or not allowed"),
        ("127.0.0.1", {"Cursor": "1\r\nA: b"}, "'Cursor' is malformed or not allowed"),
    ],
)
def test_api_listing_refuses_disallowed_next_headers(server, host, headers, message):
    href = f"http://{host}:{server.server_port}/more"
    server.routes = {"/search": lambda _: make_page("a", href=href, headers=headers)}
    with pytest.raises(InputError, match=message):
        load_catalogue(f"{server.url}/search")
    assert len(server.requests) == 1


def test_api_listing_does_not_redirect_request_with_headers(server):
    server.routes = {
        "/search": lambda _: make_page("a", href="/more", headers={"Cursor": "1"}),
        "/more": lambda _: "/other",
        "/other": lambda _: make_page("b"),
    }
    with pytest.raises(InputError, match="/more: server returned HTTP 302"):
        load_catalogue(f"{server.url}/search")


@pytest.mark.parametrize(
    ("path", "scene_count", "asset_count"),
    [
        ("geoparquet/naip.parquet", 5, 1),
        ("geoparquet/naip-pc.json", 4, 1),
        ("geoparquet/landsat-c2-l2-pc.json", 4, 3),
        ("geoparquet/sentinel-2-l2a-pc.json", 4, 1),
        ("sentinel2/*/*.json", 3, 1),
        ("spec-examples/extended-item.json", 1, 1),
    ],
)
def test_real_catalogue_is_listed_from_metadata_only(data, path, scene_count, asset_count):
    tiles = load_catalogue(data / "stac" / path).grid.build_table()
    assert [len(scene.source.assets) for scene in tiles.scenes] == [asset_count] * scene_count
    assert np.isfinite(tiles.bounds).all()
    assert all(scene.date for scene in tiles.scenes)


def test_invalid_line_of_an_ndjson_file_is_named(tmp_path):
    item = json.dumps(make_stac_item("a"))
    (tmp_path / "items.ndjson").write_text(f"{item}\r\n\r\n{item[:-1]}\r\n")
    with pytest.raises(InputError, match="invalid JSON on line 3"):
        load_catalogue(tmp_path / "items.ndjson")
