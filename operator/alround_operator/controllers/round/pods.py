"""Pod templates. All of them satisfy the `restricted` Pod Security Standard."""

from typing import Any

from alround_operator.controllers.round.resource import JOB_LABEL, ROUND_LABEL, Round
from alround_operator.runtime.client import KubernetesObject
from alround_specs.compute import Compute, Volume
from alround_specs.launch import ROLE_LABEL, TASK_ROLE, TOKEN_VARIABLE
from alround_specs.pod_settings import PodSettings

CONTAINER_SECURITY_CONTEXT = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
GPU_RESOURCE = "nvidia.com/gpu"
MODEL_CACHE_PATH = "/var/cache/alround-models"
# Stops node autoscalers from evicting a pod whose loss can fail the attempt.
NO_EVICTION_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


def build_head_pod(round: Round, service_account: str) -> KubernetesObject:
    """Return the pod template of the Ray head, which runs the driver."""
    compute = round.compute
    resources = _build_fixed_resources(compute.head_cpus, compute.head_memory)
    return _build_driver_pod(round, service_account, resources)


def build_label_check_pod(round: Round, service_account: str) -> KubernetesObject:
    """Return the template of a small pod with the head's access to storage and label sources."""
    memory = round.compute.label_check_memory
    resources = {
        "requests": {"cpu": "250m", "memory": memory},
        "limits": {"cpu": "1", "memory": memory},
    }
    pod = _build_driver_pod(round, service_account, resources)
    pod["metadata"]["labels"][JOB_LABEL] = round.label_check_name
    pod["spec"] |= {"restartPolicy": "Never", "automountServiceAccountToken": False}
    # Kubelet copies the end of the log, which is the result, to the pod's status.
    container_fields = {"name": "label-check", "terminationMessagePolicy": "FallbackToLogsOnError"}
    pod["spec"]["containers"][0] |= container_fields
    return pod


def build_worker_pod(round: Round, service_account: str) -> KubernetesObject:
    """Return the pod template of the Ray workers that run the models."""
    compute, settings = round.compute, round.compute.worker_pod
    merged_fields = {
        "node_selector": compute.node_selector | settings.node_selector,
        "tolerations": compute.tolerations + settings.tolerations,
    }
    return build_model_pod(round, settings.model_copy(update=merged_fields), service_account)


def build_model_pod(round: Round, settings: PodSettings, service_account: str) -> KubernetesObject:
    """Return the template of a pod that has a worker's size, and `settings`."""
    compute = round.compute
    cpu_count = max(compute.cpus_per_worker, compute.gpus_per_worker)
    resources = _build_fixed_resources(
        cpu_count, compute.memory_per_worker, compute.gpus_per_worker
    )
    pod = _build_alround_pod(round, settings, service_account, resources)
    # The account may patch the round's status and, for the autoscaler, the namespace's pods.
    pod["spec"]["automountServiceAccountToken"] = False
    if compute.gpus_per_worker:
        toleration = {"key": GPU_RESOURCE, "operator": "Exists", "effect": "NoSchedule"}
        pod["spec"].setdefault("tolerations", []).append(toleration)
    return pod


def build_cpu_worker_pod(round: Round, service_account: str) -> KubernetesObject:
    """Return the pod template of the CPU workers, which must stay off the GPU workers' nodes."""
    compute = round.compute
    resources = _build_fixed_resources(compute.cpu_worker_cpus, compute.cpu_worker_memory)
    pod = _build_alround_pod(round, compute.cpu_worker_pod, service_account, resources)
    pod["metadata"]["labels"][ROLE_LABEL] = TASK_ROLE
    pod["spec"]["automountServiceAccountToken"] = False
    return pod


def build_submitter_pod(
    round: Round, image: str | None, service_account: str | None
) -> KubernetesObject:
    """Return the submitter's template. KubeRay's default has no security context or pull secret."""
    resources = {
        "requests": {"cpu": "100m", "memory": "256Mi"},
        "limits": {"cpu": "1", "memory": "1Gi"},
    }
    container = {"name": "ray-job-submitter", "image": image, "resources": resources}
    pod = _build_pod(round, round.compute.submitter_pod, service_account, container)
    pod["metadata"]["annotations"] = NO_EVICTION_ANNOTATIONS | pod["metadata"]["annotations"]
    pod["spec"] |= {"restartPolicy": "Never", "automountServiceAccountToken": False}
    return pod


def _build_fixed_resources(cpu_count: int, memory: str, gpu_count: int = 0) -> dict[str, Any]:
    amounts = {"cpu": str(cpu_count), "memory": memory}
    if gpu_count:
        amounts[GPU_RESOURCE] = str(gpu_count)
    return {"requests": amounts, "limits": amounts}


def _build_driver_pod(
    round: Round, service_account: str, resources: dict[str, Any]
) -> KubernetesObject:
    pod = _build_alround_pod(round, round.compute.head_pod, service_account, resources)
    pod["metadata"]["annotations"] = NO_EVICTION_ANNOTATIONS | pod["metadata"]["annotations"]
    label_studio = round.spec.label_studio
    if label_studio and label_studio.token_secret:  # workers do not need the token
        source = {"secretKeyRef": {"name": label_studio.token_secret, "key": "token"}}
        pod["spec"]["containers"][0]["env"].append({"name": TOKEN_VARIABLE, "valueFrom": source})
    return pod


def _build_alround_pod(
    round: Round, settings: PodSettings, service_account: str, resources: dict[str, Any]
) -> KubernetesObject:
    """Return a pod template with the round's image, Secrets and volumes."""
    compute = round.compute
    volumes = list(compute.volumes)
    if compute.models.claim:
        model_cache = {"claim": compute.models.claim, "mountPath": MODEL_CACHE_PATH}
        volumes.append(Volume.model_validate(model_cache))
    # One volume per claim, however often it is mounted: kubelet hangs on duplicates.
    claims = dict.fromkeys(volume.claim for volume in volumes)
    volume_names = {claim: f"claim-{index}" for index, claim in enumerate(claims)}
    environment = _build_environment(compute)
    container = {
        "name": "ray",
        "image": compute.image,
        "resources": resources,
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "envFrom": [{"secretRef": {"name": name}} for name in compute.secrets],
        "volumeMounts": [
            {
                "name": volume_names[volume.claim],
                "mountPath": volume.mount_path,
                "readOnly": volume.read_only,
            }
            for volume in volumes
        ],
    }
    pod = _build_pod(round, settings, service_account, container)
    pod["spec"]["volumes"] = [
        {"name": name, "persistentVolumeClaim": {"claimName": claim}}
        for claim, name in volume_names.items()
    ]
    if compute.service_account_name:  # AKS gives its identity only to pods with this label
        pod["metadata"]["labels"].setdefault("azure.workload.identity/use", "true")
    if compute.fs_group:
        fs_group = {"fsGroup": compute.fs_group, "fsGroupChangePolicy": "OnRootMismatch"}
        pod["spec"]["securityContext"] |= fs_group
    return pod


def _build_environment(compute: Compute) -> dict[str, str]:
    models = compute.models
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HOME": MODEL_CACHE_PATH if models.claim else None,
        "HF_ENDPOINT": models.mirror,
        "HF_HUB_OFFLINE": "1" if models.offline else None,
    }
    return {name: value for name, value in variables.items() if value}


def _build_pod(
    round: Round, settings: PodSettings, service_account: str | None, container: KubernetesObject
) -> KubernetesObject:
    container = container | {"securityContext": CONTAINER_SECURITY_CONTEXT}
    if size := settings.ephemeral_storage:
        container["resources"] = {
            bound: amounts | {"ephemeral-storage": size}
            for bound, amounts in container["resources"].items()
        }
    # The other settings have the names and the structure of a pod spec's fields.
    scheduling_fields = settings.model_dump(
        exclude={"labels", "annotations", "ephemeral_storage"}, exclude_defaults=True
    )
    spec = scheduling_fields | {
        "containers": [container],
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "imagePullSecrets": [{"name": name} for name in round.compute.image_pull_secrets],
        "enableServiceLinks": False,
    }
    if service_account:
        spec["serviceAccountName"] = service_account
    labels = settings.labels | {ROUND_LABEL: round.name, JOB_LABEL: round.job_name}
    return {"metadata": {"labels": labels, "annotations": settings.annotations}, "spec": spec}
