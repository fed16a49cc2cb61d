"""Where the real scheduler binds a round's pods, on Node objects that have no kubelet."""

import pytest

from alround_operator.controllers.round.resource import POD_KIND
from testkit.servers import wait_until
from tests.support.namespace_client import NamespaceClient
from tests.support.ray_jobs import build_job_pods

GPU_TAINT = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
SPOT_TAINT = {"key": "spot", "effect": "NoSchedule"}
SYSTEM_TAINT = {"key": "system", "effect": "NoSchedule"}
# By name: the taints, the number of GPUs, and the local disk space.
NODES = {
    "system": ([SYSTEM_TAINT], 0, "20Gi"),
    "small-disk": ([], 0, "20Gi"),
    "large-disk": ([], 0, "500Gi"),
    "spot-gpu": ([GPU_TAINT, SPOT_TAINT], 1, "20Gi"),
    "on-demand-gpu": ([GPU_TAINT], 1, "20Gi"),
}
SYSTEM_POD = {"nodeSelector": {"pool": "system"}, "tolerations": [{"key": "system"}]}
NOT_SPOT_TERM = {"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["spot-gpu"]}]}
COMPUTE = {
    "headPod": SYSTEM_POD,
    "submitterPod": SYSTEM_POD,
    "workerPod": {"nodeSelector": {"pool": "spot-gpu"}, "tolerations": [{"key": "spot"}]},
    "fallbackWorkerPod": {
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": [NOT_SPOT_TERM]
                }
            }
        }
    },
    "cpuWorkerPod": {"ephemeralStorage": "100Gi"},
}


def make_node(name, taints, gpu_count, disk_size):
    resources = {"cpu": "64", "memory": "256Gi", "pods": "110", "ephemeral-storage": disk_size}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"pool": name}},
        "spec": {"taints": taints},
        "status": {"allocatable": resources | {"nvidia.com/gpu": str(gpu_count)}},
    }


@pytest.fixture(scope="module")
def namespace(control_plane):
    """Its round `one` has a RayJob."""
    # Other tests' pending pods would take the nodes.
    control_plane.run_kubectl("delete", "pods,jobs", "--all", "--all-namespaces", "--wait=false")
    nodes = [make_node(name, *properties) for name, properties in NODES.items()]
    control_plane.apply_manifests("default", *nodes)
    control_plane.run_kubectl("taint", "nodes", "--all", "node.kubernetes.io/not-ready-")
    namespace = NamespaceClient(control_plane, control_plane.create_namespace())
    with control_plane.run_operator(), control_plane.run_scheduler():
        namespace.apply_round(compute=COMPUTE)
        namespace.wait_for_reason("Starting")
        yield namespace


@pytest.fixture(scope="module")
def pods(namespace):
    """The manifests of the round's pods, by role. One pod of each has been created."""
    (job,) = namespace.list_jobs().values()
    pods = build_job_pods(job)
    namespace.apply_manifests(*pods.values())
    return pods


def wait_for_node(namespace, pod):
    arguments = POD_KIND, namespace.name, pod["metadata"]["name"]
    client = namespace.control_plane.client
    return wait_until(lambda: client.get_object(*arguments)["spec"].get("nodeName"))


def test_pod_settings_select_each_pods_node(namespace, pods):
    assert {role: wait_for_node(namespace, pod) for role, pod in pods.items()} == {
        "head": "system",
        "submitter": "system",
        "worker": "spot-gpu",
        "fallback-worker": "on-demand-gpu",
        "cpu-worker": "large-disk",
    }


def test_status_has_schedulers_message_when_spot_nodes_are_full(namespace, pods):
    worker = pods["worker"]
    wait_for_node(namespace, worker)
    namespace.apply_manifests(worker | {"metadata": worker["metadata"] | {"name": "second"}})
    job_name = namespace.get_status()["rayJob"]
    namespace.patch_status("rayjob", job_name, jobDeploymentStatus="Running", jobStatus="RUNNING")
    message = namespace.wait_for_reason("Unschedulable")["message"]
    assert message.startswith("pod second cannot be scheduled: 0/5 nodes are available")
    assert "1 Insufficient nvidia.com/gpu" in message
