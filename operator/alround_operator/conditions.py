"""The conditions and Events that report a state, for every kind of resource."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, Protocol

from alround_operator.runtime.client import KubernetesObject, format_timestamp
from alround_specs.status import MAX_MESSAGE_LENGTH, Condition

# The states in which each condition is true. kstatus interprets Reconciling as "in progress",
# Stalled as "failed", and the absence of both as "done".
TRUE_STATES_BY_CONDITION = {
    "Ready": {"Succeeded", "Scheduled"},
    "Reconciling": {"Waiting", "Queued", "Starting", "Running", "Retrying"},
    "Stalled": {"Blocked", "Failed"},
    "Succeeded": {"Succeeded"},
    "Suspended": {"Suspended"},
}


class StateSummary(Protocol):
    @property
    def state(self) -> str | None: ...
    @property
    def reason(self) -> str | None: ...
    @property
    def message(self) -> str | None: ...


def build_conditions(
    stored_conditions: Iterable[Condition], summary: StateSummary, generation: int, now: datetime
) -> list[Condition]:
    """Return the conditions for `summary`. An unchanged one keeps its transition time."""
    message = truncate_message(summary.message or "")
    previous_conditions = {condition.type: condition for condition in stored_conditions}
    conditions = []
    for condition_type in TRUE_STATES_BY_CONDITION:
        value = _evaluate_condition(condition_type, summary.state)
        previous = previous_conditions.get(condition_type)
        if previous and previous.status == value:
            transition_time = previous.last_transition_time
        else:
            transition_time = format_timestamp(now)
        fields = {
            "type": condition_type,
            "status": value,
            "reason": summary.reason,
            "message": message if value == "True" or condition_type == "Ready" else "",
            "observedGeneration": generation,
            "lastTransitionTime": transition_time,
        }
        conditions.append(Condition.model_validate(fields))
    return conditions


def build_event(
    resource: KubernetesObject, summary: StateSummary, now: datetime, *, is_normal: bool
) -> KubernetesObject:
    """Return an Event about `resource`, with a name that is unique to its resource version."""
    metadata = resource["metadata"]
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "namespace": metadata["namespace"],
            "name": f"{metadata['name']}.{metadata['resourceVersion']}",
        },
        "involvedObject": {
            "apiVersion": resource["apiVersion"],
            "kind": resource["kind"],
            **{field: metadata[field] for field in ("namespace", "name", "uid")},
        },
        "type": "Normal" if is_normal else "Warning",
        "reason": summary.reason,
        "message": summary.message,
        "source": {"component": "alround-operator"},
        "firstTimestamp": format_timestamp(now),
        "lastTimestamp": format_timestamp(now),
        "count": 1,
    }


def truncate_message(message: str) -> str:
    """Remove the middle of a long message, because a log excerpt ends with the cause."""
    if len(message) <= MAX_MESSAGE_LENGTH:
        return message
    separator = " ... "
    head_length = MAX_MESSAGE_LENGTH // 2
    tail_length = MAX_MESSAGE_LENGTH - head_length - len(separator)
    return message[:head_length] + separator + message[-tail_length:]


def _evaluate_condition(
    condition_type: str, state: str | None
) -> Literal["True", "False", "Unknown"]:
    if state in TRUE_STATES_BY_CONDITION[condition_type]:
        return "True"
    return "Unknown" if condition_type == "Succeeded" and state != "Failed" else "False"
