import json

import pytest

from alround.errors import InputError
from testkit.web import make_stac_item, write_items
from tests.support.archives import load_catalogue


@pytest.fixture
def items_path(tmp_path):
    items = [
        make_stac_item("a", platform="l8", gsd=9),
        make_stac_item("b", east=1, platform="l9", gsd=9, datetime="2020-06-02T23:59:59Z"),
        make_stac_item("c", east=2, platform="s2", gsd=10, datetime="2021-01-01T00:00:00Z"),
    ]
    items[0]["properties"]["eo:cloud_cover"] = 10
    items[1]["properties"]["eo:cloud_cover"] = 11
    return write_items(tmp_path / "items.json", *items)


def assert_keeps_only(catalogue, expected_names):
    assert "".join(catalogue.scenes) == expected_names
    assert {scene.scene for scene in catalogue.excluded} == set("abc") - set(expected_names)


@pytest.mark.parametrize(
    ("filter_spec", "expected_names"),
    [
        ({"since": "2020-06-02"}, "bc"),
        ({"since": "2020-06-01", "until": "2020-06-02"}, "ab"),
        ({"maxCloud": 10}, "a"),
        ({"where": ["platform = L8, l9"]}, "ab"),
        ({"where": ["Platform != l9", "gsd < 10"]}, "a"),
        ({"bbox": [-116.995, 34, -116.98, 35]}, "b"),
        ({"bbox": [170, 34, -116.995, 35]}, "a"),
    ],
)
def test_filter_keeps_only_matching_scenes(items_path, filter_spec, expected_names):
    assert_keeps_only(load_catalogue(items_path, filter=filter_spec), expected_names)


def test_area_filter_keeps_only_intersecting_scenes(tmp_path, items_path):
    area = tmp_path / "area.geojson"
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32611"}}
    area.write_text(json.dumps({"type": "Point", "coordinates": [501_010, 3_799_990], "crs": crs}))
    assert_keeps_only(load_catalogue(items_path, filter={"area": str(area)}), "b")


@pytest.mark.parametrize(
    ("filter_spec", "message"),
    [
        ({"maxCloud": 10}, r"spec\.archive\.filter: (?=.*\b1\b).*missing cloud cover"),
        ({"where": ["platfrom = x"]}, "'platfrom'.* datetime, id, platform"),
    ],
)
def test_filter_that_excludes_every_scene_reports_reason(tmp_path, filter_spec, message):
    path = write_items(tmp_path / "items.json", make_stac_item("a", platform="x"))
    with pytest.raises(InputError, match=message):
        load_catalogue(path, filter=filter_spec)


@pytest.mark.parametrize("step", [1, -1])
def test_duplicate_acquisition_is_excluded_in_any_listing_order(tmp_path, step):
    items = [
        make_stac_item("a"),
        make_stac_item("a"),
        make_stac_item("a-reprocessed", datetime="2020-06-01T10:00:00.024Z"),
        make_stac_item("later", datetime="2020-06-02T10:00:00Z"),
    ]
    catalogue = load_catalogue(write_items(tmp_path / "items.json", *items[::step]))
    assert list(catalogue.scenes) == ["a", "later"]
    assert catalogue.excluded == [("a-reprocessed", "duplicate of another scene")]


@pytest.mark.parametrize("step", [1, -1])
def test_id_shared_by_two_collections_is_prefixed_with_collection(tmp_path, step):
    items = [make_stac_item("x", east=index) | {"collection": f"c{index}"} for index in (1, 2)]
    catalogue = load_catalogue(write_items(tmp_path / "items.json", *items[::step]))
    assert list(catalogue.scenes) == ["c1/x", "c2/x"]
