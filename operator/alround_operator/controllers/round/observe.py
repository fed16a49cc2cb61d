"""Reads everything that the decision about one round depends on."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from http import HTTPStatus

from alround_operator.controllers.round.job_status import (
    find_replica_failure,
    get_driver_status,
    get_phase,
    has_active_job_pod,
    is_batch_job_finished,
    is_queued,
    select_job_pods,
)
from alround_operator.controllers.round.resource import (
    EVENT_KIND,
    JOB_KIND,
    POD_KIND,
    RAY_CLUSTER_KIND,
    RAY_JOB_KIND,
    ROUND_KIND,
    ROUND_LABEL,
    SERVICE_ACCOUNT_KIND,
    TERMINAL_STATES,
    WORKLOAD_JOB_LABEL,
    WORKLOAD_KIND,
    Round,
)
from alround_operator.runtime.client import (
    ApiError,
    KubernetesClient,
    KubernetesObject,
    ResourceKind,
)


@dataclass(frozen=True)
class ObservedState:
    now: datetime
    jobs: list[KubernetesObject] | None = field(default_factory=list)  # None without a RayJob CRD
    pods: list[KubernetesObject] = field(default_factory=list)
    label_checks: list[KubernetesObject] = field(default_factory=list)  # batch Jobs
    predecessor: KubernetesObject | None = None  # the ALRound named by `spec.after`
    cycle: list[str] | None = None  # the names along `spec.after`, if they lead back to this round
    ray_cluster: KubernetesObject | None = None  # the RayCluster named by `compute.rayCluster`

    # The rest explains a delay of the current RayJob or label check, and is read only during one.
    workload: KubernetesObject | None = None  # Kueue's
    job_cluster: KubernetesObject | None = None  # the RayJob's own RayCluster
    submitter: KubernetesObject | None = None  # the RayJob's batch Job
    refusal_events: list[KubernetesObject] = field(default_factory=list)  # of a Job with no pod
    missing_service_account: str | None = None


def observe_round(
    client: KubernetesClient, round: Round, cycle: list[str] | None, now: datetime
) -> ObservedState:
    """Return the round's jobs and, unless its state is terminal, the other related objects."""
    namespace, stored_status = round.namespace, round.stored_status
    check_names = {round.label_check_name if round.needs_label_check else None}
    checks = _fetch_jobs(client, round, JOB_KIND, check_names | {stored_status.label_check_job})
    job_names = {round.job_name, stored_status.ray_job}
    if round.status.state in TERMINAL_STATES:
        jobs = _fetch_jobs(client, round, RAY_JOB_KIND, job_names)
        return ObservedState(now, jobs, label_checks=checks or [])
    # After the label checks, so that a finished one's pod has its exit code. Before the RayJobs, so
    # that a head which was deleted because of a RayJob's new status does not appear to be lost.
    pods = client.list_cached_objects(POD_KIND, namespace, f"{ROUND_LABEL}={round.name}")
    jobs = _fetch_jobs(client, round, RAY_JOB_KIND, job_names)
    predecessor = ray_cluster = None
    if round.spec.after:
        predecessor = client.get_object(ROUND_KIND, namespace, round.spec.after)
    if round.compute.ray_cluster:
        ray_cluster = client.get_object(RAY_CLUSTER_KIND, namespace, round.compute.ray_cluster)
    observed = ObservedState(now, jobs, pods, checks or [], predecessor, cycle, ray_cluster)
    for job in jobs or []:
        if job["metadata"]["name"] == round.job_name:
            return _observe_ray_job(client, round, job, observed)
    for check in observed.label_checks:
        if check["metadata"]["name"] == round.label_check_name:
            return _observe_batch_job(client, check, observed)
    return observed


def _observe_ray_job(
    client: KubernetesClient, round: Round, job: KubernetesObject, observed: ObservedState
) -> ObservedState:
    namespace, compute = round.namespace, round.compute
    if is_queued(job):
        selector = f"{WORKLOAD_JOB_LABEL}={job['metadata']['uid']}"
        workloads = _list_if_installed(client, WORKLOAD_KIND, namespace, selector)
        return replace(observed, workload=workloads[0] if workloads else None)
    cluster_name = job.get("status", {}).get("rayClusterName")
    if cluster_name and find_replica_failure(job) and not compute.ray_cluster:
        cluster = client.get_object(RAY_CLUSTER_KIND, namespace, cluster_name)
        observed = replace(observed, job_cluster=cluster)
    if get_phase(job) == "Running" and not get_driver_status(job):
        if submitter := client.get_object(JOB_KIND, namespace, round.job_name):
            return _observe_batch_job(client, submitter, replace(observed, submitter=submitter))
    elif get_phase(job) == "Initializing" and not select_job_pods(job, observed.pods):
        # KubeRay reports nothing if an autoscaling cluster's account is missing.
        name = None if compute.ray_cluster else compute.service_account_name
        if name and not client.get_object(SERVICE_ACCOUNT_KIND, namespace, name):
            return replace(observed, missing_service_account=name)
    return observed


def _observe_batch_job(
    client: KubernetesClient, job: KubernetesObject, observed: ObservedState
) -> ObservedState:
    """The Job controller reports a refused pod only in an Event."""
    if is_batch_job_finished(job) or has_active_job_pod(select_job_pods(job, observed.pods)):
        return observed
    selector = f"involvedObject.uid={job['metadata']['uid']},reason=FailedCreate"
    events = client.list_objects_by_field(EVENT_KIND, job["metadata"]["namespace"], selector)
    return replace(observed, refusal_events=events)


def _fetch_jobs(
    client: KubernetesClient, round: Round, kind: ResourceKind, names: set[str | None]
) -> list[KubernetesObject] | None:
    cached_jobs = _list_if_installed(client, kind, round.namespace, f"{ROUND_LABEL}={round.name}")
    if cached_jobs is None:
        return None
    # The cached list may be stale, so the current and the recorded job are read by name.
    jobs = [job for job in cached_jobs if job["metadata"]["name"] not in names]
    for name in sorted(filter(None, names)):
        if job := client.get_object(kind, round.namespace, name):
            jobs.append(job)
    return [job for job in jobs if _is_owned_by(job, round.uid)]


def _list_if_installed(
    client: KubernetesClient, kind: ResourceKind, namespace: str, label_selector: str
) -> list[KubernetesObject] | None:
    try:
        return client.list_cached_objects(kind, namespace, label_selector)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return None


def _is_owned_by(child: KubernetesObject, owner_uid: str) -> bool:
    return any(owner["uid"] == owner_uid for owner in child["metadata"].get("ownerReferences", []))
