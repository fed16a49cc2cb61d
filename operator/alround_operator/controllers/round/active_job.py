"""Decides about a RayJob that has not finished.

`compute.startDeadlineSeconds` applies only to what has never started: the driver, and then the
first worker.
"""

from datetime import datetime, timedelta

from alround_operator.controllers.round.cluster import plan_actors
from alround_operator.controllers.round.decision import (
    POLL_INTERVAL,
    Decision,
    format_start_timeout,
    retry_or_fail,
)
from alround_operator.controllers.round.diagnosis import (
    HEAD_UNREACHABLE_MESSAGE,
    PodProblem,
    describe_admission,
    describe_head_loss,
    list_pod_problems,
)
from alround_operator.controllers.round.job_status import (
    FINISHED_DRIVER_STATUSES,
    get_creation_time,
    get_driver_status,
    get_phase,
    get_role,
    get_start_time,
    has_active_job_pod,
    is_pod_ready,
    is_queued,
    select_job_pods,
)
from alround_operator.controllers.round.observe import ObservedState
from alround_operator.controllers.round.resource import QUEUE_LABEL, Round
from alround_operator.runtime.client import KubernetesObject
from alround_specs.launch import FINAL_STAGE
from alround_specs.status import ClusterStatus

KUBERAY_RESPONSE_TIMEOUT = timedelta(minutes=1)
# What describes an earlier cluster of a RayJob with the same name.
CLEARED_CLUSTER_FIELDS = dict.fromkeys(["cluster", "stage", "exit_code", "error"])


def decide_new_job(round: Round) -> Decision:
    """Return the decision to create the current attempt's RayJob."""
    decision = _build_starting_decision(round)._replace(create_job=True)
    return decision.with_updates(ray_job=round.job_name, retry_at=None, **CLEARED_CLUSTER_FIELDS)


def decide_active_job(round: Round, job: KubernetesObject, observed: ObservedState) -> Decision:
    if is_queued(job):
        return _decide_queued_job(job, observed).with_updates(**CLEARED_CLUSTER_FIELDS)
    if not get_phase(job):
        return _decide_uninitialised_job(round, job, observed.now)
    pods = select_job_pods(job, observed.pods)
    cluster = _update_cluster_status(round, job, pods)
    head_loss = describe_head_loss(pods, cluster.head_uid)
    problems = list_pod_problems(job, pods, observed)
    has_result = (
        get_driver_status(job) in FINISHED_DRIVER_STATUSES or round.report.stage == FINAL_STAGE
    )
    if head_loss and not has_result:
        decision = retry_or_fail(round, "HeadLost", head_loss, observed.now)
    # The driver's own report counts too, since KubeRay may be unable to poll it.
    elif get_phase(job) == "Running" and (get_driver_status(job) or round.report.stage):
        decision = _decide_running_driver(round, job, cluster, problems, observed.now)
    else:
        decision = _decide_starting_driver(round, job, pods, problems, observed)
    return decision.with_updates(cluster=cluster)


def _build_starting_decision(round: Round) -> Decision:
    return Decision("Starting", "Starting", f"RayJob {round.job_name} is starting")


def _decide_queued_job(job: KubernetesObject, observed: ObservedState) -> Decision:
    message = "waiting for Kueue to admit the RayJob"
    if cause := observed.workload and describe_admission(observed.workload):
        return Decision("Queued", "Queued", f"{message}: {cause}")
    is_new = observed.now < get_creation_time(job) + KUBERAY_RESPONSE_TIMEOUT
    requeue_time = observed.now + POLL_INTERVAL if is_new else None
    return Decision("Queued", "Queued", message, requeue_time=requeue_time)


def _decide_uninitialised_job(round: Round, job: KubernetesObject, now: datetime) -> Decision:
    decision = _build_starting_decision(round)
    # On admission, KubeRay clears the phase before it renews the start time.
    if job.get("status", {}).get("startTime") or job["metadata"].get("finalizers"):
        return decision
    if now > get_creation_time(job) + KUBERAY_RESPONSE_TIMEOUT:
        message = (
            "KubeRay has not reconciled the RayJob. Check that its operator watches this namespace."
        )
        decision = Decision("Starting", "KubeRaySilent", message)
    return _apply_start_deadline(round, decision, get_creation_time(job), now)


def _update_cluster_status(
    round: Round, job: KubernetesObject, pods: list[KubernetesObject]
) -> ClusterStatus:
    """Add what has started in the job's RayCluster. Each admission by Kueue has a new one."""
    name, stored = job["status"].get("rayClusterName"), round.status.cluster
    if not stored or stored.name != name or round.status.ray_job != round.job_name:
        stored = ClusterStatus(name=name)
    ready_uids = {get_role(pod): pod["metadata"]["uid"] for pod in pods if is_pod_ready(pod)}
    # Until the submitter exists, KubeRay can replace the head without losing any work.
    head_uid = ready_uids.get("head") if get_phase(job) == "Running" else None
    updates = {
        "head_uid": stored.head_uid or head_uid,
        "has_started_worker": stored.has_started_worker or "worker" in ready_uids,
    }
    return stored.model_copy(update=updates)


def _decide_starting_driver(
    round: Round,
    job: KubernetesObject,
    pods: list[KubernetesObject],
    problems: list[PodProblem],
    observed: ObservedState,
) -> Decision:
    # The driver does not wait for CPU workers.
    problems = [problem for problem in problems if problem.role != "cpu-worker"]
    spec_error = next((problem for problem in problems if problem.is_spec_error), None)
    decision = _build_starting_decision(round)
    if problem := spec_error or next(iter(problems), None):
        decision = Decision("Starting", problem.reason, problem.message)
    elif _is_head_unreachable(job):
        decision = Decision("Starting", "HeadUnreachable", HEAD_UNREACHABLE_MESSAGE)
    start_time = get_start_time(job)
    if get_phase(job) == "Running":
        start_time = get_creation_time(observed.submitter) if observed.submitter else start_time
        if not has_active_job_pod(pods):
            decision = decision._replace(requeue_time=observed.now + POLL_INTERVAL)
    elif QUEUE_LABEL in job["metadata"].get("labels", {}) and not spec_error:
        return decision  # Kueue requeues a job whose pods do not all start
    return _apply_start_deadline(round, decision, start_time, observed.now, bool(spec_error))


def _decide_running_driver(
    round: Round,
    job: KubernetesObject,
    cluster: ClusterStatus,
    problems: list[PodProblem],
    now: datetime,
) -> Decision:
    compute = round.compute
    worker_problem = next((problem for problem in problems if problem.role == "worker"), None)
    # Kueue's workers have all started, and an existing cluster's are not the round's own.
    has_started_worker = cluster.has_started_worker or compute.queue or compute.ray_cluster
    if worker_problem and not (has_started_worker or plan_actors(compute).head_actor_count):
        decision = Decision("Running", worker_problem.reason, worker_problem.message)
        fallback_seconds = compute.fallback_seconds if round.has_fallback_workers else 0
        start_time = worker_problem.start_time + timedelta(seconds=fallback_seconds)
        return _apply_start_deadline(round, decision, start_time, now)
    if problem := next((problem for problem in problems if problem.role != "cpu-worker"), None):
        return Decision("Running", problem.reason, problem.message)
    if _is_head_unreachable(job):
        return Decision("Running", "HeadUnreachable", HEAD_UNREACHABLE_MESSAGE)
    suffix = f", without some CPU workers: {problems[0].message}" if problems else ""
    return Decision("Running", "Running", f"the driver is running{suffix}")


def _is_head_unreachable(job: KubernetesObject) -> bool:
    """Return whether KubeRay's polls are failing, and none has ever found the driver."""
    return "jobStatusCheckFailureStartTime" in job["status"] and not get_driver_status(job)


def _apply_start_deadline(
    round: Round, decision: Decision, start_time: datetime, now: datetime, is_final: bool = False
) -> Decision:
    """Return `decision` until the deadline. Then end the attempt, with its reason as the cause."""
    deadline = start_time + timedelta(seconds=round.compute.start_deadline_seconds)
    if now < deadline:
        return decision._replace(requeue_time=min(deadline, decision.requeue_time or deadline))
    reason = "StartDeadlineExceeded" if decision.reason == "Starting" else decision.reason
    message = format_start_timeout(round, decision.message)
    if is_final:
        return Decision("Failed", reason, message)
    return retry_or_fail(round, reason, message, now)
