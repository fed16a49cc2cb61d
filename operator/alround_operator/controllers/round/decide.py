"""The controller's logic, as a pure function from a round and its observed state to a decision."""

from datetime import datetime

from alround_operator.controllers.round.active_job import decide_active_job, decide_new_job
from alround_operator.controllers.round.decision import Decision
from alround_operator.controllers.round.finished_job import decide_finished_job
from alround_operator.controllers.round.job_status import (
    has_driver_exited,
    is_batch_job_finished,
    is_ray_job_finished,
)
from alround_operator.controllers.round.label_check import (
    decide_label_check,
    decide_new_label_check,
)
from alround_operator.controllers.round.observe import ObservedState
from alround_operator.controllers.round.preconditions import check_configuration, check_predecessor
from alround_operator.controllers.round.resource import TERMINAL_STATES, Round
from alround_operator.runtime.client import KubernetesObject


def decide_round(round: Round, observed: ObservedState) -> Decision:
    """Return the round's next state, and the jobs to create or delete.

    A decision that ends an attempt deletes nothing. Its job is deleted once the status records the
    outcome, so an operator restart between the two cannot lose it.
    """
    status = round.status
    jobs = {job["metadata"]["name"]: job for job in observed.jobs or []}
    checks = {check["metadata"]["name"]: check for check in observed.label_checks}
    # A job whose process has exited is kept for its logs. Any other may still have pods, or a
    # driver on an existing RayCluster, even if KubeRay has marked it as failed.
    live_jobs = (
        *(name for name, job in jobs.items() if not has_driver_exited(job)),
        *(name for name, check in checks.items() if not is_batch_job_finished(check)),
    )
    unchanged = status.state and Decision(
        status.state, status.reason or "", status.message or "", jobs_to_delete=live_jobs
    )
    if unchanged and unchanged.state in TERMINAL_STATES:
        return unchanged

    if (job := jobs.get(round.job_name)) and "deletionTimestamp" not in job["metadata"]:
        decide = decide_finished_job if is_ray_job_finished(job) else decide_active_job
        return decide(round, job, observed).with_updates(ray_job=round.job_name, retry_at=None)
    check = checks.get(round.label_check_name) if round.needs_label_check else None
    if check and "deletionTimestamp" not in check["metadata"]:
        return decide_label_check(round, check, observed)
    if round.spec.suspend:
        message = "spec.suspend is true"
        return Decision("Suspended", "Suspended", message, jobs_to_delete=(*jobs, *checks))
    if unchanged and status.retry_at:
        retry_time = datetime.fromisoformat(status.retry_at)
        if observed.now < retry_time:
            return unchanged._replace(requeue_time=retry_time)

    blocker = check_configuration(round, observed)
    # `spec.after` gates only the first attempt.
    if blocker is None and not (status.ray_job or status.label_check_job):
        blocker = check_predecessor(round, observed)
    if blocker:
        return blocker._replace(jobs_to_delete=live_jobs)
    decision = decide_new_label_check(round) if round.needs_label_check else decide_new_job(round)
    # Two concurrent attempts would allocate twice the GPUs.
    if jobs or check or any(_may_be_running(pod, observed.now) for pod in observed.pods):
        if not round.needs_label_check:
            decision = Decision("Starting", "Replacing", "deleting the previous attempt's pods")
        decision = decision._replace(create_job=False, status_updates=None)
    return decision._replace(jobs_to_delete=(*jobs, *checks))


def _may_be_running(pod: KubernetesObject, now: datetime) -> bool:
    """Ignore pods that may never be removed: orphans, and those on an unreachable node."""
    metadata = pod["metadata"]
    if pod["status"].get("phase") in ("Succeeded", "Failed") or "ownerReferences" not in metadata:
        return False
    grace_period_end = metadata.get("deletionTimestamp")
    return not grace_period_end or now <= datetime.fromisoformat(grace_period_end)
