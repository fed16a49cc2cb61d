"""The operator's cluster spec and launch, on real Ray nodes and with Ray's demand scheduler."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from testkit.ray_cluster import REPOSITORY_ROOT


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    """The head and each worker have one core. There are at most two CPU workers."""
    output_path = tmp_path_factory.mktemp("scaling") / "observations.json"
    command = [sys.executable, "-m", "tests.support.scaling_scenario", output_path]
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True, timeout=300)
    return SimpleNamespace(**json.loads(output_path.read_text()))


def test_small_map_starts_no_worker(observed):
    assert observed.small_launches == [{}] * 100


def test_large_map_starts_only_cpu_workers(observed):
    assert observed.large_launches == {"cpu-workers": 2}


def test_map_uses_head_and_every_cpu_worker_but_no_gpu_worker(observed):
    assert len(set(observed.pids) - set(observed.cpu_pids)) == 1
    assert set(observed.cpu_pids) < set(observed.pids)
    assert observed.gpu_pid not in observed.pids


def test_gpu_worker_is_removable_during_map(observed):
    assert observed.busy_plan == [{}, ["workers"]]


def test_results_are_complete_and_ordered_after_node_loss(observed):
    assert observed.indices == list(range(len(observed.indices)))


def test_lost_cpu_worker_is_replaced(observed):
    assert observed.replacement_launches == {"cpu-workers": 1}


def test_cpu_workers_are_removable_after_map(observed):
    assert observed.final_plan == [{}, ["cpu-workers", "workers"]]


def test_slow_task_stops_others_only_at_window_count_limit(observed):
    """The limit is 64 tasks for each of the two remaining cores."""
    assert observed.small_result_window == 128


def test_slow_task_stops_others_at_window_size_limit(observed):
    """The limit of 16 MiB for each core is reached after the slow task and 8 results of 4 MiB."""
    assert 9 <= observed.large_result_window <= 12


def test_first_error_in_partition_order_follows_earlier_results(observed):
    assert observed.outcomes == [0, "partition 1"]


def test_cpu_actors_reserve_memory(observed):
    assert [memory_bytes for _, memory_bytes in observed.actor_memory] == [2 << 30] * 2


def test_cpu_actors_neither_use_nor_start_cpu_workers(observed):
    assert not set(dict(observed.actor_memory)) & set(observed.cpu_pids)
    assert observed.actor_launches == {"workers": 1}


def test_training_starts_on_fewer_workers_than_planned(observed):
    assert observed.training_world_sizes == [2]


def test_min_workers_are_started_and_not_removed(observed):
    assert observed.reservation_plans[:2] == [[{"workers": 2}, []], [{"workers": 1}, []]]


def test_fallback_worker_replaces_worker_that_timed_out(observed):
    assert observed.reservation_plans[2] == [{"fallback-workers": 1}, []]
