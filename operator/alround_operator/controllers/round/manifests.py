"""Pure functions that build the manifests for one attempt at a round."""

import json

from alround_operator.controllers.round.cluster import build_cluster_spec, build_launch
from alround_operator.controllers.round.pods import build_label_check_pod, build_submitter_pod
from alround_operator.controllers.round.resource import (
    CLUSTER_LABEL,
    JOB_KIND,
    QUEUE_LABEL,
    RAY_JOB_KIND,
    ROUND_KIND,
    ROUND_LABEL,
    SERVICE_ACCOUNT_KIND,
    Round,
)
from alround_operator.runtime.client import KubernetesObject, ResourceKind
from alround_operator.settings import Settings
from alround_specs.crd import API_GROUP
from alround_specs.launch import LABEL_CHECK_ARGUMENT, LAUNCH_VARIABLE

# KubeRay interpolates this into a shell command, so no part of it may come from a spec.
ENTRYPOINT = "python -m alround.job"
# A replacement submitter follows the running driver's log, so losing one need not end the attempt.
SUBMITTER_BACKOFF_LIMIT = 6
RAY_AUTH_VARIABLES = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN")

RBAC_GROUP = "rbac.authorization.k8s.io"
ROLE_KIND = ResourceKind(f"{RBAC_GROUP}/v1", "Role")
ROLE_BINDING_KIND = ResourceKind(f"{RBAC_GROUP}/v1", "RoleBinding")
NETWORK_POLICY_KIND = ResourceKind("networking.k8s.io/v1", "NetworkPolicy")


def build_manifests(
    round: Round, settings: Settings, existing_cluster: KubernetesObject | None
) -> list[KubernetesObject]:
    """Return the manifests in creation order, with the RayJob last.

    `existing_cluster` is the RayCluster named by `compute.rayCluster`, if that is set.
    """
    compute = round.compute
    manifests = []
    if existing_cluster:
        service_account = _get_head_service_account(round, existing_cluster)
        submitter = _build_existing_cluster_submitter(round, existing_cluster)
        cluster_fields: KubernetesObject = {"clusterSelector": {CLUSTER_LABEL: compute.ray_cluster}}
    else:
        service_account = round.service_account_name
        submitter = build_submitter_pod(round, compute.image, service_account)
        cluster_fields = {
            "rayClusterSpec": build_cluster_spec(round, service_account, settings.ray_version),
            "shutdownAfterJobFinishes": True,
        }
        manifests += _build_service_accounts(round)
        if settings.network_policy:
            policy = _build_child(round, NETWORK_POLICY_KIND, round.access_name)
            manifests.append(policy | {"spec": settings.network_policy})

    job = _build_child(round, RAY_JOB_KIND, round.job_name)
    if compute.queue and not existing_cluster:
        job["metadata"]["labels"][QUEUE_LABEL] = compute.queue
    runtime_environment = {"env_vars": {LAUNCH_VARIABLE: build_launch(round).encode()}}
    job["spec"] = cluster_fields | {
        "entrypoint": ENTRYPOINT,
        "runtimeEnvYAML": json.dumps(runtime_environment),
        "submitterPodTemplate": submitter,
        "submitterConfig": {"backoffLimit": SUBMITTER_BACKOFF_LIMIT},
        "activeDeadlineSeconds": compute.deadline_seconds,
        "backoffLimit": 0,  # KubeRay's retries cannot distinguish node loss from invalid input
    }
    return [*manifests, *_build_status_rbac(round, service_account), job]


def build_label_check_manifests(round: Round) -> list[KubernetesObject]:
    """Return the manifests in creation order, with the Job last. The Job names no queue."""
    pod = build_label_check_pod(round, round.service_account_name)
    (container,) = pod["spec"]["containers"]
    container["command"] = [*ENTRYPOINT.split(), LABEL_CHECK_ARGUMENT]
    container["env"].append({"name": LAUNCH_VARIABLE, "value": build_launch(round).encode()})
    job = _build_child(round, JOB_KIND, round.label_check_name)
    deadline_seconds = round.compute.deadline_seconds
    job["spec"] = {"template": pod, "backoffLimit": 0, "activeDeadlineSeconds": deadline_seconds}
    return [*_build_service_accounts(round), job]


def _build_service_accounts(round: Round) -> list[KubernetesObject]:
    if round.compute.service_account_name:
        return []
    return [_build_child(round, SERVICE_ACCOUNT_KIND, round.access_name)]


def _build_child(round: Round, kind: ResourceKind, name: str) -> KubernetesObject:
    """Return a manifest owned by `round`. No label is inherited, so GitOps tools ignore it."""
    owner_reference = {
        "apiVersion": ROUND_KIND.api_version,
        "kind": ROUND_KIND.name,
        "name": round.name,
        "uid": round.uid,
        "controller": True,
    }
    metadata = {
        "namespace": round.namespace,
        "name": name,
        "labels": {ROUND_LABEL: round.name},
        "ownerReferences": [owner_reference],
    }
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}


def _get_head_service_account(round: Round, cluster: KubernetesObject) -> str | None:
    head_spec = cluster["spec"]["headGroupSpec"]["template"]["spec"]
    if service_account := head_spec.get("serviceAccountName"):
        return str(service_account)
    # KubeRay gives the head of an autoscaling cluster a service account with the cluster's name.
    is_autoscaling = cluster["spec"].get("enableInTreeAutoscaling")
    return round.compute.ray_cluster if is_autoscaling else "default"


def _build_existing_cluster_submitter(round: Round, cluster: KubernetesObject) -> KubernetesObject:
    head_spec = cluster["spec"]["headGroupSpec"]["template"]["spec"]
    head_container = head_spec["containers"][0]
    submitter = build_submitter_pod(round, head_container["image"], None)
    submitter["spec"]["imagePullSecrets"] += head_spec.get("imagePullSecrets", [])
    # Ray's client requires a token by default, so it needs the head's authentication settings.
    if cluster["spec"].get("authOptions", {}).get("mode") == "disabled":
        environment = [{"name": "RAY_AUTH_MODE", "value": "disabled"}]
    else:
        environment = [
            variable
            for variable in head_container.get("env", [])
            if variable["name"] in RAY_AUTH_VARIABLES
        ]
    submitter["spec"]["containers"][0]["env"] = environment
    return submitter


def _build_status_rbac(round: Round, service_account: str | None) -> list[KubernetesObject]:
    """Return a Role and RoleBinding that let the driver patch only this round's status."""
    role = _build_child(round, ROLE_KIND, round.access_name)
    role["rules"] = [
        {
            "apiGroups": [API_GROUP],
            "resources": [f"{ROUND_KIND.plural}/status"],
            "resourceNames": [round.name],
            "verbs": ["patch"],
        }
    ]
    binding = _build_child(round, ROLE_BINDING_KIND, round.access_name)
    binding["roleRef"] = {"apiGroup": RBAC_GROUP, "kind": "Role", "name": round.access_name}
    binding["subjects"] = [
        {"kind": "ServiceAccount", "name": service_account, "namespace": round.namespace}
    ]
    return [role, binding]
