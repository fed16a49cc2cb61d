import sys
from types import SimpleNamespace

import pytest

from alround.core.resources import CpuWorkerGroup
from alround.executor.scaling import (
    Backlog,
    CpuWorkerScaler,
    ExistingClusterScaler,
    TaskTimer,
    count_additional_cpus,
)
from alround_specs.launch import ROLE_LABEL

SHORT_BACKLOG = Backlog(100, 1)
MEDIUM_BACKLOG = Backlog(1300, 1)  # for two more workers, beside a head with 4 cores
LONG_BACKLOG = Backlog(25_000, 10)


class FakeRay:
    """A head and a GPU worker. Records the number of workers in each resource request."""

    exceptions = SimpleNamespace(RayError=ConnectionError)

    def __init__(self):
        self.roles = [None, "models"]
        self.requests = []
        self.is_reachable = True

    def is_initialized(self):
        return True

    def nodes(self):
        return [
            {"Alive": True, "Labels": {ROLE_LABEL: role}, "Resources": {"CPU": 4}}
            for role in self.roles
        ]

    def request_resources(self, bundles, bundle_label_selectors):
        if not self.is_reachable:
            raise ConnectionError
        self.requests.append(len(bundles))


@pytest.fixture
def ray(monkeypatch):
    fake = FakeRay()
    for name in "ray", "ray.autoscaler.sdk":
        monkeypatch.setitem(sys.modules, name, fake)
    return fake


@pytest.fixture
def scaler():
    return CpuWorkerScaler(CpuWorkerGroup(max_worker_count=20, cpus_per_worker=4))


@pytest.mark.parametrize(
    ("backlog", "expected"),
    [
        (Backlog(25_000, 0), 0),
        (Backlog(720, 1), 0),  # 4 cores finish 60 s after a worker would arrive
        (Backlog(960, 1), 4),
        (Backlog(11_000, 0.2), 24),
        (Backlog(10, 3600), 5),  # limited by the partitions
    ],
)
def test_additional_cpus_each_have_a_minute_of_work_after_starting(backlog, expected):
    assert count_additional_cpus(backlog, cpu_count=4) == expected


def test_timer_ignores_first_runs_and_one_outlier():
    timer = TaskTimer()
    for worker_id, seconds in [("a", 9), ("b", 9), ("a", 30), ("a", 1), ("b", 2)]:
        timer.add_sample(worker_id, seconds)
    assert timer.estimate_seconds() == 0
    timer.add_sample("b", 3)
    assert timer.estimate_seconds() == 2


def test_request_is_repeated_without_shrinking_until_release(ray, scaler):
    for backlog in SHORT_BACKLOG, MEDIUM_BACKLOG, SHORT_BACKLOG, LONG_BACKLOG:
        scaler.plan_placement("map", backlog)
    scaler.release_workers("map")
    assert ray.requests == [2, 2, 20, 0]


def test_finished_map_does_not_withdraw_another_maps_request(ray, scaler):
    scaler.plan_placement("outer", MEDIUM_BACKLOG)
    scaler.plan_placement("inner", SHORT_BACKLOG)
    scaler.release_workers("inner")
    assert ray.requests[-1] == 2


def test_failed_request_is_retried(ray, scaler):
    ray.is_reachable = False
    scaler.plan_placement("map", MEDIUM_BACKLOG)
    ray.is_reachable = True
    scaler.plan_placement("map", SHORT_BACKLOG)
    assert ray.requests == [2]


@pytest.mark.parametrize(
    ("worker_count", "backlog", "expected"),
    [
        (0, LONG_BACKLOG, ({ROLE_LABEL: "!in(models,tasks)"}, 4, 8)),
        (2, SHORT_BACKLOG, ({ROLE_LABEL: "!in(models)"}, 12, 12)),
        (2, LONG_BACKLOG, ({ROLE_LABEL: "!in(models)"}, 12, 24)),
    ],
)
def test_tasks_are_queued_only_if_no_unrequested_worker_can_start(
    ray, scaler, worker_count, backlog, expected
):
    ray.roles += ["tasks"] * worker_count
    assert scaler.plan_placement("map", backlog) == expected


@pytest.mark.parametrize(
    ("may_grow", "backlog", "expected_in_flight"),
    [(True, SHORT_BACKLOG, 4), (True, LONG_BACKLOG, 8), (False, LONG_BACKLOG, 4)],
)
def test_existing_cluster_has_queued_tasks_only_for_long_backlog(
    ray, may_grow, backlog, expected_in_flight
):
    scaler = ExistingClusterScaler(is_embedded=False, may_grow=may_grow)
    assert scaler.plan_placement("map", backlog).max_in_flight == expected_in_flight
    assert ray.requests == []
