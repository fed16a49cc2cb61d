import pytest

from alround_operator.controllers.round.cluster import build_cluster_spec, build_launch
from alround_specs.launch import ROLE_LABEL, Launch
from tests.support.operator_factories import make_round

GIB = 1 << 30
# The name, the initial, minimum and maximum replicas, and the role.
WORKERS = ("workers", 0, 0, 2, "models")
RESERVED_WORKERS = ("workers", 0, 0, 2, None)
FALLBACK_WORKERS = ("fallback-workers", 0, 0, 2, "models")
FIXED_WORKERS = ("workers", 2, 2, 2, None)
CPU_WORKERS = ("cpu-workers", 0, 0, 20, "tasks")


def build_decoded_launch(compute):
    return Launch.decode(build_launch(make_round(compute=compute)).encode())


@pytest.mark.parametrize(
    ("compute", "expected_groups", "expected_autoscaling", "expected_cpu_worker_count"),
    [
        ({}, [WORKERS, CPU_WORKERS], True, 20),
        ({"gpusPerWorker": 0}, [WORKERS, CPU_WORKERS], True, 20),
        ({"minWorkers": 1}, [WORKERS, CPU_WORKERS], True, 20),
        ({"minWorkers": 2, "workers": 2}, [RESERVED_WORKERS, CPU_WORKERS], True, 20),
        ({"fallbackWorkerPod": {}}, [WORKERS, FALLBACK_WORKERS, CPU_WORKERS], True, 20),
        ({"queue": "gpus", "fallbackWorkerPod": {}}, [FIXED_WORKERS], False, 0),
        ({"cpuWorkers": 0}, [WORKERS], True, 0),
        ({"workers": 0}, [], False, 0),
        ({"workers": 0, "cpuWorkers": 20}, [CPU_WORKERS], True, 20),
        ({"queue": "gpus", "cpuWorkers": 5}, [FIXED_WORKERS], False, 0),
    ],
)
def test_cluster_spec_and_launch_have_expected_groups(
    compute, expected_groups, expected_autoscaling, expected_cpu_worker_count
):
    cluster_spec = build_cluster_spec(make_round(compute=compute), "account", "2.61.0")
    keys = ["groupName", "replicas", "minReplicas", "maxReplicas"]
    groups = [
        (*map(group.get, keys), group.get("labels", {}).get(ROLE_LABEL))
        for group in cluster_spec["workerGroupSpecs"]
    ]
    assert groups == expected_groups
    assert cluster_spec.get("enableInTreeAutoscaling", False) == expected_autoscaling
    assert build_decoded_launch(compute).cpu_workers == expected_cpu_worker_count


@pytest.mark.parametrize(
    ("compute", "expected_count"),
    [({}, 0), ({"minWorkers": 1}, 1), ({"minWorkers": 1, "queue": "gpus"}, 0)],
)
def test_launch_reserves_min_workers_only_without_queue(compute, expected_count):
    assert build_decoded_launch(compute).min_workers == expected_count


def test_launch_plans_nothing_for_existing_cluster():
    launch = build_decoded_launch({"rayCluster": "shared", "cpuWorkers": 5})
    assert (launch.actors, launch.cpu_workers) == (None, None)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        ({"gpusPerWorker": 8}, (16, 1, 1, 0)),
        ({}, (4 + 4 + 4, 0, 1, 2 * GIB)),
        ({"cpusPerWorker": 32}, (8 + 8 + 1, 0, 4, 2 * GIB)),
        ({"headCpus": 64}, (4 + 4 + 8, 0, 1, 2 * GIB)),
        ({"memoryPerWorker": "4G"}, (1 + 1 + 1, 0, 4, 2 * GIB)),
        ({"cpusPerWorker": 8, "memoryPerWorker": "1536Mi"}, (1 + 1 + 0, 0, 8, 1.5 * GIB)),
    ],
)
def test_launch_plans_actors_by_gpus_or_by_cores_and_memory(compute, expected):
    """The defaults are two workers and a head, each with 4 cores and 16 GiB."""
    launch = build_decoded_launch({"gpusPerWorker": 0} | compute)
    assert (launch.actors, launch.gpus, launch.cpus, launch.memory_bytes) == expected
