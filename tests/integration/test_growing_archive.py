"""`init`, `plan` and `run` on NAIP imagery, to which scenes are added between two rounds."""

import json
import shutil
from typing import NamedTuple

import geopandas
import pytest

from testkit.command import run_alround

pytestmark = pytest.mark.slow

ARCHIVE_NAME = "my imagery"
CALIFORNIA_ALBERS_EPSG = 3310


class RoundOutput(NamedTuple):
    plan_stdout: str
    run_stdout: str
    selection: geopandas.GeoDataFrame  # in metres


def plan_and_run(spec_path, name, *plan_options):
    plan_stdout = run_alround("plan", spec_path, *plan_options).stdout
    run_stdout = run_alround("run", spec_path).stdout
    selection = geopandas.read_parquet(
        spec_path.parent / f"project/rounds/{name}/selection.parquet"
    )
    return RoundOutput(plan_stdout, run_stdout, selection.to_crs(CALIFORNIA_ALBERS_EPSG))


@pytest.fixture(scope="module")
def directory(data, tmp_path_factory):
    """Holds the archive, without the scenes of 2020."""
    directory = tmp_path_factory.mktemp("naip")
    ignore = shutil.ignore_patterns("*_2020_*")
    shutil.copytree(data / "naip-urban-trees/images", directory / ARCHIVE_NAME, ignore=ignore)
    return directory


@pytest.fixture(scope="module")
def init_stdout(directory):
    return run_alround("init", ARCHIVE_NAME, cwd=directory).stdout


@pytest.fixture(scope="module")
def round_one(directory, init_stdout):
    spec_path = directory / "coarse.yaml"  # for speed
    spec_path.write_text(init_stdout.replace("tileSize: 1024", "resolution: 2.4"))
    return plan_and_run(spec_path, "round-1")


@pytest.fixture(scope="module")
def round_two(data, directory, round_one):
    shutil.copytree(data / "naip-urban-trees/images", directory / ARCHIVE_NAME, dirs_exist_ok=True)
    spec_path = directory / "coarse.yaml"
    spec_text = spec_path.read_text().replace("round-1", "round-2")
    spec_path.write_text(spec_text.replace("tiles: 8", "tiles: 99"))
    return plan_and_run(spec_path, "round-2", "--json")


def test_init_prints_the_spec_that_it_writes(directory, init_stdout):
    assert init_stdout == (directory / "round-1.yaml").read_text()


@pytest.mark.usefixtures("init_stdout")
def test_init_does_not_overwrite_a_spec(directory):
    assert "exists already" in run_alround("init", ARCHIVE_NAME, cwd=directory, exit_code=2).stderr


def test_first_plan_reports_no_cached_tile(round_one):
    assert "39: 0 cached" in round_one.plan_stdout


def test_first_round_selects_a_batch_and_a_holdout(round_one):
    assert (round_one.selection.role == "train").sum() == 8
    assert "Holdout" in round_one.run_stdout


def test_second_plan_computes_only_the_added_scenes(round_two):
    assert json.loads(round_two.plan_stdout)["tiles_to_compute"] == 25


def test_second_round_assigns_the_remaining_pool_for_training(round_two):
    assert "The pool is empty" in round_two.run_stdout
    assert (round_two.selection.role == "train").all()
    assert len(round_two.selection) >= 36


def test_training_tiles_of_both_rounds_are_outside_the_holdout_buffer(round_one, round_two):
    holdout_area = round_one.selection[round_one.selection.role == "evaluation"].union_all()
    for selection in round_one.selection, round_two.selection:
        assert selection[selection.role == "train"].distance(holdout_area).min() > 30
