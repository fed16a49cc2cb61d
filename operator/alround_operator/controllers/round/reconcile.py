"""Reconciles one round: observe, decide, apply the decision, and write the status if it changed."""

import logging
from datetime import datetime

from pydantic import ValidationError

from alround_operator.conditions import build_event
from alround_operator.controllers.round.conditions import build_status
from alround_operator.controllers.round.decide import decide_round
from alround_operator.controllers.round.decision import Decision
from alround_operator.controllers.round.manifests import (
    build_label_check_manifests,
    build_manifests,
)
from alround_operator.controllers.round.observe import ObservedState, observe_round
from alround_operator.controllers.round.resource import JOB_KIND, RAY_JOB_KIND, ROUND_KIND, Round
from alround_operator.runtime.client import ApiError, KubernetesClient
from alround_operator.runtime.work_queue import ObjectKey
from alround_operator.settings import Settings
from alround_specs.loading import format_validation_error
from alround_specs.round import Spec
from alround_specs.status import Status

logger = logging.getLogger(__name__)

NORMAL_EVENT_REASONS = {
    "Starting", "Replacing", "Running", "Queued", "Suspended", "Published",
    "WaitingForPredecessor", "CheckingLabels", "LabelsReturned", "WaitingForLabels",
}  # fmt: skip
DEFAULT_QUEUE_MESSAGE = (
    "Kueue manages this namespace's jobs, and refuses one that autoscales. "
    "Set spec.compute.queue to a LocalQueue, such as 'default'."
)


def reconcile_round(
    client: KubernetesClient,
    settings: Settings,
    key: ObjectKey,
    cycle: list[str] | None,
    now: datetime,
) -> datetime | None:
    """Reconcile a round, keeping no state. Return its next deadline or retry time, if any."""
    resource = client.get_object(ROUND_KIND, key.namespace, key.name)
    if resource is None or resource["metadata"].get("deletionTimestamp"):
        return None  # the garbage collector deletes its children
    uid = resource["metadata"]["uid"]
    generation = resource["metadata"]["generation"]
    stored_status = Status.model_validate(resource["status"])
    try:
        spec = Spec.model_validate(resource["spec"])
    except ValidationError as error:  # a rule that CEL cannot express, or a CRD of another version
        if stored_status.state == "Succeeded":
            return None
        current_status = stored_status
        decision = Decision("Blocked", "InvalidSpec", format_validation_error(error, Spec, "spec"))
    else:
        compute = settings.apply_defaults(spec.compute)
        round = Round(key.namespace, key.name, uid, generation, spec, compute, stored_status)
        current_status = round.status
        observed = observe_round(client, round, cycle, now)
        decision = decide_round(round, observed)
        decision = _apply_decision(client, settings, round, observed, decision)

    status = build_status(stored_status, current_status, generation, decision, now)
    if status.model_dump() != stored_status.model_dump():
        client.patch_object(ROUND_KIND, resource, {"status": status.model_dump()}, "status")
        if (status.state, status.reason) != (stored_status.state, stored_status.reason):
            fields = {"round": str(key), "state": status.state, "reason": status.reason}
            logger.info(status.message, extra={"fields": fields})
            is_normal = status.reason in NORMAL_EVENT_REASONS
            client.create_object(build_event(resource, status, now, is_normal=is_normal))
    return decision.requeue_time


def _apply_decision(
    client: KubernetesClient,
    settings: Settings,
    round: Round,
    observed: ObservedState,
    decision: Decision,
) -> Decision:
    """Delete and create objects. Return `decision`, or a Blocked one if a creation is rejected."""
    for kind, jobs in (RAY_JOB_KIND, observed.jobs or []), (JOB_KIND, observed.label_checks):
        for metadata in (job["metadata"] for job in jobs):
            if metadata["name"] in decision.jobs_to_delete and "deletionTimestamp" not in metadata:
                client.delete_object(kind, round.namespace, metadata["name"])
    if not decision.create_job:
        return decision
    if round.needs_label_check:
        manifests = build_label_check_manifests(round)
    else:
        manifests = build_manifests(round, settings, observed.ray_cluster)
    for manifest in manifests:
        try:
            client.create_object(manifest)
        except ApiError as error:
            if not error.is_rejection:
                raise
            # For example by a webhook or a quota. The next resync retries.
            message = f"cannot create a {manifest['kind']}: {error}"
            if "enableInTreeAutoscaling" in message:
                message = f"{message}. {DEFAULT_QUEUE_MESSAGE}"
            return Decision("Blocked", "CreateRefused", message)
    return decision
