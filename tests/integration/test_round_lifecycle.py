"""Preconditions, budgets, concurrent commits and cache reuse, on the first round's cache."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from alround.errors import InputError, WaitingError
from alround.store.project import Project
from alround.workflows.round import run_round
from scripts.demo import DEMO
from testkit.factories import write_raster
from tests.support.rounds import TILING
from tests.support.workspace import LABELS


@pytest.fixture(scope="module")
def exhausted_workspace(create_workspace):
    """Rounds a and b exhaust `budget.total`. Rounds c and d, without one, exhaust the pool."""
    workspace = create_workspace()
    for name in "ab":
        workspace.run_round(name, budget={"tiles": 4, "total": 8})
    workspace.run_round("c", 50)
    workspace.run_round("d", 4)
    return workspace


@pytest.mark.parametrize(
    ("name", "expected_count", "expected_note"),
    [
        ("a", 2, "The budget of 8 tiles is spent:"),
        ("b", 0, "The budget of 8 tiles is spent:"),
        ("c", 10, "The pool is empty:"),
        ("d", 0, "The pool is empty:"),
    ],
)
def test_batch_is_reduced_to_the_remaining_tiles_with_a_note(
    exhausted_workspace, name, expected_count, expected_note
):
    manifest = exhausted_workspace.read_round_file(name, "manifest.json")
    assert manifest["tiles_selected"] == expected_count
    assert manifest["notes"][0].startswith(expected_note)


def test_rounds_that_exhaust_the_pool_assign_every_tile(exhausted_workspace):
    assert len(exhausted_workspace.read_picked_ids("one", *"abcd")) == 18


def test_round_waits_for_its_predecessor(workspace):
    with pytest.raises(WaitingError, match="round 'zero'"):
        workspace.run_round("two", after="zero")


def test_round_waits_until_after_share_of_the_batch_is_labelled(workspace):
    workspace.label_round("one", tile_count=4)
    with pytest.raises(WaitingError, match="waiting for labels: 4 of 6"):
        workspace.run_round("two", after="one", labels=LABELS)
    manifest = workspace.run_round("two", after="one", labels=LABELS, afterShare=0.5)
    assert manifest.tiles_selected == 4


def test_published_round_rejects_a_changed_spec(workspace):
    with pytest.raises(InputError, match=r"spec.budget.tiles \(was 6\), spec.selection.seed"):
        workspace.run_round("one", 7, selection={"seed": 3})


def test_published_round_accepts_mutable_fields_and_explicit_defaults(workspace):
    fields = {"compute": {"workers": 3}, "selection": {"strategy": "auto"}}
    assert run_round(workspace.make_context("one", 6, **fields)).already_published


def test_later_round_rejects_a_changed_tiling(workspace):
    with pytest.raises(InputError, match="froze its tiling at tileSize 160 and overlap 40"):
        workspace.run_round("two", archive={"uri": "archive", **TILING, "overlap": 0})


def test_concurrent_rounds_share_no_tile(workspace, executor, monkeypatch):
    executor.get_capacity()  # starts Ray, which two threads must not do at once
    barrier = Barrier(2, timeout=120)
    commit_entry = Project.commit_entry
    commit_results = []

    def commit_concurrently(project, entry, log):
        if len(log) == 1:
            barrier.wait()
        is_committed = commit_entry(project, entry, log)
        commit_results.append(is_committed)
        return is_committed

    monkeypatch.setattr(Project, "commit_entry", commit_concurrently)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(workspace.run_round, "ab"))
    assert sorted(commit_results) == [False, True, True]
    assert len(workspace.read_picked_ids("one", "a", "b")) == 14


def test_round_killed_after_its_commit_publishes_the_same_batch(workspace, first_round):
    shutil.rmtree(workspace.project / "rounds/one")
    workspace.run_round("two")
    workspace.run_round("one", 6)
    for file_name in "selection.parquet", "coco.json":
        assert workspace.read_round_file("one", file_name) == first_round.read_file(file_name)


def test_round_computes_only_new_and_modified_scenes(workspace):
    archive = workspace.directory / "archive"
    write_raster(archive / "nodata.tif", np.zeros((3, 90, 90), np.uint8), nodata=0)
    os.utime(archive / "SOAP_061.png", (1, 1))
    manifest = workspace.run_round("two", 0)
    assert manifest.tiles_computed == 10
    assert manifest.tiles_cached == 9
    assert manifest.tiles_empty == 1


def test_round_fails_when_over_half_the_scenes_are_unusable(workspace):
    for name in "abc":
        (workspace.directory / f"archive/{name}.tif").write_text("not an image")
    with pytest.raises(InputError, match=r"3 of 5 scenes are unusable: a\.tif"):
        workspace.run_round("two")


def test_python_example_in_the_docs_selects_three_tiles(workspace, executor, monkeypatch, capsys):
    manual = (DEMO.parent / "docs/python.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    monkeypatch.chdir(workspace.directory)
    shutil.copy("one.yaml", "round-1.yaml")
    executor.get_capacity()  # the API must use a Ray that its caller has started
    namespace = {}
    exec(example, namespace)
    covered_ids = {tile.id for tile in namespace["tiles"] if tile.covered}
    assert covered_ids == workspace.read_picked_ids("one")
    assert len(namespace["pool"]) == 12
    assert len(set(capsys.readouterr().out.splitlines())) == 3
