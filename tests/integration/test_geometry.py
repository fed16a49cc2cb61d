"""Rounds with rotated boxes and polygons, on two tiles of DOTA's marina."""

import numpy as np
import pytest
import shapely

from alround.evaluation.average_precision import compute_class_aps
from alround.geometry.instances import compute_iou
from alround.geometry.polygons import is_quadrilateral
from alround.geometry.windows import Window
from testkit import dota
from testkit.exports import collect_detections, collect_proposals
from testkit.factories import make_coco
from tests.support.rounds import to_xywh
from tests.support.workspace import Workspace

WINDOWS = {"labelled": Window(0, 300, 512, 512), "new": Window(560, 300, 512, 512)}
BOUNDS = 0, 0, 512, 512
LABELS = [{"uri": "labelled.txt"}]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("marina")


@pytest.fixture(scope="module")
def truth(data, directory):
    """The labels of the scene that no round is given."""
    labelled, new = (
        dota.write_marina_part(data / "dota-sample", window, directory / f"archive/{name}.png")
        for name, window in WINDOWS.items()
    )
    dota.write_labels(labelled, directory / "labelled.txt")
    return new


@pytest.fixture(scope="module")
def workspace(directory, truth, executor):
    fields = {
        "archive": {"uri": "archive", "tileSize": 512},
        "classes": dota.CLASSES[:2],
        "holdout": {"share": 0},
        "cache": "cache",
    }
    return Workspace(directory, executor, fields)


def run_project(workspace, name, tile_count=1, **fields):
    """Return the manifest of a new project's round, and its pre-labels of the unlabelled scene."""
    manifest = workspace.run_round("one", tile_count, project=name, **fields)
    prelabels = workspace.make_context("one", project=name).project.read_prelabels("one")
    return manifest, prelabels["new.png", Window(*BOUNDS)].instances


def detect_new_scene(workspace, name, tile_count=1, **fields):
    context = workspace.make_context("one", tile_count, project=name, **fields)
    return next(i.boxes for i in collect_detections(context).images if i.file_name == "new.png")


def compute_ship_ap(truth, detections):
    return compute_class_aps([dota.build_sample(truth, detections, BOUNDS)])[0]


def compute_precision(truth, prelabels):
    return (compute_iou(prelabels.clip(BOUNDS), truth.clip(BOUNDS)).max(axis=1) >= 0.5).mean()


@pytest.fixture(scope="module")
def rotated_round(workspace):
    return run_project(workspace, "auto", labels=LABELS)


def test_geometry_follows_rotated_labels(rotated_round):
    manifest, _ = rotated_round
    assert manifest.geometry == "rotated"


def test_rotated_prelabels_fit_the_ships(rotated_round, truth):
    _, prelabels = rotated_round
    assert len(prelabels.xyxy) > 30
    assert is_quadrilateral(prelabels.shapes).all()
    assert compute_precision(truth, prelabels) > 0.8


@pytest.mark.usefixtures("rotated_round")
def test_rotated_detections_find_moored_ships(workspace, truth):
    assert compute_ship_ap(truth, detect_new_scene(workspace, "auto", labels=LABELS)) > 65


def test_exported_proposals_follow_the_labels_geometry(workspace, truth):
    dataset = collect_proposals(workspace.make_context("one", project="proposals", labels=LABELS))
    proposals = next(image.boxes for image in dataset.images if image.file_name == "new.png")
    ships = truth.take(shapely.within(truth.shapes, shapely.box(*BOUNDS)) & (truth.classes == 0))
    assert (compute_iou(ships, proposals).max(axis=1) >= 0.5).mean() > 0.8


def test_box_geometry_reduces_rotated_labels_to_bounds(workspace, truth):
    manifest, prelabels = run_project(workspace, "box", labels=LABELS, geometry="box")
    assert (manifest.geometry, prelabels.shapes) == ("box", None)
    assert compute_precision(truth.reduce_to("box"), prelabels) > 0.8


def test_polygon_prelabels_are_outlines(workspace, truth):
    _, prelabels = run_project(workspace, "polygon", labels=LABELS, geometry="polygon")
    assert np.median(shapely.get_num_coordinates(prelabels.shapes)) > 8
    assert shapely.is_valid(prelabels.shapes).all()
    assert compute_precision(truth, prelabels) > 0.7


def test_cold_start_prelabels_are_rotated_on_request(workspace):
    _, prelabels = run_project(workspace, "cold", 2, geometry="rotated")
    assert is_quadrilateral(prelabels.shapes).all()
    fills = prelabels.compute_areas() / prelabels.reduce_to("box").compute_areas()
    assert np.median(fills) < 0.7


def test_upright_predictions_take_the_shapes_of_their_proposals(workspace, truth):
    ships = truth.take(truth.classes == 0)
    predictions = make_coco({"new.png": to_xywh(ships.xyxy)}, ["ship"])
    for annotation in predictions["annotations"]:
        annotation["score"] = 0.9
    workspace.write_json("predictions.json", predictions)
    fields = {"detector": {"type": "predictions", "uri": "predictions.json"}, "geometry": "rotated"}
    _, prelabels = run_project(workspace, "predictions", 2, **fields)
    assert compute_precision(truth, ships.reduce_to("box")) < 0.3
    assert compute_precision(truth, prelabels) > 0.7
