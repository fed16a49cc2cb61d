"""Reconciles one campaign: observe, decide, apply the decision, and write the status."""

import logging
from datetime import UTC, datetime

from pydantic import ValidationError

from alround_operator.conditions import build_conditions, build_event, truncate_message
from alround_operator.controllers.campaign.rounds import (
    CAMPAIGN_KIND,
    ROUND_KIND,
    build_round_manifest,
    fetch_rounds,
    get_campaign_name,
)
from alround_operator.runtime.client import ApiError, KubernetesClient, KubernetesObject
from alround_operator.runtime.work_queue import ObjectKey
from alround_specs.campaign import CampaignSpec
from alround_specs.campaign_decision import Campaign, decide_campaign
from alround_specs.campaign_status import CampaignStatus
from alround_specs.loading import format_validation_error

logger = logging.getLogger(__name__)


def reconcile_campaign(client: KubernetesClient, key: ObjectKey) -> datetime | None:
    """Reconcile a campaign, keeping no state. Return its next scheduled time, if any."""
    resource = client.get_object(CAMPAIGN_KIND, key.namespace, key.name)
    if resource is None or resource["metadata"].get("deletionTimestamp"):
        return None  # the garbage collector deletes its rounds
    stored_status = CampaignStatus.model_validate(resource["status"])
    generation = resource["metadata"]["generation"]
    if stored_status.state == "Succeeded" and stored_status.observed_generation == generation:
        return None  # until its spec changes, even if its rounds are deleted
    now = datetime.now(UTC)
    try:
        spec = CampaignSpec.model_validate(resource["spec"])
    except ValidationError as error:  # a rule that CEL cannot express, or a CRD of another version
        message = format_validation_error(error, CampaignSpec, "spec")
        status, requeue_time = _mark_blocked(stored_status, "InvalidSpec", message), None
    else:
        status, requeue_time = _advance_campaign(client, resource, spec, now)

    status = status.model_copy(
        update={
            "observed_generation": generation,
            "message": truncate_message(status.message or ""),
            "conditions": build_conditions(stored_status.conditions, status, generation, now),
        }
    )
    if status.model_dump() != stored_status.model_dump():
        client.patch_object(CAMPAIGN_KIND, resource, {"status": status.model_dump()}, "status")
        if (status.state, status.round) != (stored_status.state, stored_status.round):
            fields = {"campaign": str(key), "state": status.state, "reason": status.reason}
            logger.info(status.message, extra={"fields": fields})
            is_normal = status.state not in ("Blocked", "Failed")
            client.create_object(build_event(resource, status, now, is_normal=is_normal))
    return requeue_time


def _advance_campaign(
    client: KubernetesClient, resource: KubernetesObject, spec: CampaignSpec, now: datetime
) -> tuple[CampaignStatus, datetime | None]:
    """Apply the decision. Return the status without conditions, and the requeue time."""
    metadata = resource["metadata"]
    creation_time = datetime.fromisoformat(metadata["creationTimestamp"])
    rounds, unfinished = fetch_rounds(client, resource)
    decision = decide_campaign(Campaign(metadata["name"], spec, creation_time), rounds, now)
    status = decision.status
    try:
        for name, fields in decision.updated_rounds.items():
            client.replace_object(ROUND_KIND, unfinished[name] | {"spec": fields})
        for name in decision.expired_names:
            client.delete_object(ROUND_KIND, metadata["namespace"], name)
        if decision.new_round:
            manifest = build_round_manifest(resource, spec.template.metadata, *decision.new_round)
            if client.create_object(manifest) is None and _is_name_taken(client, manifest):
                message = (
                    f"ALRound '{status.round}' exists, and is not this campaign's. Delete it: "
                    "its results are kept, and the campaign continues from them."
                )
                status = _mark_blocked(status, "RoundNameTaken", message)
    except ApiError as error:
        if not error.is_rejection:
            raise
        # For example by a webhook or a quota. The next resync retries.
        status = _mark_blocked(status, "RoundRefused", f"cannot write an ALRound: {error}")
    return status, decision.requeue_time


def _is_name_taken(client: KubernetesClient, manifest: KubernetesObject) -> bool:
    """Return False if the object with that name is only waiting for the garbage collector."""
    metadata = manifest["metadata"]
    existing = client.get_object(ROUND_KIND, metadata["namespace"], metadata["name"])
    return existing is not None and get_campaign_name(existing) != get_campaign_name(manifest)


def _mark_blocked(status: CampaignStatus, reason: str, message: str) -> CampaignStatus:
    return status.model_copy(update={"state": "Blocked", "reason": reason, "message": message})
