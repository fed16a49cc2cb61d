"""Decides about a RayJob that KubeRay has marked as complete or failed."""

import re

from alround_operator.controllers.round.decision import (
    BAD_INPUT_EXIT_CODE,
    WAITING_FOR_LABELS_EXIT_CODE,
    Decision,
    retry_or_fail,
    wait_for_labels,
)
from alround_operator.controllers.round.diagnosis import HEAD_UNREACHABLE_MESSAGE
from alround_operator.controllers.round.job_status import (
    get_driver_status,
    get_phase,
    has_driver_exited,
)
from alround_operator.controllers.round.observe import ObservedState
from alround_operator.controllers.round.resource import Round
from alround_operator.runtime.client import KubernetesObject
from alround_specs.launch import FINAL_STAGE
from alround_specs.status import Report


def decide_finished_job(round: Round, job: KubernetesObject, observed: ObservedState) -> Decision:
    driver_status, report = get_driver_status(job), round.report
    # Not by the phase: a stopped job is Complete, and one that KubeRay cannot poll is Failed.
    if driver_status == "SUCCEEDED" or report.stage == FINAL_STAGE:
        result_uri = f"{round.spec.project.rstrip('/')}/rounds/{round.name}/"
        decision = Decision("Succeeded", "Published", f"published at {result_uri}")
        return decision.with_updates(result_uri=result_uri)

    exit_code, message = _get_driver_failure(job, report)
    kuberay_reason = job["status"].get("reason")
    if exit_code == BAD_INPUT_EXIT_CODE:
        return Decision("Failed", "BadInput", message)
    if exit_code == WAITING_FOR_LABELS_EXIT_CODE:
        return wait_for_labels(round, message, observed.now)
    if get_phase(job) == "ValidationFailed":
        return Decision("Failed", "RayJobInvalid", message)
    if kuberay_reason == "DeadlineExceeded":
        message = (
            f"exceeded spec.compute.deadlineSeconds ({round.compute.deadline_seconds}). "
            "Increase it; the round then resumes from its cache."
        )
        return Decision("Failed", "DeadlineExceeded", message)

    reason = "AttemptFailed"
    if exit_code is None and not has_driver_exited(job):
        if driver_status:
            reason, message = "HeadLost", f"the head pod was lost, or stopped responding: {message}"
        elif kuberay_reason == "JobStatusCheckTimeoutExceeded" or report.stage:
            reason, message = "HeadUnreachable", f"{HEAD_UNREACHABLE_MESSAGE} {message}"
    return retry_or_fail(round, reason, message, observed.now)


def _get_driver_failure(job: KubernetesObject, report: Report) -> tuple[int | None, str]:
    """Return the exit code and message that the driver reported, or else those from Ray."""
    if report.exit_code and report.error:
        return report.exit_code, report.error
    driver_status = get_driver_status(job) or "unknown"
    message = job["status"].get("message") or f"the Ray job ended with status {driver_status}"
    match = re.search(r"failed with exit code (\d+)", message)
    return int(match[1]) if match else None, message
