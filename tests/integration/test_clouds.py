"""Rounds whose archive, area, cache, labels and project are on the GCS and Azure emulators."""

import io
import json
from typing import NamedTuple

import pyarrow.parquet as pq
import pytest
import shapely

from alround.core.manifest import Manifest
from alround.filesystem.location import Location
from alround.store.project import Project
from alround.workflows.init import write_first_spec
from testkit.clouds import start_cloud
from testkit.command import run_alround
from tests.integration.test_large_archives import LABELLED_TILE_COUNT, generate_archive
from tests.support.workspace import Workspace

LABEL_STUDIO_SCHEMES = {"gs": "gs", "az": "azure-blob"}


class CloudRounds(NamedTuple):
    bucket: Location
    workspace: Workspace
    manifest: Manifest  # of round "one", which loses the race for the first log entry to "rival"
    commit_results: list[bool]  # of round "one"


@pytest.fixture(scope="module", params=["gs", "az"])
def rounds(request, tmp_path_factory):
    bucket = Location(start_cloud(request, request.param).create_bucket())
    (bucket / "area.geojson").write(shapely.to_geojson(shapely.box(-120, 30, -110, 40)).encode())
    workspace = generate_archive(
        tmp_path_factory.mktemp(request.param),
        range(1),
        project=f"{bucket}/project",
        cache=f"{bucket}/cache/",
        archive={"uri": f"{bucket}/my imagery/", "filter": {"area": f"{bucket}/area.geojson"}},
        labels=[{"uri": f"{bucket}/labels.json"}],
    )
    commit_entry = Project.commit_entry
    commit_results = []

    def commit_after_rival(project, entry, log):
        if entry.round == "rival":
            return commit_entry(project, entry, log)
        if not commit_results:
            workspace.run_round("rival", 2)
        commit_results.append(commit_entry(project, entry, log))
        return commit_results[-1]

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Project, "commit_entry", commit_after_rival)
        manifest = workspace.run_round("one", 2)
    return CloudRounds(bucket, workspace, manifest, commit_results)


def read_tile_ids(rounds, name):
    content = (rounds.bucket / f"project/rounds/{name}/selection.parquet").read()
    return pq.read_table(io.BytesIO(content))["tile_id"].to_pylist()


def test_round_uses_remote_cache_and_labels(rounds):
    assert rounds.manifest.tiles_computed == 0
    assert rounds.manifest.counts["trained_on"] == LABELLED_TILE_COUNT


def test_round_that_loses_commit_race_selects_other_tiles(rounds):
    assert rounds.commit_results == [False, True]
    assert len({*read_tile_ids(rounds, "rival"), *read_tile_ids(rounds, "one")}) == 4


def test_label_studio_task_refers_to_published_tile(rounds):
    directory = rounds.bucket / "project/rounds/one"
    task = json.loads((directory / "label-studio/tasks.json").read())[0]
    image = directory / f"tiles/{task['data']['tile_id']}.png"
    scheme, path = image.uri.split("://")
    assert task["data"]["image"] == f"{LABEL_STUDIO_SCHEMES[scheme]}://{path}"
    assert image.read().startswith(b"\x89PNG")


def test_export_writes_to_bucket(rounds):
    output = rounds.bucket / "export.json"
    spec_path = rounds.workspace.write_spec_file("one", 2)
    run_alround("export", spec_path, "labels", "--format", "coco", "--out", output)
    assert json.loads(output.read())["annotations"]


def test_init_inspects_remote_archive(rounds, tmp_path):
    uri = f"{rounds.bucket}/my imagery"
    text = write_first_spec(uri, tmp_path / "round.yaml", rounds.workspace.executor)
    assert "100 tile(s)" in text
    assert f'uri: "{uri}"' in text
