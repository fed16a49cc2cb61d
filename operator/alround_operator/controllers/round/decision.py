"""The result of deciding about a round, and the decisions that end an attempt."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from alround_operator.controllers.round.resource import Round
from alround_operator.runtime.client import format_timestamp
from alround_specs.status import State

BAD_INPUT_EXIT_CODE = 2
WAITING_FOR_LABELS_EXIT_CODE = 3
MAX_RETRY_DELAY_SECONDS = 3600
# For a cause that no watch reports, such as an Event.
POLL_INTERVAL = timedelta(seconds=10)


class Decision(NamedTuple):
    state: State
    reason: str
    message: str
    create_job: bool = False  # whether to create the current attempt's label check or RayJob
    jobs_to_delete: tuple[str, ...] = ()
    status_updates: dict[str, Any] | None = None  # by `Status` attribute name
    requeue_time: datetime | None = None

    def with_updates(self, **updates: Any) -> "Decision":
        """Return the decision with `updates` added. Its own updates take precedence."""
        return self._replace(status_updates=updates | (self.status_updates or {}))


def wait_for_labels(round: Round, message: str, now: datetime) -> Decision:
    """Return the decision to check again after `compute.labelCheckSeconds`."""
    decision = Decision("Waiting", "WaitingForLabels", message).with_updates(needs_label_check=True)
    return _schedule_attempt(round, decision, now, round.compute.label_check_seconds)


def retry_or_fail(
    round: Round, reason: str, message: str, now: datetime, min_delay_seconds: int = 0
) -> Decision:
    """Count a failed attempt, and schedule another unless `compute.retries` is used up."""
    compute, failure_count = round.compute, round.status.failures
    if failure_count >= compute.retries:
        final_reason = "RetriesExhausted" if reason == "AttemptFailed" else reason
        return Decision("Failed", final_reason, message)
    delay_seconds = min(compute.retry_seconds * 2**failure_count, MAX_RETRY_DELAY_SECONDS)
    decision = Decision("Retrying", reason, message).with_updates(failures=failure_count + 1)
    return _schedule_attempt(round, decision, now, max(delay_seconds, min_delay_seconds))


def format_start_timeout(round: Round, cause: str) -> str:
    deadline_seconds = round.compute.start_deadline_seconds
    return f"exceeded spec.compute.startDeadlineSeconds ({deadline_seconds}): {cause}"


def _schedule_attempt(
    round: Round, decision: Decision, now: datetime, delay_seconds: int
) -> Decision:
    retry_time = now + timedelta(seconds=delay_seconds)
    return decision._replace(requeue_time=retry_time).with_updates(
        attempt=round.status.attempt + 1, retry_at=format_timestamp(retry_time)
    )
