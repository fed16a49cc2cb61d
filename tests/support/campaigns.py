"""Builds ALCampaign manifests, and waits for their status."""

from alround_operator.controllers.campaign.rounds import CAMPAIGN_KIND
from testkit.servers import wait_until
from tests.support.operator_factories import make_round_manifest


def make_campaign_manifest(name="trees", round_fields=None, **spec_fields):
    """`round_fields` are those of `spec.template.spec`."""
    manifest = make_round_manifest(name, **round_fields or {})
    spec = {"template": {"spec": manifest["spec"]}} | spec_fields
    return manifest | {"kind": "ALCampaign", "spec": spec}


def wait_for_campaign(namespace, timeout_seconds=30, **expected_fields):
    """Return the status of campaign `trees`, once it is current and has `expected_fields`."""

    def get_campaign():
        return namespace.control_plane.client.get_object(CAMPAIGN_KIND, namespace.name, "trees")

    def get_matching_status():
        resource = get_campaign()
        expected = expected_fields | {"observedGeneration": resource["metadata"]["generation"]}
        return resource["status"] if expected.items() <= resource["status"].items() else None

    try:
        return wait_until(get_matching_status, timeout_seconds)
    except TimeoutError:
        raise AssertionError(f"expected {expected_fields} in {get_campaign()['status']}") from None
