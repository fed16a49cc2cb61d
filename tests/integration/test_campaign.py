"""A campaign without Kubernetes, on the first round's cache."""

import json
from contextlib import nullcontext

import pytest
import yaml
from typer.testing import CliRunner

from alround.cli import app
from alround.errors import WaitingError
from alround.workflows import round as round_workflow
from tests.support.campaigns import make_campaign_manifest
from tests.support.rounds import read_round_file, write_labels
from tests.support.workspace import LABELS


@pytest.fixture
def run_command(workspace, monkeypatch):
    """A function that writes the campaign's file, and returns a command's output for it."""
    # The commands share the module's Ray, which they must not stop.
    monkeypatch.setattr(
        "alround.workflows.context.RayExecutor", lambda _: nullcontext(workspace.executor)
    )
    default_fields = workspace.default_fields | {
        "project": "campaign",
        "cache": "project/cache",
        "budget": {"tiles": 4, "total": 7},
        "holdout": {"share": 0},
        "labels": LABELS,
    }

    def run_with_spec(command, *options, round_fields=None, **spec_fields):
        round_fields = default_fields | (round_fields or {})
        path = workspace.directory / "trees.yaml"
        path.write_text(
            yaml.safe_dump(make_campaign_manifest("trees", round_fields, **spec_fields))
        )
        arguments = [command, str(path), *map(str, options)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    return run_with_spec


def test_campaign_runs_as_labels_return_until_budget_is_spent(workspace, run_command):
    project = workspace.directory / "campaign"
    assert json.loads(run_command("plan", "--json"))["round"] == "trees-1"
    assert "spec.suspend is true" in run_command("run", suspend=True)
    assert not project.exists()
    with pytest.raises(WaitingError, match="0 of 4 from round 'trees-1'"):
        run_command("run")

    (workspace.directory / "labels").mkdir()
    write_labels(project, "trees-1", workspace.directory / "labels/trees-1.json")
    edit = {"round_fields": {"selection": {"strategy": "random"}}}
    assert json.loads(run_command("plan", "--json", **edit))["round"] == "trees-2"
    assert "stopped after 2 round(s): the total budget of 7" in run_command("run", **edit)
    manifest = read_round_file(project, "trees-2", "manifest.json")
    assert manifest["reasons"] == {"random": 3}

    status = json.loads(run_command("status", "--json"))["campaign"]
    assert (status["reason"], status["tilesLabelled"]) == ("BudgetSpent", 4)
    assert status["detectorAP"] == manifest["detector"]["folds_ap50"] > 0
    assert [round["budgetUsed"] for round in status["rounds"]] == [4, 7]
    assert [round["tilesFree"] for round in status["rounds"]] == [14, 11]
    output_path = workspace.directory / "detections.json"
    run_command("export", "detections", "--out", output_path)
    assert json.loads(output_path.read_text())["annotations"]

    fields = {"schedule": "@yearly", "round_fields": {"budget": {"tiles": 0}}}
    assert "has published 1 round(s), and the next round starts" in run_command("run", **fields)
    assert len(list(project.glob("rounds/trees-????0101-0000/detections"))) == 1


def test_rerun_publishes_and_pushes_interrupted_round_despite_template_edit(
    workspace, run_command, monkeypatch
):
    def fail_to_publish(*_):
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(round_workflow, "publish_round", fail_to_publish)
        with pytest.raises(ConnectionError):
            run_command("run")
    edit = {"budget": {"tiles": 1}, "prelabels": {"unclassified": 0}}
    run_command("run", round_fields=edit, stop={"rounds": 1})
    manifest = read_round_file(workspace.directory / "campaign", "trees-1", "manifest.json")
    assert manifest["tiles_selected"] == 4
    assert manifest["counts"]["prelabels"] > 0

    pushed_names = []
    monkeypatch.setattr(round_workflow, "push_round", lambda round: pushed_names.append(round.name))
    labels = [{"labelStudio": {"url": "http://127.0.0.1:9", "push": True}}]
    run_command("run", round_fields={"labels": labels}, stop={"rounds": 1})
    assert pushed_names == ["trees-1"]
