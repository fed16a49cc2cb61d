import shutil
from pathlib import Path
from subprocess import CompletedProcess
from typing import NamedTuple

import pytest

from alround.executor.ray_executor import RayExecutor
from scripts.demo import DEMO
from testkit.command import run_alround
from testkit.factories import write_spec_file
from tests.support.rounds import TILING, read_round_file
from tests.support.workspace import Workspace

SPEC_FIELDS = {"archive": {"uri": "archive", **TILING}, "classes": ["tree"]}


class FirstRound(NamedTuple):
    directory: Path
    result: CompletedProcess

    @property
    def project(self):
        return self.directory / "project"

    def read_file(self, file_name):
        return read_round_file(self.project, "one", file_name)


@pytest.fixture(scope="session")
def first_round(tmp_path_factory):
    """Round "one", run by the command on two real scenes and a truncated copy of one. Read-only."""
    directory = tmp_path_factory.mktemp("first_round")
    archive = directory / "archive"
    archive.mkdir()
    for name in "OSBS_029.tif", "SOAP_061.png":
        shutil.copy(DEMO / "imagery" / name, archive)
    (archive / "truncated.png").write_bytes((archive / "SOAP_061.png").read_bytes()[:20_000])
    spec_path = write_spec_file(directory, budget={"tiles": 6}, **SPEC_FIELDS)
    return FirstRound(directory, run_alround("run", spec_path))


@pytest.fixture(scope="module")
def executor():
    with RayExecutor() as executor:
        yield executor


@pytest.fixture(scope="module")
def create_workspace(first_round, executor, tmp_path_factory):
    """A function that copies the first round's project and archive, without the truncated scene."""

    def copy_first_round():
        directory = tmp_path_factory.mktemp("workspace")
        ignore = shutil.ignore_patterns("truncated.png")
        shutil.copytree(first_round.directory, directory, dirs_exist_ok=True, ignore=ignore)
        return Workspace(directory, executor, SPEC_FIELDS)

    return copy_first_round


@pytest.fixture
def workspace(create_workspace):
    return create_workspace()
