"""Caches and projects that were stored with an affine fit, or without an RPC sidecar."""

import shapely

from alround.core.log import LogEntry, TileAssignment
from alround.core.scene_registry import SceneRegistry
from alround.geometry.georeferencing import project_to_lonlat
from alround.labels.scene_identity import build_scene_map
from alround.stages.scene_binding import build_registry_additions, find_replaced_format_1_scenes
from alround.store.scene_cache import SceneCache
from alround.store.scene_registry import append_scene_registry, read_scene_registry
from alround.store.sequence import FileSequence
from testkit.factories import (
    GEOREFERENCING,
    load_tile_set,
    make_context,
    make_noise,
    open_tile_set,
    write_raster,
)
from tests.support.archives import load_catalogue
from tests.support.sensor_models import write_rpc_sidecar, write_swath


def write_format_1_header(directory):
    """Cache the affine fit of the archive's only scene as 0.1.0 did, and return the scene."""
    (scene,) = load_catalogue(directory / "archive").scenes.values()
    cache = make_context(directory).cache
    header_cache = SceneCache(cache.root / "scenes", cache.archive, tuple, "Header")
    header_cache.write_metadata({scene.name: scene.source}, {scene.name: scene.header[:8]})
    return scene


def load_header(context):
    return load_tile_set(context).table.scenes[0].header


def test_cached_affine_fit_is_read_again_once(tmp_path):
    write_swath(tmp_path / "archive/a.tif")
    expected = write_format_1_header(tmp_path).header
    contexts = make_context(tmp_path), make_context(tmp_path)
    assert [load_header(context) for context in contexts] == [expected, expected]
    assert [context.executor.item_count for context in contexts] == [1, 0]


def test_cached_affine_header_is_reused(tmp_path):
    write_raster(tmp_path / "archive/a.tif", make_noise(), **GEOREFERENCING)
    expected = write_format_1_header(tmp_path).header
    context = make_context(tmp_path)
    assert (load_header(context), context.executor.item_count) == (expected, 0)


def test_cached_header_without_its_rpc_sidecar_is_read_again(tmp_path):
    write_raster(tmp_path / "archive/a.tif", make_noise())
    write_format_1_header(tmp_path)
    write_rpc_sidecar(tmp_path / "archive/a.RPB")
    assert load_header(make_context(tmp_path)).rpcs


def test_changed_rpc_sidecar_is_read_again(tmp_path):
    write_raster(tmp_path / "archive/a.tif", make_noise())
    for long_off in -155, 7:
        write_rpc_sidecar(tmp_path / "archive/a.RPB", long_off=long_off)
        assert float(dict(load_header(make_context(tmp_path)).rpcs)["LONG_OFF"]) == long_off


def test_rpc_sidecar_changes_no_tile_identity(tmp_path):
    write_raster(tmp_path / "archive/a.tif", make_noise())
    before = open_tile_set(make_context(tmp_path)).get_tile(0)
    write_rpc_sidecar(tmp_path / "archive/a.RPB")
    after = open_tile_set(make_context(tmp_path, project="other")).get_tile(0)
    assert (after.id, after.key) == (before.id, before.key)
    assert after.scene.image_id == before.scene.image_id


def test_format_1_footprint_from_affine_fit_matches_scene(tmp_path):
    catalogue = load_catalogue(write_swath(tmp_path / "a.tif"))
    view, header = catalogue.grid.build_table().get_view(0), catalogue.scenes["a.tif"].header
    (footprint,) = project_to_lonlat(header.to_affine_fit(), [shapely.box(*view.window.xyxy)])
    assignment = TileAssignment.model_construct(tile_id="t", scene="a.tif", view=view)
    log = [LogEntry.model_construct(round="one", picks=[assignment])]
    assert not find_replaced_format_1_scenes(
        SceneRegistry(), catalogue, [], log, lambda _: {"t": footprint.wkb}
    )


def test_scene_registry_stores_control_points_and_rpcs(tmp_path):
    write_swath(tmp_path / "archive/a.tif")
    write_raster(tmp_path / "archive/b.tif", make_noise())
    write_rpc_sidecar(tmp_path / "archive/b.RPB")
    context = make_context(tmp_path)
    catalogue = load_tile_set(context).catalogue
    bindings = {("owner", name): name for name in catalogue.scenes}
    scene_map = build_scene_map(SceneRegistry(), catalogue, lambda _: {})
    sequence = FileSequence(context.cache.root / "registry", ".parquet")
    append_scene_registry(
        sequence,
        build_registry_additions(bindings, scene_map, catalogue, context.cache, context.runner),
    )
    headers = {stored.header for stored in read_scene_registry(sequence).scenes.values()}
    assert headers == {scene.header for scene in catalogue.scenes.values()}
