"""A transformers detector reprocesses an archive without SAM2."""

import json
import shutil

import numpy as np
import pytest

from alround.executor.local_executor import LocalExecutor
from alround.workflows.plan import plan_round
from testkit.exports import collect_detections
from testkit.factories import GEOREFERENCING, make_coco, make_noise, write_raster
from testkit.models import save_rt_detr_config
from tests.support.workspace import Workspace

FIELDS = {"labels": [{"uri": "labels.json"}], "holdout": {"share": 0}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Round `one` fine-tunes on the first of three scenes, of which the last is all nodata."""
    directory = tmp_path_factory.mktemp("transformers")
    for index in range(2):
        write_raster(directory / f"archive/{index}.tif", make_noise(3, 96, 96, index))
    blank = np.zeros((3, 96, 96), np.uint8)
    write_raster(directory / "archive/blank.tif", blank, nodata=0, **GEOREFERENCING)
    boxes = [(20 * x, 20 * y, 15, 15) for x, y in np.ndindex(4, 4)]
    (directory / "labels.json").write_text(json.dumps(make_coco({"0.tif": boxes})))
    detector = save_rt_detr_config(directory / "config") | {"size": 96, "epochs": 1}
    workspace = Workspace(directory, LocalExecutor(), FIELDS)
    return workspace, workspace.run_round("one", 0, detector=detector)


def has_proposals(workspace):
    return (workspace.project / "cache/tiles").exists()


def test_round_fine_tunes_and_detects_without_proposals(trained):
    workspace, manifest = trained
    assert manifest.detections.count > 0
    assert list(manifest.inference) == ["infer"]
    assert not has_proposals(workspace)


def test_later_round_and_export_infer_only_the_new_scene(trained):
    workspace, first_manifest = trained
    shutil.rmtree(workspace.project / "cache/detections")
    write_raster(workspace.directory / "archive/new.tif", make_noise(3, 96, 96, 5))
    manifest = workspace.run_round("two", 0)  # its spec names no detector
    assert manifest.detector == first_manifest.detector
    assert (manifest.inference["infer"].tiles, manifest.detections.tiles_processed) == (1, 1)
    images = collect_detections(workspace.make_context("two", 0)).images
    assert [len(image.boxes.xyxy) > 0 for image in images] == [True, True, False, True]
    assert not has_proposals(workspace)


def test_plan_charges_no_proposals(trained):
    workspace, _ = trained
    assert plan_round(workspace.make_context("three", 0)).tiles_to_compute == 0
    assert plan_round(workspace.make_context("three", 1)).tiles_to_compute >= 3
