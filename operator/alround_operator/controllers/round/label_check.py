"""Decides about the Job that checks, in one small pod, whether a round's labels have returned."""

from datetime import timedelta

from alround_operator.controllers.round.decision import (
    BAD_INPUT_EXIT_CODE,
    POLL_INTERVAL,
    WAITING_FOR_LABELS_EXIT_CODE,
    Decision,
    format_start_timeout,
    retry_or_fail,
    wait_for_labels,
)
from alround_operator.controllers.round.diagnosis import list_pod_problems
from alround_operator.controllers.round.job_status import (
    find_condition,
    find_termination,
    get_start_time,
    is_batch_job_finished,
    is_queued,
    select_job_pods,
)
from alround_operator.controllers.round.observe import ObservedState
from alround_operator.controllers.round.resource import Round
from alround_operator.runtime.client import KubernetesObject


def decide_new_label_check(round: Round) -> Decision:
    """Return the decision to create the current attempt's label check."""
    decision = _build_checking_decision(round)._replace(create_job=True)
    return decision.with_updates(label_check_job=round.label_check_name, retry_at=None)


def decide_label_check(round: Round, check: KubernetesObject, observed: ObservedState) -> Decision:
    pods = select_job_pods(check, observed.pods)
    decide = _decide_finished_check if is_batch_job_finished(check) else _decide_active_check
    decision = decide(round, check, pods, observed)
    return decision.with_updates(label_check_job=round.label_check_name, retry_at=None)


def _build_checking_decision(round: Round) -> Decision:
    """A repeated check keeps the previous result, so that it causes no Event."""
    if round.status.reason == "WaitingForLabels":
        return Decision("Waiting", "WaitingForLabels", round.status.message or "")
    return Decision("Waiting", "CheckingLabels", "checking whether enough labels have returned")


def _decide_active_check(
    round: Round, check: KubernetesObject, pods: list[KubernetesObject], observed: ObservedState
) -> Decision:
    decision = _build_checking_decision(round)
    if is_queued(check) or any(pod["status"].get("phase") != "Pending" for pod in pods):
        return decision
    reason, cause = "StartDeadlineExceeded", "the label check has not started"
    if problems := list_pod_problems(check, pods, observed):
        reason, cause = problems[0].reason, problems[0].message
        decision = Decision("Waiting", reason, cause)
    deadline = get_start_time(check) + timedelta(seconds=round.compute.start_deadline_seconds)
    if observed.now >= deadline:
        return _retry_check(round, reason, format_start_timeout(round, cause), observed)
    return decision._replace(requeue_time=deadline if pods else observed.now + POLL_INTERVAL)


def _decide_finished_check(
    round: Round, check: KubernetesObject, pods: list[KubernetesObject], observed: ObservedState
) -> Decision:
    failure = find_condition(check, "Failed", "True")
    if failure is None:
        decision = Decision("Starting", "LabelsReturned", "enough labels have returned")
        # A wait can last weeks, so only consecutive failed checks use up the retries.
        return decision.with_updates(needs_label_check=False, failures=0)
    termination = next(filter(None, map(find_termination, pods)), {})
    log = termination.get("message", "").strip()
    if termination.get("exitCode") == WAITING_FOR_LABELS_EXIT_CODE:
        decision = wait_for_labels(round, log or "waiting for labels", observed.now)
        return decision.with_updates(failures=0)
    if termination.get("exitCode") == BAD_INPUT_EXIT_CODE:
        return Decision("Failed", "BadInput", log)
    if termination.get("reason") == "OOMKilled":
        message = (
            "the label check was OOMKilled, so a RayJob checks instead. "
            "Increase spec.compute.labelCheckMemory."
        )
        decision = Decision("Starting", "LabelCheckOutOfMemory", message)
        return decision.with_updates(needs_label_check=False)
    message = f"the label check failed: {log or failure.get('message')}"
    return _retry_check(round, "AttemptFailed", message, observed)


def _retry_check(round: Round, reason: str, message: str, observed: ObservedState) -> Decision:
    return retry_or_fail(round, reason, message, observed.now, round.compute.label_check_seconds)
