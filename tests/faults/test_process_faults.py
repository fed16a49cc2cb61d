"""Workers, nodes and the driver are killed in every stage."""

import signal
import threading
from collections import defaultdict
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import psutil
import pytest

from testkit.servers import get_s3_filesystem, wait_until
from tests.support.round_driver import WORKER_STAGES, is_worker_read

# A stage, or part of the path of a write. The proxy forwards a write after the kill, so storage
# applies it and the driver never gets the response.
DRIVER_KILL_POINTS = [
    "catalogue",
    "/project/readings/",
    "inspect",
    "/cache/tiles/",
    "detect",
    "evaluate",
    "score",
    "select",
    "/project/log/",
    "/rounds/one/tiles/",
]


@pytest.fixture(scope="module")
def worker_loss(create_driver, cluster, inject_fault):
    """A run in which every stage loses a worker process, and then a node that is replaced."""
    driver = create_driver()
    losses_by_stage = defaultdict(list)
    killed_workers = set()
    lock = threading.Lock()

    def kill_worker_or_node(method, path):
        # The stage cannot finish while the proxy holds one of its reads.
        if not is_worker_read(method, path):
            return
        with lock:
            workers = cluster.find_workers()
            worker = next((process for process in workers if process not in killed_workers), None)
            stage = driver.get_stage()
            if worker is None or stage not in WORKER_STAGES:
                return
            losses = losses_by_stage[stage]
            if not losses:
                losses.append("worker")
                killed_workers.add(worker)
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            elif "node" not in losses:
                losses.append("node")
                cluster.kill_node(workers[worker])
                cluster.add_node()

    with inject_fault(kill_worker_or_node):
        driver.run_process()
    with lock:  # a node may still be starting
        return SimpleNamespace(driver=driver, losses_by_stage=losses_by_stage)


def test_round_survives_worker_and_node_loss_in_every_stage(baseline, worker_loss):
    assert worker_loss.losses_by_stage == {stage: ["worker", "node"] for stage in WORKER_STAGES}
    assert worker_loss.driver.read_result() == baseline.read_result()


def test_lost_actor_is_logged(worker_loss):
    assert "a worker was lost" in worker_loss.driver.read_log()


def kill_driver_at(driver, kill_point, method, path):
    if kill_point in WORKER_STAGES:
        is_reached = is_worker_read(method, path) and driver.get_stage() == kill_point
    else:
        is_reached = method == "PUT" and kill_point in path
    if is_reached:
        driver.kill_process()


@pytest.fixture(scope="module")
def driver_loss(create_driver, cluster, inject_fault):
    """One run that is killed at each of `DRIVER_KILL_POINTS`, and then one that finishes."""
    driver = create_driver()
    manifest_uri = f"{driver.project}/rounds/one/manifest.json"
    points_with_manifest = []
    for kill_point in DRIVER_KILL_POINTS:
        with inject_fault(partial(kill_driver_at, driver, kill_point)):
            driver.run_process(-signal.SIGKILL)
        # Otherwise a request of this run could reach the next kill point.
        wait_until(lambda: not cluster.find_workers(), 120)
        if get_s3_filesystem().exists(manifest_uri):
            points_with_manifest.append(kill_point)
    driver.run_process()
    return SimpleNamespace(driver=driver, points_with_manifest=points_with_manifest)


def test_round_resumes_after_driver_is_killed_in_every_stage(baseline, driver_loss):
    assert driver_loss.driver.read_result() == baseline.read_result()


def test_killed_driver_leaves_no_manifest(driver_loss):
    assert driver_loss.points_with_manifest == []


@pytest.mark.parametrize("directory", ["log", "readings"])
def test_resumed_round_does_not_repeat_commit(driver_loss, directory):
    assert driver_loss.driver.count_project_files(directory) == 1
