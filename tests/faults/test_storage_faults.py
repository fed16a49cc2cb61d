"""Storage requests fail, and stored files are unreadable, replaced or corrupt."""

import random
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from testkit.servers import get_s3_filesystem, wait_until
from tests.support.ray_cluster import ACTOR_TITLE
from tests.support.round_driver import is_worker_read

RANDOM_FAILURE_RATE = 0.04
OUTAGE_SECONDS = 3
WAIT_TIMEOUT_SECONDS = 120
CORRUPT_SHARD_COUNT = 3


class TransientFaults:
    """Fails requests at random, and injects a stall, an outage and lost commit responses.

    A node joins the cluster during the stall.
    """

    def __init__(self, driver, cluster, proxy):
        self.driver = driver
        self.stalled_request = None
        self.was_stalled_request_retried = False
        self.new_raylet_pid = None
        self.has_new_node_actor = False
        self.outage_end_time = None
        self.cut_commit_paths = set()
        self._cluster = cluster
        self._proxy = proxy
        self._random = random.Random(0)
        self._lock = threading.Lock()

    def __call__(self, method, path):
        stage = self.driver.get_stage()
        if stage == "precompute" and is_worker_read(method, path):
            self._delay_scene_read((method, path))
        if stage == "score" and self.outage_end_time is None:
            self.outage_end_time = time.monotonic() + OUTAGE_SECONDS
        if self.outage_end_time and time.monotonic() < self.outage_end_time:
            return "reset"
        is_commit = method == "PUT" and ("/log/" in path or "/readings/" in path)
        if is_commit and path not in self.cut_commit_paths:
            self.cut_commit_paths.add(path)
            return "cut"
        if self._random.random() < RANDOM_FAILURE_RATE:
            return self._random.choice(["503", "reset", "cut"])
        return None

    def _delay_scene_read(self, request):
        request_count = self._proxy.requests.count(request)
        # Every read waits for the new node's actor, so that shards remain for it.
        with self._lock:
            if self.stalled_request:
                return
            self.stalled_request = request
            self._add_node()
        # The client's timeout is longer than ALROUND_READ_SECONDS, which must not count this wait.
        with suppress(TimeoutError):
            self.was_stalled_request_retried = wait_until(
                lambda: self._proxy.requests.count(request) > request_count, WAIT_TIMEOUT_SECONDS
            )

    def _add_node(self):
        self.new_raylet_pid = self._cluster.add_node()
        with suppress(TimeoutError):
            self.has_new_node_actor = wait_until(
                lambda: self.new_raylet_pid in self._cluster.find_workers(ACTOR_TITLE).values(),
                WAIT_TIMEOUT_SECONDS,
            )


@pytest.fixture(scope="module")
def transient_faults(create_driver, cluster, proxy, inject_fault):
    faults = TransientFaults(create_driver(), cluster, proxy)
    try:
        with inject_fault(faults):
            faults.driver.run_process()
    finally:
        if faults.new_raylet_pid:
            cluster.kill_node(faults.new_raylet_pid)
    return faults


def test_round_survives_transient_storage_errors(baseline, transient_faults):
    assert transient_faults.outage_end_time
    assert transient_faults.driver.read_result() == baseline.read_result()


def test_stalled_read_is_retried_without_rejecting_scene(transient_faults):
    assert transient_faults.was_stalled_request_retried
    assert transient_faults.driver.read_manifest()["rejects"] == []


@pytest.mark.parametrize("directory", ["log", "readings"])
def test_commit_with_lost_response_is_stored_once(transient_faults, directory):
    assert any(f"/{directory}/" in path for path in transient_faults.cut_commit_paths)
    assert transient_faults.driver.count_project_files(directory) == 1


def test_node_added_during_precompute_gets_actor(transient_faults):
    assert transient_faults.has_new_node_actor


@pytest.fixture(scope="module")
def permanent_faults(create_driver, inject_fault):
    """Two runs that storage refuses, and then one with unreadable scenes and a replaced scene."""
    driver = create_driver()
    filesystem = get_s3_filesystem()
    archive = f"{driver.bucket}/archive"
    baseline_png = filesystem.cat(f"{archive}/7.png")
    filesystem.pipe(f"{archive}/7.png", filesystem.cat(f"{archive}/8.png"))
    for name in "1 crash", "1 hang":  # these sort into the first shards, among readable scenes
        filesystem.pipe(f"{archive}/{name}.png", baseline_png)

    def run_until_error(fault):
        with inject_fault(fault):
            driver.run_process(exit_code=1)
        return driver.read_log().splitlines()[-1]

    denied_message = run_until_error(lambda _, path: "denied" if "/archive/5" in path else None)
    full_message = run_until_error(lambda method, _: "full" if method == "PUT" else None)

    is_replaced = threading.Event()

    def replace_scene(method, path):
        is_due = path.endswith("/7.png") and driver.get_stage() == "precompute"
        if is_due and not is_replaced.is_set():
            filesystem.pipe(f"{archive}/7.png", baseline_png)
            is_replaced.set()

    with inject_fault(replace_scene):
        driver.run_process()
    return SimpleNamespace(driver=driver, denied_message=denied_message, full_message=full_message)


def test_denied_read_ends_run_with_message_naming_file(permanent_faults):
    bucket = permanent_faults.driver.bucket
    assert permanent_faults.denied_message == f"{bucket}/archive/5.png: InvalidAccessKeyId"


def test_full_storage_ends_run_with_message_naming_error(permanent_faults):
    assert "XMinioStorageFull" in permanent_faults.full_message


def test_scene_replaced_during_precompute_restarts_round(permanent_faults):
    assert "7.png: has changed" in permanent_faults.driver.read_log()


def test_scenes_that_crash_or_hang_reader_are_rejected(permanent_faults):
    assert permanent_faults.driver.read_manifest()["rejects"] == [
        {"scene": "1 crash.png", "reason": "reader process crashed (Segmentation fault)"},
        {"scene": "1 hang.png", "reason": "read timed out after 4 s (ALROUND_READ_SECONDS)"},
    ]


def test_rejected_and_replaced_scenes_do_not_change_result(baseline, permanent_faults):
    assert permanent_faults.driver.read_result() == baseline.read_result()


@pytest.fixture(scope="module")
def corrupt_cache_driver(baseline, create_driver):
    """A run on the baseline's cache, with one shard truncated and others partly overwritten."""
    filesystem = get_s3_filesystem()
    shards = filesystem.glob(f"{baseline.bucket}/cache/tiles/*/*.parquet")
    truncated_shard, *overwritten_shards = shards[:CORRUPT_SHARD_COUNT]
    filesystem.pipe(truncated_shard, filesystem.cat(truncated_shard)[:-100])
    for shard in overwritten_shards:
        content = filesystem.cat(shard)
        filesystem.pipe(shard, content[:8000] + b"bad" + content[8003:])
    driver = create_driver(bucket=baseline.bucket, project=f"{baseline.bucket}/second-project")
    driver.run_process()
    return driver


def test_corrupt_shards_do_not_change_result(baseline, corrupt_cache_driver):
    assert corrupt_cache_driver.read_result() == baseline.read_result()


def test_corrupt_shard_is_logged(corrupt_cache_driver):
    assert "is corrupt" in corrupt_cache_driver.read_log()


def test_only_corrupt_shards_are_recomputed(corrupt_cache_driver):
    assert 0 < corrupt_cache_driver.read_manifest()["tiles_computed"] <= CORRUPT_SHARD_COUNT
