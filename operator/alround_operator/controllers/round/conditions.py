"""Converts a decision into an ALRound status with conditions."""

from datetime import datetime

from alround_operator.conditions import build_conditions, truncate_message
from alround_operator.controllers.round.decision import Decision
from alround_specs.status import Report, Status


def build_status(
    stored_status: Status,
    current_status: Status,
    generation: int,
    decision: Decision,
    now: datetime,
) -> Status:
    """Return the status to store. `current_status` is `stored_status` as valid at `generation`."""
    updates = decision.status_updates or {}
    is_new_attempt = updates.get("ray_job", current_status.ray_job) != current_status.ray_job
    cleared_report = dict.fromkeys(Report.model_fields) if is_new_attempt else {}
    return current_status.model_copy(
        update={
            **cleared_report,
            **updates,
            "state": decision.state,
            "reason": decision.reason,
            "message": truncate_message(decision.message),
            "conditions": build_conditions(stored_status.conditions, decision, generation, now),
            "observed_generation": generation,
        }
    )
