"""Reads the statuses of RayJobs, Jobs and pods."""

from datetime import datetime
from typing import Literal

from alround_operator.controllers.round.resource import CLUSTER_LABEL, JOB_LABEL
from alround_operator.runtime.client import KubernetesObject
from alround_specs.launch import ROLE_LABEL, TASK_ROLE

PodRole = Literal["head", "worker", "cpu-worker", "job"]  # "job" is a submitter or a label check

FINISHED_PHASES = ("Complete", "Failed", "ValidationFailed")
FINISHED_DRIVER_STATUSES = ("SUCCEEDED", "FAILED", "STOPPED")


def get_phase(job: KubernetesObject) -> str:
    """Return a RayJob's `jobDeploymentStatus`. `Running` means only that its submitter exists."""
    return job.get("status", {}).get("jobDeploymentStatus") or ""


def get_driver_status(job: KubernetesObject) -> str:
    """Return a RayJob's `jobStatus`, which is empty until KubeRay has seen the driver."""
    return job.get("status", {}).get("jobStatus") or ""


def is_ray_job_finished(job: KubernetesObject) -> bool:
    return get_phase(job) in FINISHED_PHASES


def has_driver_exited(job: KubernetesObject) -> bool:
    return is_ray_job_finished(job) and get_driver_status(job) in FINISHED_DRIVER_STATUSES


def is_queued(job: KubernetesObject) -> bool:
    """An ALRound's `spec.suspend` deletes its RayJob, so only Kueue suspends one."""
    return bool(job["spec"].get("suspend")) or get_phase(job) in ("Suspending", "Suspended")


def is_batch_job_finished(job: KubernetesObject) -> bool:
    return any(find_condition(job, name, "True") for name in ("Complete", "Failed"))


def find_condition(
    resource: KubernetesObject, condition_type: str, value: str
) -> KubernetesObject | None:
    for condition in resource.get("status", {}).get("conditions") or []:
        if (condition.get("type"), condition.get("status")) == (condition_type, value):
            return dict(condition)
    return None


def find_replica_failure(job: KubernetesObject) -> KubernetesObject | None:
    """Return the condition that a RayJob has while the API server refuses one of its Ray pods."""
    cluster = {"status": job.get("status", {}).get("rayClusterStatus", {})}
    return find_condition(cluster, "ReplicaFailure", "True")


def get_creation_time(resource: KubernetesObject) -> datetime:
    return datetime.fromisoformat(resource["metadata"]["creationTimestamp"])


def get_start_time(job: KubernetesObject) -> datetime:
    """Return when a RayJob or a Job was created or, if Kueue suspended it, last resumed."""
    timestamp = job.get("status", {}).get("startTime")
    return datetime.fromisoformat(timestamp) if timestamp else get_creation_time(job)


def get_role(pod: KubernetesObject) -> PodRole:
    labels = pod["metadata"]["labels"]
    if labels.get("ray.io/node-type") == "head":
        return "head"
    if labels.get("ray.io/node-type") == "worker":
        return "cpu-worker" if labels.get(ROLE_LABEL) == TASK_ROLE else "worker"
    return "job"


def select_job_pods(job: KubernetesObject, pods: list[KubernetesObject]) -> list[KubernetesObject]:
    """Return the pods of `job`, except those that are terminating or from an earlier admission."""
    cluster_name = job.get("status", {}).get("rayClusterName")
    return [
        pod
        for pod in pods
        if pod["metadata"]["labels"].get(JOB_LABEL) == job["metadata"]["name"]
        and (
            not cluster_name or pod["metadata"]["labels"].get(CLUSTER_LABEL) in (cluster_name, None)
        )
        and "deletionTimestamp" not in pod["metadata"]
    ]


def has_active_job_pod(pods: list[KubernetesObject]) -> bool:
    """Return whether there is a submitter or label check pod that has not failed."""
    return any(get_role(pod) == "job" and pod["status"].get("phase") != "Failed" for pod in pods)


def is_pod_ready(pod: KubernetesObject) -> bool:
    return pod["status"].get("phase") == "Running" and not find_condition(pod, "Ready", "False")


def find_termination(pod: KubernetesObject) -> KubernetesObject | None:
    """Return the latest `terminated` state of the pod's main container, if it has ever exited."""
    for container in pod["status"].get("containerStatuses", []):
        if container["name"] == pod["spec"]["containers"][0]["name"]:
            states = container.get("lastState", {}) | container.get("state", {})
            termination: KubernetesObject | None = states.get("terminated")
            return termination
    return None
