"""Two rounds with an annotator at a real Label Studio. Each fixture continues the previous one."""

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from alround.geometry.boxes import compute_iou
from scripts.demo import DEMO, build_label_studio_export, load_crown_boxes
from testkit.command import run_alround
from testkit.factories import write_spec_file
from tests.browser.annotator import Annotator
from tests.support.rounds import get_image_xyxy, read_round_file, to_xyxy

SCENE = "SOAP_061.png"


class Project(NamedTuple):
    directory: Path  # of the specs
    token: str

    @property
    def root(self):
        return self.directory / "forest"

    def run_command(self, command, round_name, *arguments, exit_code=0):
        spec_path = self.directory / f"{round_name}.yaml"
        environment = os.environ | {"LABEL_STUDIO_API_KEY": self.token}
        return run_alround(command, spec_path, *arguments, exit_code=exit_code, env=environment)


class PushOutput(NamedTuple):
    first_stdout: str
    second_stdout: str
    next_round_stderr: str  # before any annotation


class DisplayedTask(NamedTuple):
    """In scene pixels."""

    drawn_xyxy: np.ndarray
    prelabel_xyxy: np.ndarray


def read_next_task(annotator, project, round_name):
    tile_id = annotator.wait_for_next_task()
    annotator.page.screenshot(path=project.root / f"{round_name}.png")
    rows = read_round_file(project.root, round_name, "selection.parquet")
    (tile,) = [row for row in rows if row["tile_id"] == tile_id]
    prelabels = read_round_file(project.root, round_name, "coco.json")
    offset = [tile["col_off"], tile["row_off"]] * 2
    drawn_xyxy = annotator.get_drawn_boxes() * ([tile["width"], tile["height"]] * 2)
    return DisplayedTask(drawn_xyxy + offset, get_image_xyxy(prelabels, f"{tile_id}.png") + offset)


def assert_same_boxes(actual_xyxy, expected_xyxy):
    assert len(actual_xyxy) == len(expected_xyxy) > 0
    ious = compute_iou(actual_xyxy, expected_xyxy)
    assert ious.max(axis=0).min() > 0.97
    assert ious.max(axis=1).min() > 0.97


def count_tree_boxes(xyxy):
    return (compute_iou(xyxy, load_crown_boxes(SCENE)).max(axis=1) > 0.5).sum()


@pytest.fixture(scope="module")
def annotator(browser, label_studio):
    return Annotator(browser, label_studio)


@pytest.fixture(scope="module")
def project(access_token, label_studio, tmp_path_factory):
    """With round one published. Round two waits for it, and pushes its own batch."""
    directory = tmp_path_factory.mktemp("annotation")
    shutil.copy(DEMO / "imagery" / SCENE, directory)
    fields = {
        "project": "forest",
        "archive": {"uri": SCENE, "tileSize": 200, "overlap": 100},
        "classes": ["tree"],
    }
    write_spec_file(directory, "one", labels=[{"labelStudio": {"url": label_studio.url}}], **fields)
    labels = [{"labelStudio": {"url": label_studio.url, "push": True}}, {"uri": "corrections"}]
    write_spec_file(
        directory, "two", after="one", labels=labels, prelabels={"confidence": 0.1}, **fields
    )
    project = Project(directory, access_token)
    project.run_command("run", "one")
    return project


@pytest.fixture(scope="module")
def push_output(project):
    return PushOutput(
        first_stdout=project.run_command("push", "one").stdout,
        second_stdout=project.run_command("push", "one").stdout,
        next_round_stderr=project.run_command("run", "two", exit_code=3).stderr,
    )


@pytest.fixture(scope="module")
def first_task(annotator, project, push_output):
    """The annotator accepts this task's boxes, skips the second task, and empties the third."""
    annotator.start_labelling()
    task = read_next_task(annotator, project, "one")
    annotator.classify_all_boxes("tree")
    annotator.finish_task("submit")
    annotator.wait_for_next_task()
    annotator.finish_task("skip")
    annotator.wait_for_next_task()
    annotator.delete_all_boxes()
    annotator.finish_task("submit")
    return task


@pytest.fixture(scope="module")
def pull_outputs(project, first_task):
    return [project.run_command("pull", "one").stdout for _ in range(2)]


@pytest.fixture(scope="module")
def tile_counts(project, pull_outputs):
    return json.loads(project.run_command("status", "one", "--json").stdout)["tiles"]


@pytest.fixture(scope="module")
def exported_labels(project, tile_counts):
    path = project.directory / "labels.json"
    project.run_command("export", "one", "labels", "--out", path)
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def second_round_stdout(annotator, project, exported_labels):
    # The two submitted annotations are too inaccurate to train on, so ground truth replaces them.
    submitted_ids = annotator.opened_tile_ids[::2]
    rows = read_round_file(project.root, "one", "selection.parquet")
    truth = build_label_studio_export([row for row in rows if row["tile_id"] in submitted_ids])
    (project.directory / "corrections").write_text(json.dumps(truth))
    return project.run_command("run", "two").stdout


@pytest.fixture(scope="module")
def second_round_task(annotator, project, second_round_stdout):
    annotator.start_labelling()
    return read_next_task(annotator, project, "two")


def test_push_reports_a_wrong_token(project):
    result = project._replace(token="hunter2").run_command("push", "one", exit_code=2)
    assert "refused the token" in result.stderr


def test_push_adds_each_task_once(push_output):
    assert "3 task(s) added" in push_output.first_stdout
    assert "0 task(s) added, 3 already present" in push_output.second_stdout


def test_next_round_waits_for_annotations(push_output):
    assert "waiting for labels: 0 of 3" in push_output.next_round_stderr


def test_editor_draws_the_first_round_prelabels(first_task):
    assert_same_boxes(first_task.drawn_xyxy, first_task.prelabel_xyxy)
    assert count_tree_boxes(first_task.drawn_xyxy) >= 2


def test_pull_is_idempotent(pull_outputs):
    assert pull_outputs[0] == pull_outputs[1]


@pytest.mark.parametrize("state", ["labelled", "skipped", "confirmed_empty"])
def test_status_counts_each_annotation_outcome(tile_counts, state):
    assert tile_counts[state] == 1


def test_export_returns_the_submitted_boxes(first_task, exported_labels):
    xywh = [annotation["bbox"] for annotation in exported_labels["annotations"]]
    assert_same_boxes(to_xyxy(xywh), first_task.drawn_xyxy)


def test_next_round_trains_on_the_submitted_tiles(second_round_stdout):
    assert "trained on 2 tiles" in second_round_stdout


@pytest.mark.usefixtures("second_round_stdout")
def test_next_round_pushes_its_batch(annotator):
    assert annotator.call_api("projects/1")["task_number"] == 6


def test_editor_draws_the_detector_prelabels(second_round_task):
    assert_same_boxes(second_round_task.drawn_xyxy, second_round_task.prelabel_xyxy)
    assert count_tree_boxes(second_round_task.drawn_xyxy) >= 2
