"""`alround simulate`, on the first round's cache."""

import csv
import shutil
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pytest

from alround.workflows.round import commit_batch
from alround.workflows.simulation.run import VARIANTS, SimulationRun
from alround.workflows.simulation.simulation import prepare_simulation
from scripts.demo import DEMO
from testkit.command import run_alround

ALIASES = {"Alive": "tree", "Dead": "tree"}


class SimulateOutput(NamedTuple):
    directory: Path
    stdout: str
    changed_project_paths: set[Path]

    def read_curves(self):
        with (self.directory / "curves.csv").open() as file:
            return list(csv.DictReader(file))


def list_uncached_paths(project):
    return {path for path in project.rglob("*") if not path.is_relative_to(project / "cache")}


@pytest.fixture(scope="module")
def truth_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("truth")
    for name in "OSBS_029.xml", "SOAP_061.xml":
        shutil.copy(DEMO / "imagery" / name, directory)
    return directory


@pytest.fixture(scope="module")
def output(create_workspace, truth_directory):
    workspace = create_workspace()
    initial_paths = list_uncached_paths(workspace.project)
    output_directory = workspace.directory / "output"
    result = run_alround(
        *("simulate", workspace.write_spec_file("two", aliases=ALIASES)),
        *("--truth", truth_directory, "--out", output_directory),
        *("--seeds", 2, "--budgets", "2, 4", "--strategies", "auto,random"),
    )
    changed_paths = list_uncached_paths(workspace.project) ^ initial_paths
    return SimulateOutput(output_directory, result.stdout, changed_paths)


def test_simulate_rejects_an_unknown_strategy(workspace, truth_directory, tmp_path):
    spec_path = workspace.write_spec_file("two", aliases=ALIASES)
    options = ["--truth", truth_directory, "--out", tmp_path, "--strategies", "best"]
    assert "not one of auto" in run_alround("simulate", spec_path, *options, exit_code=2).stderr


def test_curves_csv_has_a_row_per_strategy_seed_and_budget(output):
    rows = output.read_curves()
    assert list(rows[0]) == ["strategy", "seed", "tiles", "boxes", "ap50", "ap"]
    keys = [(row["strategy"], row["seed"], row["tiles"]) for row in rows]
    assert keys == list(product(["auto", "random"], "01", "24"))


def test_curves_csv_has_a_positive_ap_below_ap50(output):
    assert all(0 < float(row["ap"]) < float(row["ap50"]) for row in output.read_curves())


def test_simulate_prints_the_comparison_with_random(output):
    assert "random needs" in output.stdout


def test_curves_html_plots_the_curves(output):
    assert (output.directory / "curves.html").read_text().count("<polyline") == 4


def test_simulate_does_not_change_the_project(output):
    assert not output.changed_project_paths


@pytest.fixture(scope="module")
def simulation(create_workspace, truth_directory):
    context = create_workspace().make_context("two", aliases=ALIASES)
    return prepare_simulation(context, str(truth_directory))


def test_split_has_test_tiles_outside_the_pool(simulation):
    pool_indices, test_indices = simulation.split_train_test(seed=0)
    assert len(test_indices)
    assert not set(pool_indices) & set(test_indices)


@pytest.mark.parametrize("variant", VARIANTS)
def test_selection_receives_only_pool_tiles_and_labels_of_selected_tiles(
    simulation, tmp_path, monkeypatch, variant
):
    pool_indices, test_indices = simulation.split_train_test(seed=0)
    selected_windows = set()

    def commit_checked_batch(context, tiles, models, labels, **options):
        labelled_windows = {
            (region.scene, region.window) for region in labels.ledger.iter_regions()
        }
        assert tiles.usable_indices == pool_indices.tolist()
        assert labelled_windows == selected_windows
        entry, tiles = commit_batch(context, tiles, models, labels, **options)
        selected_windows.update((pick.scene, pick.view.window) for pick in entry.picks)
        return entry, tiles

    monkeypatch.setattr("alround.workflows.simulation.run.commit_batch", commit_checked_batch)
    run = SimulationRun(variant, 0, [1, 3], pool_indices, test_indices)
    points = list(simulation.simulator.iter_points(run, str(tmp_path)))
    assert [point.tiles for point in points] == [1, 3]
    assert len(selected_windows) == 3
