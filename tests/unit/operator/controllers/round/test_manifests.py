import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from alround_operator.controllers.round.manifests import (
    build_label_check_manifests,
    build_manifests,
)
from alround_operator.controllers.round.resource import QUEUE_LABEL
from alround_specs.fields import NAME_PATTERN
from alround_specs.launch import Launch
from tests.support.operator_factories import POD_SETTINGS, SETTINGS, make_round
from tests.support.ray_jobs import build_job_pods, find_validation_errors

GPU_COMPUTE = {
    "gpusPerWorker": 8,
    "tolerations": [{"key": "spot"}],
    "nodeSelector": {"pool": "gpu"},
}


def build_job(round):
    return build_manifests(round, SETTINGS, None)[-1]


@given(
    st.from_regex(NAME_PATTERN, fullmatch=True).filter(lambda name: len(name) <= 63),
    st.text(min_size=1, max_size=20),
)
def test_job_is_valid_and_shell_safe_for_any_name_and_class(name, text):
    round = make_round(name=name, classes=[f"$({text})"])
    job = build_job(round)
    assert find_validation_errors(job) == []
    assert job["spec"]["entrypoint"] == "python -m alround.job"
    pattern = r'{"env_vars": {"ALROUND_LAUNCH": "([\w+/=]+)"}}'
    encoded_launch = re.fullmatch(pattern, job["spec"]["runtimeEnvYAML"])[1]
    assert Launch.decode(encoded_launch).spec == round.spec


def test_cpu_worker_pod_has_its_own_size_and_placement():
    cpu_fields = {
        "cpuWorkerCpus": 16,
        "cpuWorkerMemory": "60Gi",
        "cpuWorkerPod": {"nodeSelector": {"size": "large"}, "tolerations": [{"key": "batch"}]},
    }
    pods = build_job_pods(build_job(make_round(compute=GPU_COMPUTE | cpu_fields)))
    spec = pods["cpu-worker"]["spec"]
    assert spec["containers"][0]["resources"]["limits"] == {"cpu": "16", "memory": "60Gi"}
    assert spec["nodeSelector"] == {"size": "large"}
    assert [toleration["key"] for toleration in spec["tolerations"]] == ["batch"]
    assert not re.search("large|batch", str([pods["head"], pods["worker"]]))


def test_only_worker_pod_has_gpus_and_tolerations():
    pods = build_job_pods(build_job(make_round(compute=GPU_COMPUTE)))
    worker_spec = pods["worker"]["spec"]
    limits = worker_spec["containers"][0]["resources"]["limits"]
    assert limits == {"cpu": "8", "memory": "16Gi", "nvidia.com/gpu": "8"}
    toleration_keys = [toleration["key"] for toleration in worker_spec["tolerations"]]
    assert toleration_keys == ["spot", "nvidia.com/gpu"]
    assert not re.search("nvidia|spot|pool", str([pods["head"], pods["cpu-worker"]]))


def test_only_head_pod_references_label_studio_token():
    labels = [{"labelStudio": {"url": "http://studio", "tokenSecret": "studio-token"}}]
    pods = build_job_pods(build_job(make_round(labels=labels)))
    source = {"secretKeyRef": {"name": "studio-token", "key": "token"}}
    expected_variable = {"name": "LABEL_STUDIO_API_KEY", "valueFrom": source}
    assert [role for role, pod in pods.items() if "studio-token" in str(pod)] == ["head"]
    assert expected_variable in pods["head"]["spec"]["containers"][0]["env"]


def test_queued_job_has_fixed_size():
    job = build_job(make_round(compute={"queue": "gpus"}))
    assert job["metadata"]["labels"][QUEUE_LABEL] == "gpus"
    assert job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["replicas"] == 2
    assert "suspend" not in job["spec"]


def test_ray_pods_have_aks_identity_label_only_with_service_account():
    def get_label_values(**compute):
        cluster = build_job(make_round(compute=compute))["spec"]["rayClusterSpec"]
        groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
        labels = [group["template"]["metadata"]["labels"] for group in groups]
        return {each.get("azure.workload.identity/use") for each in labels}

    assert get_label_values(serviceAccountName="imagery") == {"true"}
    assert get_label_values() == {None}


@pytest.mark.parametrize(
    ("field", "role"),
    [
        ("headPod", "head"),
        ("submitterPod", "submitter"),
        ("workerPod", "worker"),
        ("fallbackWorkerPod", "fallback-worker"),
        ("cpuWorkerPod", "cpu-worker"),
    ],
)
def test_pod_settings_apply_only_to_their_pod(field, role):
    compute = {"gpusPerWorker": 0, "fallbackWorkerPod": {}, field: POD_SETTINGS}
    pods = build_job_pods(build_job(make_round(compute=compute)))
    pod = pods.pop(role)
    for name in "labels", "annotations":
        assert POD_SETTINGS[name].items() <= pod["metadata"][name].items()
    for name in "nodeSelector", "tolerations", "affinity", "priorityClassName", "runtimeClassName":
        assert pod["spec"][name] == POD_SETTINGS[name]
    resources = pod["spec"]["containers"][0]["resources"]
    assert [amounts["ephemeral-storage"] for amounts in resources.values()] == ["50Gi", "50Gi"]
    assert not re.search("example|batch|50Gi", str(pods))


def test_worker_pod_settings_extend_top_level_placement():
    worker_pod = {"nodeSelector": {"zone": "a"}, "tolerations": [{"key": "batch"}]}
    compute = GPU_COMPUTE | {"workerPod": worker_pod, "fallbackWorkerPod": {}}
    pods = build_job_pods(build_job(make_round(compute=compute)))
    assert pods["worker"]["spec"]["nodeSelector"] == {"pool": "gpu", "zone": "a"}
    toleration_keys = [toleration["key"] for toleration in pods["worker"]["spec"]["tolerations"]]
    assert toleration_keys == ["spot", "batch", "nvidia.com/gpu"]
    assert not re.search("spot|pool|batch", str(pods["fallback-worker"]))


def test_only_head_pod_mounts_service_account_token():
    pods = build_job_pods(build_job(make_round(compute={"fallbackWorkerPod": {}})))
    mounts = {
        role: pod["spec"].get("automountServiceAccountToken", True) for role, pod in pods.items()
    }
    assert [role for role in mounts if mounts[role]] == ["head"]


def test_only_head_and_submitter_pods_prevent_eviction():
    pods = build_job_pods(build_job(make_round()))
    assert {role for role in pods if "do-not-disrupt" in str(pods[role])} == {"head", "submitter"}


def test_label_check_is_one_small_pod_without_gpu_or_queue():
    compute = GPU_COMPUTE | {"queue": "gpus", "secrets": ["storage"], "headPod": POD_SETTINGS}
    labels = [{"labelStudio": {"url": "http://studio", "tokenSecret": "studio-token"}}]
    job = build_label_check_manifests(make_round(compute=compute, labels=labels))[-1]
    pod = job["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    expected_limits = {"cpu": "1", "memory": "2Gi", "ephemeral-storage": "50Gi"}
    assert container["resources"]["limits"] == expected_limits
    assert QUEUE_LABEL not in str(job)
    assert container["envFrom"] == [{"secretRef": {"name": "storage"}}]
    assert "studio-token" in str(container["env"])
    assert pod["spec"]["nodeSelector"] == POD_SETTINGS["nodeSelector"]
