"""prelabels.geojson comes back from a GIS program."""

import json

import geopandas
import pandas as pd
import pytest
import shapely
from shapely.affinity import affine_transform, translate

from alround.errors import InputError
from alround.workflows.project_state import update_project_state
from alround.workflows.round import build_entry
from testkit.factories import GEOREFERENCING, make_context, make_noise, write_raster
from tests.support.published_batch import PublishedBatch, compute_shape_iou, make_rotated_box

# The four tiles start at columns 0, 80, 160 and 240. These are in scene pixels.
SHIP = make_rotated_box(40, 50, 70, 12, 60)
SHARED_SHIP = make_rotated_box(90, 30, 16, 6, 30)  # in the overlap of the first two tiles
THIRD_TILE_SHIP = make_rotated_box(210, 50, 30, 10, -20)
PRELABELS = [
    [SHIP, SHARED_SHIP],
    [translate(SHARED_SHIP, -80)],
    [translate(THIRD_TILE_SHIP, -160)],
    [],
]
PUBLISHED_STATES = ["labelled", "labelled", "labelled", "pending"]
SELECTION = "project/rounds/one/selection.parquet"


def publish_batch(directory, prelabels=PRELABELS, **options):
    write_raster(directory / "archive/a.tif", make_noise(3, 100, 340), **GEOREFERENCING)
    batch = PublishedBatch(directory, len(prelabels), tileSize=100, overlap=20)
    batch.publish(prelabels, "rotated", **options)
    return batch


@pytest.fixture
def batch(tmp_path):
    return publish_batch(tmp_path)


def read_layer(batch):
    """Return the published features, tile by tile, in the scene's CRS."""
    return geopandas.read_file(batch.round_directory / "prelabels.geojson").to_crs(32611)


def to_map(shape):
    return affine_transform(shape, GEOREFERENCING["transform"].to_shapely())


def add_feature(layer, shape, class_name="ship", **columns):
    row = {"class": class_name, "geometry": shape and to_map(shape), **columns}
    return pd.concat([layer, geopandas.GeoDataFrame([row], crs=layer.crs)], ignore_index=True)


def import_layer(batch, layer, file_name="edited.gpkg", **source):
    layer.to_file(batch.directory / file_name)
    return batch.import_labels(uri=file_name, **{"finished": True} | source)


def save_in_place(batch):
    """Delete the last feature, and keep the foreign members as GDAL does. Return the file's URI."""
    path = batch.round_directory / "prelabels.geojson"
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document | {"features": document["features"][:-1]}))
    return str(path)


@pytest.mark.parametrize("crs", [4326, 3857, 32611])
@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
def test_exported_layer_keeps_its_shapes(batch, suffix, crs):
    labels = import_layer(batch, read_layer(batch).to_crs(crs), f"edited.{suffix}")
    assert compute_shape_iou(batch.get_shapes(labels, 0), PRELABELS[0]).min() > 0.999


def test_long_rotated_box_returns_with_four_corners(tmp_path):
    batch = publish_batch(tmp_path, [[make_rotated_box(50, 50, 110, 6, 45)], [], [], []])
    (shape,) = batch.get_shapes(import_layer(batch, read_layer(batch)), 0)
    assert len(shape.exterior.coords) == 5


def test_tile_whose_prelabels_were_deleted_is_confirmed_empty(batch):
    labels = batch.import_labels(uri=save_in_place(batch), finished=True)
    assert batch.list_states(labels) == ["labelled", "labelled", "confirmed_empty", "pending"]


def test_file_saved_in_place_is_refused_without_finished(batch):
    with pytest.raises(InputError, match="set `finished: true`"):
        batch.import_labels(uri=save_in_place(batch))


def test_exported_layer_is_refused_without_finished(batch):
    with pytest.raises(InputError, match="set `finished: true`"):
        import_layer(batch, read_layer(batch), finished=False)


def test_file_exactly_as_published_stays_pending(batch):
    labels = batch.import_labels(uri="project/rounds/*/prelabels.geojson", finished=True)
    assert batch.list_states(labels) == ["pending"] * 4


def test_exported_detections_are_refused(batch):
    document = json.loads(read_layer(batch).drop(columns="tile_id").to_json(to_wgs84=True))
    (batch.directory / "a.geojson").write_text(json.dumps(document | {"alround_model_boxes": True}))
    with pytest.raises(InputError, match="unreviewed model boxes"):
        batch.import_labels(uri="a.geojson", area=SELECTION)


def test_unknown_tile_ids_require_an_area(batch):
    with pytest.raises(InputError, match=r"names no assigned tile.*area is required"):
        import_layer(batch, read_layer(batch).assign(tile_id="A7"))


def test_wrong_crs_is_refused(batch):
    with pytest.raises(InputError, match="Check the CRS"):
        import_layer(batch, read_layer(batch).set_crs(32612, allow_override=True))


def test_tile_without_prelabels_is_named_in_a_note(batch):
    (note,) = import_layer(batch, read_layer(batch)).notes
    assert batch.assignments[3].tile_id in note


def test_shape_drawn_on_a_tile_without_prelabels_finishes_it(batch):
    labels = import_layer(batch, add_feature(read_layer(batch), shapely.box(300, 10, 320, 30)))
    assert batch.list_states(labels) == ["labelled"] * 4


def test_shape_drawn_in_an_overlap_does_not_finish_a_tile_without_prelabels(batch):
    labels = import_layer(batch, add_feature(read_layer(batch), shapely.box(230, 10, 250, 30)))
    assert batch.list_states(labels) == PUBLISHED_STATES


def test_selection_as_area_finishes_every_tile(batch):
    labels = import_layer(batch, read_layer(batch), area=SELECTION)
    assert batch.list_states(labels) == [*PUBLISHED_STATES[:3], "confirmed_empty"]


def test_selection_as_area_finishes_a_layer_with_no_features(batch):
    labels = import_layer(batch, read_layer(batch)[:0], "edited.geojson", area=SELECTION)
    assert batch.list_states(labels) == ["confirmed_empty"] * 4


def test_rows_of_selection_as_area_finish_only_those_tiles(batch):
    selection = geopandas.read_parquet(batch.directory / SELECTION)
    selection[selection.col_off == 0].to_file(batch.directory / "done.gpkg")
    labels = import_layer(batch, read_layer(batch), area="done.gpkg")
    assert batch.list_states(labels) == ["labelled", "pending", "pending", "pending"]


@pytest.mark.parametrize("deleted_rows", [[], [1], [2]])
def test_object_in_an_overlap_is_labelled_once_in_each_tile(batch, deleted_rows):
    labels = import_layer(batch, read_layer(batch).drop(index=deleted_rows))
    assert [len(batch.get_shapes(labels, index)) for index in (0, 1)] == [2, 1]


def test_shape_drawn_in_an_overlap_labels_both_tiles(batch):
    labels = import_layer(batch, add_feature(read_layer(batch), shapely.box(85, 70, 95, 90)))
    assert [len(batch.get_shapes(labels, index)) for index in (0, 1)] == [3, 2]


def test_shape_that_ends_at_a_tile_edge_does_not_label_that_tile(batch):
    labels = import_layer(batch, add_feature(read_layer(batch), shapely.box(70, 5, 80.01, 15)))
    assert len(batch.get_shapes(labels, 1)) == 1


def test_pasted_shape_labels_the_tile_that_it_lies_on(batch):
    copied_id = batch.assignments[0].tile_id
    layer = add_feature(read_layer(batch), shapely.box(190, 5, 200, 15), tile_id=copied_id)
    labels = import_layer(batch, layer)
    assert [len(batch.get_shapes(labels, index)) for index in (0, 2)] == [2, 2]


@pytest.mark.parametrize(
    ("shape", "class_name"),
    [
        (shapely.box(190, 5, 200, 15), "unclassified"),
        (shapely.box(190, 5, 200, 15), None),
        (shapely.Point(190, 5), "ship"),
    ],
)
def test_unusable_feature_holds_only_its_tile(batch, shape, class_name):
    labels = import_layer(batch, add_feature(read_layer(batch), shape, class_name))
    assert batch.list_states(labels) == ["labelled", "labelled", "held", "pending"]


def test_feature_without_geometry_is_not_used(batch):
    labels = import_layer(batch, add_feature(read_layer(batch), None))
    assert any("1 shape(s) are not used" in note for note in labels.notes)


def test_labels_follow_a_renamed_scene(batch):
    (batch.directory / "archive/a.tif").rename(batch.directory / "archive/b.tif")
    labels = import_layer(batch, read_layer(batch))
    assert [region.scene for region in labels.ledger.iter_regions()] == ["b.tif"] * 3


def test_stored_import_applies_without_its_source(batch):
    import_layer(batch, read_layer(batch))
    context = make_context(batch.directory, "three", **batch.fields)
    _, _, labels = update_project_state(context, batch.project.read_log())
    assert batch.list_states(labels) == PUBLISHED_STATES


def publish_two_scenes(directory, second_profile):
    write_raster(directory / "archive/a.tif", make_noise(3, 100, 100), **GEOREFERENCING)
    write_raster(directory / "archive/b.tif", make_noise(3, 100, 100, 1), **second_profile)
    batch = PublishedBatch(directory, 2, tileSize=100, overlap=20)
    batch.publish([[SHIP], [SHARED_SHIP]], "rotated")
    return batch


def test_scene_without_georeferencing_stays_pending(tmp_path):
    batch = publish_two_scenes(tmp_path, {})
    assert batch.list_states(import_layer(batch, read_layer(batch))) == ["labelled", "pending"]


def test_new_shape_on_overlapping_scenes_holds_their_tiles(tmp_path):
    batch = publish_two_scenes(tmp_path, GEOREFERENCING)
    labels = import_layer(batch, add_feature(read_layer(batch), shapely.box(5, 5, 15, 15)))
    assert batch.list_states(labels) == ["held", "held"]


def test_shapes_on_overlapping_scenes_label_only_their_scene(tmp_path):
    batch = publish_two_scenes(tmp_path, GEOREFERENCING)
    layer = add_feature(read_layer(batch), shapely.box(5, 5, 15, 15), scene="b.tif")
    labels = import_layer(batch, layer)
    assert [len(batch.get_shapes(labels, index)) for index in (0, 1)] == [1, 2]


def import_with_area(batch, shape):
    """Import a layer that a user made, with `SHIP` and `shape`, for the whole scene."""
    area = geopandas.GeoSeries([to_map(shapely.box(0, 0, 340, 100))], crs=32611)
    area.to_file(batch.directory / "area.gpkg")
    layer = geopandas.GeoDataFrame({"class": ["ship"]}, geometry=[to_map(SHIP)], crs=32611)
    return import_layer(batch, add_feature(layer, shape), area="area.gpkg", finished=False)


@pytest.mark.parametrize(
    "shape",
    [
        shapely.Point(170, 50),
        shapely.MultiPoint([(130, 50), (200, 50)]),
        shapely.LineString([(130, 20), (200, 60)]),
        shapely.Polygon([(130, 20), (200, 20), (150, 20)]),
    ],
    ids=lambda shape: shape.geom_type,
)
def test_shape_without_area_holds_only_the_tiles_that_it_lies_on(batch, shape):
    states = batch.list_states(import_with_area(batch, shape))
    assert states == ["labelled", "held", "held", "confirmed_empty"]


def test_point_is_named_in_the_note_on_held_tiles(batch):
    (note,) = import_with_area(batch, shapely.Point(300, 50)).notes
    assert "a point or a line" in note
    assert batch.assignments[3].tile_id in note


def test_closed_line_is_an_outline(batch):
    labels = import_with_area(batch, shapely.LineString(THIRD_TILE_SHIP.exterior))
    (region,) = labels.ledger.iter_regions()
    assert compute_shape_iou(region.shapes, [SHIP, THIRD_TILE_SHIP]).min() > 0.999


def publish_with_role(directory, monkeypatch, role, tile_index):
    """Return a batch in which the tile at `tile_index` has `role`."""

    def build_entry_with_role(*arguments):
        entry = build_entry(*arguments)
        sorted(entry.picks, key=lambda pick: pick.view.window)[tile_index].role = role
        return entry

    monkeypatch.setattr("alround.workflows.round.build_entry", build_entry_with_role)
    return publish_batch(directory)


def test_evaluation_tile_without_a_shape_stays_pending(tmp_path, monkeypatch):
    batch = publish_with_role(tmp_path, monkeypatch, "evaluation", 3)
    assert batch.list_states(import_layer(batch, read_layer(batch))) == PUBLISHED_STATES


def test_shape_drawn_on_a_review_tile_is_a_second_opinion(tmp_path, monkeypatch):
    batch = publish_with_role(tmp_path, monkeypatch, "review", 3)
    labels = import_layer(batch, add_feature(read_layer(batch), shapely.box(300, 10, 320, 30)))
    assert list(labels.ledger.second_opinions) == [("a.tif", batch.assignments[3].view.window)]


def test_relabelled_tile_answers_its_assignment(tmp_path, monkeypatch):
    batch = publish_with_role(tmp_path, monkeypatch, "relabel", 2)
    labels = import_layer(batch, read_layer(batch))
    assert labels.ledger.returned_relabel_ids == {batch.assignments[2].tile_id}
