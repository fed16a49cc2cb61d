"""Extracts the causes of delays and failures, so that users need not inspect other objects."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from alround_operator.controllers.round.job_status import (
    PodRole,
    find_condition,
    find_replica_failure,
    find_termination,
    get_creation_time,
    get_role,
)
from alround_operator.controllers.round.observe import ObservedState
from alround_operator.controllers.round.resource import CPU_WORKER_GROUP
from alround_operator.runtime.client import KubernetesObject

IMAGE_PULL_REASONS = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
NORMAL_WAITING_REASONS = {"ContainerCreating", "PodInitializing"}
HEAD_UNREACHABLE_MESSAGE = (
    "KubeRay cannot reach the head pod. If a NetworkPolicy blocks it, add its namespace to the "
    "chart's networkPolicy.kuberayNamespaces or, if it connects through the API server, that "
    "server's address to networkPolicy.extraPeers."
)


class PodProblem(NamedTuple):
    """Why a pod is not running."""

    start_time: datetime
    role: PodRole
    reason: str
    message: str
    is_spec_error: bool = False  # whether another attempt would have the same problem


def list_pod_problems(
    job: KubernetesObject, pods: list[KubernetesObject], observed: ObservedState
) -> list[PodProblem]:
    """Return the problems of a RayJob or label check that has `pods`, oldest first."""
    problems = [problem for pod in pods for problem in _iter_pod_problems(pod)]
    if condition := find_replica_failure(job):
        start_time = datetime.fromisoformat(condition["lastTransitionTime"])
        refusal = _build_refusal(start_time, "worker", condition["message"])
        cluster = observed.job_cluster
        problems.append(_attribute_refusal(refusal, cluster, pods) if cluster else refusal)
    if events := observed.refusal_events:
        latest_event = max(events, key=lambda event: event.get("lastTimestamp") or "")
        problems.append(_build_refusal(get_creation_time(job), "job", latest_event["message"]))
    if name := observed.missing_service_account:
        message = (
            f"service account '{name}' does not exist in this namespace. "
            "Create it, or correct spec.compute.serviceAccountName."
        )
        start_time = get_creation_time(job)
        problems.append(PodProblem(start_time, "head", "ServiceAccountMissing", message, True))
    return sorted(problems)


def describe_head_loss(pods: list[KubernetesObject], head_uid: str | None) -> str | None:
    """Return why the head has stopped, if it has. `head_uid` is the head that was seen running."""
    heads = [pod for pod in pods if get_role(pod) == "head"]
    for head in heads:
        termination = find_termination(head)
        if termination and termination.get("reason") == "OOMKilled":
            return "the head pod was OOMKilled. Increase spec.compute.headMemory."
        if head["status"].get("phase") == "Failed" and head["status"].get("message"):
            return f"the head pod failed: {head['status']['message']}"
        if termination:
            return f"the head pod's Ray container exited with code {termination['exitCode']}"
    if head_uid and head_uid not in [head["metadata"]["uid"] for head in heads]:
        return "the head pod was deleted or evicted, or its node was lost"
    return None


def describe_admission(workload: KubernetesObject) -> str | None:
    """Return Kueue's reason for not having admitted `workload`."""
    for condition_type in "QuotaReserved", "Admitted":
        if condition := find_condition(workload, condition_type, "False"):
            return condition.get("message")
    return None


def _build_refusal(start_time: datetime, role: PodRole, message: str) -> PodProblem:
    # Each try has a new pod name, and the status must stay constant.
    message = re.sub(r'^.*\b[Pp]ods? "[^"]*" (?=is )', "a pod ", message)
    is_spec_error = message.startswith("a pod is") and "exceeded quota" not in message
    return PodProblem(start_time, role, "PodRefused", message, is_spec_error)


def _attribute_refusal(
    refusal: PodProblem, cluster: KubernetesObject, pods: list[KubernetesObject]
) -> PodProblem:
    """KubeRay has one condition for all groups, so compare the workers' replicas with the pods."""
    roles = list(map(get_role, pods))
    if "head" not in roles:
        return refusal._replace(role="head")
    groups = cluster["spec"].get("workerGroupSpecs", [])
    replicas = sum(group["replicas"] for group in groups if group["groupName"] != CPU_WORKER_GROUP)
    if replicas <= roles.count("worker"):
        return refusal._replace(role="cpu-worker")
    # The condition may date from a CPU worker, long before the autoscaler requested this pod.
    scaling_times = [
        datetime.fromisoformat(entry["time"])
        for entry in cluster["metadata"].get("managedFields", [])
        if "time" in entry and not entry.get("subresource")
    ]
    return refusal._replace(start_time=max([refusal.start_time, *scaling_times]))


def _iter_pod_problems(pod: KubernetesObject) -> Iterator[PodProblem]:
    pod_name = pod["metadata"]["name"]
    status = pod["status"]
    subject = get_creation_time(pod), get_role(pod)
    for condition in status.get("conditions", []):
        if condition.get("reason") == "Unschedulable":
            message = f"pod {pod_name} cannot be scheduled: {condition.get('message')}"
            yield PodProblem(*subject, "Unschedulable", message)
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        waiting = container.get("state", {}).get("waiting", {})
        reason = waiting.get("reason")
        details = waiting.get("message", "")
        if reason in IMAGE_PULL_REASONS:
            # Kubelet alternates between two reasons and messages. The status must stay constant.
            message = (
                f"cannot pull image {container['image']}. "
                "Check spec.compute.image and spec.compute.imagePullSecrets."
            )
            yield PodProblem(*subject, "ImagePullFailed", message, is_spec_error=True)
        elif re.search(r'secret ".*" not found', details):
            message = f"{details}. Create it, or correct spec.compute.secrets."
            yield PodProblem(*subject, "SecretMissing", message, is_spec_error=True)
        elif reason == "CrashLoopBackOff":
            cause = container.get("lastState", {}).get("terminated", {}).get("reason", "Error")
            message = f"container {container['name']} of pod {pod_name} keeps exiting: {cause}"
            yield PodProblem(*subject, reason, message)
        elif reason and reason not in NORMAL_WAITING_REASONS:
            yield PodProblem(*subject, reason, f"pod {pod_name} cannot start: {details}")
