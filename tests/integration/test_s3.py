"""Two rounds whose archive, cache, labels and project are in a real S3 server."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from testkit.command import run_alround
from testkit.factories import make_document, write_spec_file
from testkit.servers import create_bucket, get_s3_filesystem
from tests.support.rounds import TILING, read_picked_ids, read_round_file, write_labels


class RemoteProject(NamedTuple):
    bucket: str
    spec_path: Path  # has both rounds
    first_stderr: str  # of the run that publishes round one

    @property
    def uri(self):
        return f"{self.bucket}/project"


@pytest.fixture(scope="module")
def project(first_round, minio, tmp_path_factory):
    bucket = create_bucket()
    archive = first_round.directory / "archive"
    get_s3_filesystem().put(str(archive), f"{bucket}/my imagery", recursive=True)
    fields = {
        "project": f"{bucket}/project",
        "cache": f"{bucket}/cache/",
        "archive": {"uri": f"{bucket}/my imagery/", **TILING},
        "budget": {"tiles": 6},
        "classes": ["tree"],
    }
    documents = [
        make_document("one", **fields),
        make_document(
            "two", **fields, after="one", labels=[{"uri": f"{bucket}/labels/", "finished": True}]
        ),
    ]
    spec_path = tmp_path_factory.mktemp("s3") / "rounds.yaml"
    spec_path.write_text(yaml.safe_dump_all(documents))
    return RemoteProject(bucket, spec_path, run_alround("run", spec_path, exit_code=3).stderr)


@pytest.fixture(scope="module")
def second_manifest(project):
    write_labels(project.uri, "one", f"{project.bucket}/labels/one.json")
    run_alround("run", project.spec_path)
    return read_round_file(project.uri, "two", "manifest.json")


@pytest.mark.parametrize("file_name", ["selection.parquet", "coco.json"])
def test_first_round_publishes_the_same_batch_as_a_local_one(project, first_round, file_name):
    assert read_round_file(project.uri, "one", file_name) == first_round.read_file(file_name)


def test_first_round_rejects_the_truncated_scene(project):
    rejects = read_round_file(project.uri, "one", "manifest.json")["rejects"]
    assert [reject["scene"] for reject in rejects] == ["truncated.png"]


def test_second_round_waits_for_labels(project):
    assert "waiting for labels: 0 of 6" in project.first_stderr


def test_second_round_uses_the_remote_cache_and_labels(second_manifest):
    assert second_manifest["tiles_computed"] == 0
    assert second_manifest["counts"]["trained_on"] == 6


@pytest.mark.usefixtures("second_manifest")
def test_second_round_writes_tile_images(project):
    tile_id = read_picked_ids(project.uri, "two")[0]
    content = get_s3_filesystem().cat(f"{project.uri}/rounds/two/tiles/{tile_id}.png")
    assert content.startswith(b"\x89PNG")


def test_manifest_omits_the_secret_key(second_manifest, minio):
    assert minio["AWS_SECRET_ACCESS_KEY"] not in json.dumps(second_manifest)


@pytest.mark.usefixtures("second_manifest")
def test_export_writes_to_the_bucket(project):
    output_uri = f"{project.bucket}/detections.json"
    run_alround("export", project.spec_path, "detections", "--format", "coco", "--out", output_uri)
    assert len(json.loads(get_s3_filesystem().cat(output_uri))["images"]) == 2


def test_wrong_secret_key_gives_one_error_line_that_omits_it(bucket, tmp_path):
    spec_path = write_spec_file(tmp_path, project=f"{bucket}/project")
    environment = os.environ | {"AWS_SECRET_ACCESS_KEY": "hunter2"}
    (line,) = run_alround("run", spec_path, exit_code=1, env=environment).stderr.splitlines()
    assert line.startswith(f"{bucket}/project/log: ")
    assert "hunter2" not in line
