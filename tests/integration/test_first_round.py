"""What the command publishes and prints for a project's first round."""

import json
import re
import shutil

import geopandas
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pycocotools.coco import COCO

from testkit.command import run_alround
from testkit.factories import write_spec_file
from tests.support.rounds import TILING
from tests.support.workspace import STAGES


@pytest.fixture(scope="module")
def round_directory(first_round):
    return first_round.project / "rounds/one"


@pytest.fixture(scope="module")
def selection(round_directory):
    return geopandas.read_parquet(round_directory / "selection.parquet")


@pytest.fixture(scope="module")
def prelabels(round_directory):
    return COCO(round_directory / "coco.json")


def read_modification_times(project):
    return {path: path.stat().st_mtime_ns for path in project.rglob("*")}


def test_selection_has_distinct_training_tiles_selected_by_coverage(selection):
    assert selection.tile_id.nunique() == 6
    assert set(selection.role) == {"train"}
    assert set(selection.reason) == {"coverage"}


def test_tile_images_equal_their_scene_windows(first_round, round_directory, selection):
    for row in selection.itertuples():
        scene = Image.open(first_round.directory / "archive" / row.scene).convert("RGB")
        window = row.col_off, row.row_off, row.col_off + row.width, row.row_off + row.height
        tile_image = Image.open(round_directory / f"tiles/{row.tile_id}.png")
        assert np.array_equal(tile_image, scene.crop(window))


def test_selection_has_geometry_only_for_the_georeferenced_scene(selection):
    georeferenced_count = (selection.scene == "OSBS_029.tif").sum()
    assert 0 < georeferenced_count == selection.geometry.notna().sum() < 6


def test_selection_footprints_are_in_wgs84(selection):
    footprints = selection[selection.scene == "OSBS_029.tif"]
    assert selection.crs.to_epsg() == 4326
    assert np.allclose(footprints.total_bounds, [-81.99, 29.69] * 2, atol=0.01)
    assert np.allclose(footprints.to_crs(32617).area, 16 * 16)


def test_coco_lists_the_selected_tiles_in_order(prelabels, selection):
    file_names = [image["file_name"] for image in prelabels.imgs.values()]
    assert file_names == [f"{tile_id}.png" for tile_id in selection.tile_id]


def test_each_tile_has_one_to_ten_prelabels(prelabels):
    assert all(1 <= len(prelabels.imgToAnns[image_id]) <= 10 for image_id in prelabels.imgs)


def test_prelabels_are_unclassified(prelabels):
    category_ids = {annotation["category_id"] for annotation in prelabels.anns.values()}
    assert {prelabels.cats[category_id]["name"] for category_id in category_ids} == {"unclassified"}


def test_label_studio_tasks_have_one_prediction_each(first_round):
    tasks = first_round.read_file("label-studio/tasks.json")
    assert [len(task["predictions"]) for task in tasks] == [1] * 6


def test_sync_directory_holds_exactly_the_tasks(first_round, round_directory):
    tasks = first_round.read_file("label-studio/tasks.json")
    paths = (round_directory / "label-studio/sync").iterdir()
    synced_tasks = {path.stem: json.loads(path.read_text()) for path in paths}
    assert synced_tasks == {task["data"]["tile_id"]: task for task in tasks}
    assert len(synced_tasks) == 6


def test_published_tasks_are_not_imported_as_labels(first_round, tmp_path):
    shutil.copytree(first_round.directory, tmp_path, dirs_exist_ok=True)
    labels = [{"uri": f"project/rounds/one/{name}"} for name in ("cvat", "label-studio")]
    archive = {"uri": "archive", **TILING}
    spec_path = write_spec_file(tmp_path, "two", archive=archive, labels=labels)
    status = json.loads(run_alround("status", spec_path, "--json").stdout)
    assert status["tiles"]["pending"] == 6
    assert status["boxes"] == 0
    assert "New labels are not counted" not in str(status["notes"])
    assert not (tmp_path / "project/readings").exists()


def test_summary_reports_an_archive_too_small_for_a_holdout(first_round):
    assert "This project has no holdout: its 18 tile(s) are too few" in first_round.result.stdout


def test_truncated_scene_is_rejected_by_name(first_round):
    rejects = first_round.read_file("manifest.json")["rejects"]
    assert [reject["scene"] for reject in rejects] == ["truncated.png"]
    assert "truncated.png (cannot be read" in first_round.result.stdout


def test_every_readable_tile_is_computed(first_round):
    manifest = first_round.read_file("manifest.json")
    assert manifest["tiles_computed"] == 18
    assert manifest["tiles_cached"] == 0


def test_manifest_is_written_last(first_round, round_directory):
    files = [path for path in first_round.project.rglob("*") if path.is_file()]
    latest_time = max(path.stat().st_mtime for path in files)
    assert (round_directory / "manifest.json").stat().st_mtime == latest_time


def test_shard_metadata_names_the_hardware_and_format_version(first_round):
    shard = next(first_round.project.glob("cache/tiles/*/*"))
    assert {b"device", b"precision", b"format_version"} <= pq.read_schema(shard).metadata.keys()


def test_stderr_has_only_ascii_stage_lines(first_round):
    stderr = first_round.result.stderr
    pattern = rf"\d\d:\d\d:\d\d ({'|'.join(STAGES)}|identify): [ -~]+"
    assert all(re.fullmatch(pattern, line) for line in stderr.splitlines()), stderr


def test_stdout_runs_from_the_result_to_the_next_step(first_round):
    lines = first_round.result.stdout.splitlines()
    assert lines[0].startswith("Round one is published")
    assert lines[-1].startswith("Next: ")


def test_rerun_of_a_published_round_changes_nothing(first_round):
    initial_times = read_modification_times(first_round.project)
    result = run_alround("run", first_round.directory / "one.yaml")
    assert result.stdout.splitlines()[0] == "Round one was already published."
    assert result.stderr == ""
    assert read_modification_times(first_round.project) == initial_times
