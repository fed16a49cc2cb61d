"""Examples on real imagery, with the real weights."""

from dataclasses import replace

import geopandas
import numpy as np
import pytest
from PIL import Image

import alround.api
from alround.compute.runner import iter_batches
from alround.executor.local_executor import LocalExecutor
from alround.geometry.boxes import compute_iou
from alround.stages.search.objects import SearchLimits
from alround.workflows.examples import locate_examples, precompute_examples
from alround.workflows.project_state import create_tile_set, load_project_state
from alround.workflows.search import SearchRequest, search_archive
from scripts.demo import DEMO, load_crown_boxes
from testkit.command import run_alround
from testkit.factories import make_coco
from tests.support.rounds import to_xywh

TREE_XYXY = load_crown_boxes("OSBS_029.tif")


def test_search_command_finds_trees_from_points(workspace, tmp_path):
    centres = (TREE_XYXY[:4, :2] + TREE_XYXY[:4, 2:]) / 2
    rows = "".join(f"OSBS_029.tif,{x},{y}\n" for x, y in centres)
    (tmp_path / "points.csv").write_text(f"image,x,y\n{rows}")
    options = ["--examples", tmp_path / "points.csv", "--out", tmp_path, "--top", 10]
    result = run_alround("search", workspace.write_spec_file("two"), *options)
    assert "tree: 10 match(es)" in result.stdout
    matches = geopandas.read_parquet(tmp_path / "matches.parquet")
    xyxy = matches[matches.scene == "OSBS_029.tif"][["left", "top", "right", "bottom"]].to_numpy()
    assert (compute_iou(xyxy, TREE_XYXY[4:]).max(axis=1) > 0.2).sum() >= 6
    assert len(list((workspace.project / "log").iterdir())) == 1


def test_outside_example_with_no_proposal_is_embedded_under_its_own_box(workspace):
    image = Image.open(DEMO / "imagery/OSBS_029.tif").convert("RGB").crop((0, 0, 160, 160))
    (workspace.directory / "own").mkdir()
    image.save(workspace.directory / "own/crop.png")
    strip_xyxy = np.array([[4.0, 70, 156, 82]])  # across several crowns
    workspace.write_json("own/e.json", make_coco({"crop.png": to_xywh(strip_xyxy)}))
    context = workspace.make_context("two", examples=[{"uri": "own/e.json"}])
    context = replace(context, executor=LocalExecutor())
    log, catalogue, labels = load_project_state(context, [], cache_headers=True)
    labels = locate_examples(context, create_tile_set(context, catalogue, log), labels, log)
    ((tiles, objects),) = precompute_examples(context, labels, context.pin_models()).examples
    ((item,),) = iter_batches(tiles, objects)
    assert compute_iou(item.proposals.xyxy, strip_xyxy).ravel() == pytest.approx([1], abs=0.05)

    matches, _ = search_archive(context, SearchRequest(SearchLimits(3, 1)))
    assert [match.scene for match in matches] == ["OSBS_029.tif"] * 3


def test_api_search_returns_matches_of_the_requested_class(workspace):
    workspace.write_json("e.json", make_coco({"OSBS_029.tif": to_xywh(TREE_XYXY[:3])}))
    spec_path = workspace.write_spec_file("two", examples=[{"uri": "e.json"}])
    matches = alround.api.search(spec_path, classes=["Tree"], top=2)
    assert [(match.class_name, match.rank) for match in matches] == [("tree", 1), ("tree", 2)]
    with pytest.raises(alround.api.InputError, match="there is no class 'ship'"):
        alround.api.search(spec_path, classes=["ship"])
