"""Scene identities are read back as they were stored, and hold no URL signature."""

import json
from dataclasses import replace

import pytest

from alround.core.scene_registry import SceneMap, SceneRegistry
from alround.core.scenes import Tile
from alround.filesystem.location import Location
from alround.stages.scene_binding import build_registry_additions
from alround.store.formats import read_parquet
from alround.store.scene_registry import append_scene_registry, read_scene_registry
from alround.store.sequence import FileSequence
from alround.workflows.project_state import load_catalogue, update_project_state
from testkit.factories import (
    GEOREFERENCING,
    make_coco,
    make_context,
    make_noise,
    open_archive,
    write_raster,
)
from testkit.web import make_stac_item, write_items

SIGNATURE = "0123secret"


def build_registry(directory, **raster_profile):
    """Return the registry of one scene, `a.tif`, which the owner `file` calls `a`."""
    write_raster(directory / "archive/a.tif", make_noise().astype("float32"), **raster_profile)
    context = make_context(directory)
    catalogue = load_catalogue(context, [], cache_headers=False)
    bindings = {("file", "a"): "a.tif"}
    return build_registry_additions(bindings, SceneMap(), catalogue, context.cache, context.runner)


@pytest.fixture
def sequence(tmp_path):
    return FileSequence(Location(str(tmp_path / "scenes")), ".parquet")


@pytest.mark.parametrize("raster_profile", [{}, GEOREFERENCING], ids=["plain", "georeferenced"])
def test_registry_round_trips(tmp_path, sequence, raster_profile):
    expected = build_registry(tmp_path, **raster_profile)
    append_scene_registry(sequence, expected)
    assert len(expected.scenes) == 1
    assert read_scene_registry(sequence) == expected


@pytest.mark.parametrize("nodata", [None, -9999, float("nan")])
def test_stored_scene_keeps_its_tile_key(tmp_path, sequence, nodata):
    append_scene_registry(sequence, build_registry(tmp_path, nodata=nodata))
    (stored,) = read_scene_registry(sequence).scenes.values()
    (tile,) = open_archive(tmp_path / "archive")
    assert Tile(stored.to_scene("a.tif"), stored.profile, tile.view).key == tile.key


def test_later_file_overrides_scene_and_adds_bindings(tmp_path, sequence):
    registry = build_registry(tmp_path)
    ((scene_id, scene),) = registry.scenes.items()
    moved_scenes = {scene_id: replace(scene, names=["a.tif", "b.tif"])}
    append_scene_registry(sequence, registry)
    append_scene_registry(sequence, SceneRegistry(moved_scenes, {"file": {"b": scene_id}}))
    expected = SceneRegistry(moved_scenes, {"file": {"a": scene_id, "b": scene_id}})
    assert read_scene_registry(sequence) == expected


def test_registry_stores_no_url_signature(tmp_path, server):
    write_raster(tmp_path / "a.tif", make_noise(), **GEOREFERENCING)
    signed_url = f"{server.url}/a.tif?sig={SIGNATURE}"
    item = make_stac_item("a", {"image": {"href": signed_url}}, preview=signed_url)
    write_items(tmp_path / "items.json", item)
    (tmp_path / "labels.json").write_text(json.dumps(make_coco({"a": [(1, 2, 30, 20)]})))
    archive = {"uri": f"{server.url}/items.json"}
    context = make_context(tmp_path, archive=archive, labels=[{"uri": "labels.json"}])
    update_project_state(context, [])

    (location,) = context.project.scene_registry.list_locations()
    stored_text = str(read_parquet(location).to_pylist())
    assert f"{server.url}/a.tif" in stored_text
    assert SIGNATURE not in stored_text
