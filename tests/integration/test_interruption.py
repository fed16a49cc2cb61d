"""One round that is interrupted, killed and then finished, with its embedded Ray monitored."""

import ipaddress
import os
import pty
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from testkit.command import ALROUND
from testkit.factories import write_spec_file
from testkit.servers import run_process, wait_until
from tests.support.rounds import TILING, read_round_file

# Its sitecustomize.py logs each host that a Python process contacts to $HOSTS_LOG.
AUDIT_HOOK_DIRECTORY = Path(__file__).parent.parent / "support/watch"


class Job(NamedTuple):
    directory: Path
    command: list
    environment: dict

    @property
    def project(self):
        return self.directory / "project"

    def count_shards(self):
        return len(list(self.project.glob("cache/tiles/*/*.parquet")))


class StoppedRun(NamedTuple):
    exit_code: int
    output: str
    listening_addresses: list
    has_round_files: bool


def configure_foreground_job():
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits SIG_IGN


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def iter_listening_addresses(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                if connection.status == psutil.CONN_LISTEN:
                    yield ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))


def kill_ray_agents(processes):
    """Ray's two idle agents would spend a minute trying to report that their parent has exited."""
    for process in filter(is_alive, processes):
        with suppress(psutil.NoSuchProcess):
            if process.name().startswith(("ray::Dashboard", "ray::RuntimeEnv")):
                process.kill()


def run_until_new_shard(job, stop_driver):
    """Run `job`, and stop it once it writes a shard. Raises if a descendant process survives."""
    initial_shard_count = job.count_shards()
    log_path = job.directory / "log"
    options = {"env": job.environment, "preexec_fn": configure_foreground_job}
    with run_process(job.command, log_path, **options) as driver:
        wait_until(lambda: job.count_shards() > initial_shard_count, 180)
        descendants = psutil.Process(driver.pid).children(recursive=True)
        addresses = list(iter_listening_addresses(descendants))
        stop_driver(driver)
        exit_code = driver.wait(60)
    if exit_code == -signal.SIGKILL:
        kill_ray_agents(descendants)
    wait_until(lambda: not any(map(is_alive, descendants)))
    return StoppedRun(exit_code, log_path.read_text(), addresses, (job.project / "rounds").exists())


def run_on_terminal(job):
    """Return the job's output on a pseudo-terminal."""
    controller_descriptor, terminal_descriptor = pty.openpty()
    process = subprocess.Popen(
        job.command,
        stdout=terminal_descriptor,
        stderr=terminal_descriptor,
        env=job.environment | {"TERM": "xterm"},
    )
    os.close(terminal_descriptor)
    output = b""
    with suppress(OSError):
        while chunk := os.read(controller_descriptor, 4096):
            output += chunk
    os.close(controller_descriptor)
    assert process.wait() == 0, output
    return output.decode()


@pytest.fixture(scope="module")
def job(first_round, tmp_path_factory):
    """The first round's spec, in a new project."""
    directory = tmp_path_factory.mktemp("interruption")
    archive = {"uri": str(first_round.directory / "archive"), **TILING}
    spec_path = write_spec_file(directory, archive=archive, budget={"tiles": 6}, classes=["tree"])
    variables = {"PYTHONPATH": str(AUDIT_HOOK_DIRECTORY), "HOSTS_LOG": str(directory / "hosts")}
    return Job(directory, [ALROUND, "run", spec_path], os.environ | variables)


@pytest.fixture(scope="module")
def interrupted_run(job):
    # A terminal sends Ctrl-C to the whole process group.
    return run_until_new_shard(job, lambda driver: os.killpg(driver.pid, signal.SIGINT))


@pytest.fixture(scope="module")
def killed_run(job, interrupted_run):
    return run_until_new_shard(job, lambda driver: driver.kill())


@pytest.fixture(scope="module")
def resumed_output(job, killed_run):
    return run_on_terminal(job)


def test_sigint_exits_with_130_and_no_traceback(interrupted_run):
    assert interrupted_run.exit_code == 130
    assert "Traceback" not in interrupted_run.output


def test_killed_round_publishes_nothing(killed_run):
    assert killed_run.exit_code == -signal.SIGKILL
    assert not killed_run.has_round_files


def test_embedded_ray_listens_only_on_loopback(interrupted_run, killed_run):
    for run in interrupted_run, killed_run:
        assert run.listening_addresses
        assert all(address.is_loopback for address in run.listening_addresses)


def test_terminal_shows_a_progress_bar_with_the_remaining_time(resumed_output):
    assert "━" in resumed_output
    assert " left" in resumed_output


@pytest.mark.usefixtures("resumed_output")
def test_resumed_round_computes_only_the_missing_tiles(job):
    manifest = read_round_file(job.project, "one", "manifest.json")
    assert 0 < manifest["tiles_computed"] == 18 - manifest["tiles_cached"] < 18


@pytest.mark.usefixtures("resumed_output")
@pytest.mark.parametrize("file_name", ["selection.parquet", "coco.json"])
def test_resumed_round_publishes_the_same_batch(job, first_round, file_name):
    assert read_round_file(job.project, "one", file_name) == first_round.read_file(file_name)


@pytest.mark.usefixtures("resumed_output")
def test_round_connects_only_to_loopback(job):
    hosts = set((job.directory / "hosts").read_text().split())
    assert {"127.0.0.1"} <= hosts <= {"127.0.0.1", "::1", "localhost"}
