"""Reads and writes the ALRounds of one campaign."""

from typing import Any

from alround_operator.runtime.client import KubernetesClient, KubernetesObject, ResourceKind
from alround_specs.campaign import TemplateMetadata
from alround_specs.campaign_decision import ObservedRound, RoundFields
from alround_specs.campaign_resource import CAMPAIGN_RESOURCE
from alround_specs.crd import API_GROUP, API_VERSION
from alround_specs.round_resource import ROUND_RESOURCE
from alround_specs.status import RoundResult

CAMPAIGN_KIND = ResourceKind(f"{API_GROUP}/{API_VERSION}", CAMPAIGN_RESOURCE.kind)
ROUND_KIND = ResourceKind(f"{API_GROUP}/{API_VERSION}", ROUND_RESOURCE.kind)
CAMPAIGN_LABEL = f"{API_GROUP}/campaign"


def fetch_rounds(
    client: KubernetesClient, campaign: KubernetesObject
) -> tuple[list[ObservedRound], dict[str, KubernetesObject]]:
    """Return the campaign's rounds, and the objects of the unfinished ones by name.

    They include those that `kubectl delete --cascade=orphan` left, but not those that the garbage
    collector is about to delete with an earlier campaign of the same name.
    """
    metadata = campaign["metadata"]
    namespace, selector = metadata["namespace"], f"{CAMPAIGN_LABEL}={metadata['name']}"
    resources = client.list_cached_objects(ROUND_KIND, namespace, selector)
    # The cached list may lack a new round, beside which the next scheduled one must not start.
    if current_name := campaign["status"].get("round"):
        resources = [other for other in resources if other["metadata"]["name"] != current_name]
        current = client.get_object(ROUND_KIND, namespace, current_name)
        if current and get_campaign_name(current) == metadata["name"]:
            resources.append(current)
    rounds, unfinished = [], {}
    for resource in resources:
        owners = resource["metadata"].get("ownerReferences", [])
        if not owners or any(owner["uid"] == metadata["uid"] for owner in owners):
            rounds.append(round := parse_round(resource))
            if round.state != "Succeeded":
                unfinished[round.name] = resource
    return rounds, unfinished


def get_campaign_name(round: KubernetesObject) -> str | None:
    labels: dict[str, str] = round["metadata"].get("labels", {})
    return labels.get(CAMPAIGN_LABEL)


def parse_round(resource: KubernetesObject) -> ObservedRound:
    name, status = resource["metadata"]["name"], resource["status"]
    if status.get("state") == "Succeeded":
        return ObservedRound(name, "Succeeded", RoundResult.model_validate(status))
    is_current = status["observedGeneration"] == resource["metadata"]["generation"]
    return ObservedRound(
        name,
        status.get("state") if is_current else None,
        fields=resource["spec"],
        reason=status.get("reason"),
        message=status.get("message"),
    )


def build_round_manifest(
    campaign: KubernetesObject, template: TemplateMetadata, name: str, fields: RoundFields
) -> KubernetesObject:
    """Return an ALRound that `campaign` owns. It inherits no label, so GitOps tools ignore it."""
    owner = campaign["metadata"]
    owner_reference = {
        "apiVersion": CAMPAIGN_KIND.api_version,
        "kind": CAMPAIGN_KIND.name,
        "name": owner["name"],
        "uid": owner["uid"],
        "controller": True,
    }
    metadata: dict[str, Any] = {
        "namespace": owner["namespace"],
        "name": name,
        "labels": template.labels | {CAMPAIGN_LABEL: owner["name"]},
        "annotations": template.annotations,
        "ownerReferences": [owner_reference],
    }
    return {
        "apiVersion": ROUND_KIND.api_version,
        "kind": ROUND_KIND.name,
        "metadata": metadata,
        "spec": fields,
    }
