"""Campaigns on a real API server. The tests set each driver's report and RayJob status."""

import json

import pytest

from alround_operator.controllers.campaign.rounds import CAMPAIGN_LABEL, ROUND_KIND
from testkit.control_plane import CommandError
from testkit.servers import wait_until
from tests.support.campaigns import make_campaign_manifest, wait_for_campaign
from tests.support.namespace_client import get_true_conditions
from tests.support.operator_factories import make_round_manifest


@pytest.fixture(scope="module", autouse=True)
def operator(control_plane):
    with control_plane.run_operator() as operator:
        yield operator
    records = [json.loads(line) for line in operator.log_path.read_text().splitlines()]
    assert not [record for record in records if record["level"] != "info"]


def apply_campaign(namespace, **fields):
    namespace.apply_manifests(make_campaign_manifest(**fields))


def publish_round(namespace, name, **report_fields):
    wait_for_campaign(namespace, round=name)
    namespace.wait_for_ray_job(name)
    namespace.patch_status("alround", name, **report_fields)
    namespace.finish_job(name)


def test_campaign_stops_at_target_and_continues_when_it_is_raised(namespace, operator):
    apply_campaign(namespace, stop={"targetAP": 60})
    publish_round(namespace, "trees-1", tilesSelected=3, tilesLabelled=0)
    publish_round(namespace, "trees-2", tilesSelected=3, tilesLabelled=3, detectorAP=61.5)
    status = wait_for_campaign(namespace, reason="TargetAPReached", tilesLabelled=3)
    assert get_true_conditions(status) == {"Ready", "Succeeded"}
    assert [round.get("detectorAP") for round in status["rounds"]] == [None, 61.5]
    assert namespace.run_kubectl("get", "alr", "-o", "name").count("trees") == 2
    labels = f'{{campaign="trees",namespace="{namespace.name}"}}'
    assert wait_until(lambda: operator.read_metric(f"alround_campaign_detector_ap{labels}")) == 61.5
    with pytest.raises(CommandError, match="immutable after the first round"):
        apply_campaign(namespace, round_fields={"project": "s3://bucket/other"})

    apply_campaign(namespace, stop={"targetAP": 70})
    status = wait_for_campaign(namespace, round="trees-3", reason="CheckingLabels")
    assert get_true_conditions(status) == {"Reconciling"}
    assert namespace.get_round("trees-3")["spec"]["after"] == "trees-2"


def test_template_edit_applies_to_next_round_and_to_failed_round(namespace):
    apply_campaign(namespace)
    wait_for_campaign(namespace, round="trees-1")
    namespace.wait_for_reason("Starting", "trees-1")
    apply_campaign(namespace, round_fields={"classes": ["shpi"]})
    publish_round(namespace, "trees-1")
    wait_for_campaign(namespace, round="trees-2")
    assert "classes" not in namespace.get_round("trees-1")["spec"]
    assert namespace.get_round("trees-2")["spec"]["classes"] == ["shpi"]

    namespace.finish_job("trees-2", exit_code=2)
    status = wait_for_campaign(namespace, state="Failed", reason="BadInput")
    assert get_true_conditions(status) == {"Stalled"}
    apply_campaign(namespace)
    wait_for_campaign(namespace, reason="CheckingLabels", round="trees-2")
    assert "classes" not in namespace.get_round("trees-2")["spec"]


def test_suspend_deletes_ray_job_until_resumed(namespace):
    apply_campaign(namespace)
    wait_until(namespace.list_jobs)
    apply_campaign(namespace, suspend=True)
    assert get_true_conditions(wait_for_campaign(namespace, state="Suspended")) == {"Suspended"}
    wait_until(lambda: not namespace.list_jobs())
    apply_campaign(namespace)
    wait_until(namespace.list_jobs)


def test_campaign_is_blocked_by_another_round_with_its_name(namespace):
    namespace.apply_round("trees-1", suspend=True)
    apply_campaign(namespace)
    assert "Delete it" in wait_for_campaign(namespace, reason="RoundNameTaken")["message"]
    assert namespace.get_round("trees-1")["spec"]["suspend"]


def test_reapplied_campaign_recreates_deleted_rounds(namespace):
    apply_campaign(namespace)
    wait_for_campaign(namespace, round="trees-1")
    first_uid = namespace.get_round("trees-1")["metadata"]["uid"]
    namespace.run_kubectl("delete", "alcampaign", "trees")
    apply_campaign(namespace)
    wait_until(lambda: namespace.get_round("trees-1")["metadata"]["uid"] != first_uid)
    wait_for_campaign(namespace, state="Running")


def test_scheduled_campaign_deletes_rounds_beyond_its_history(namespace):
    client = namespace.control_plane.client
    names = [f"trees-{year}0101-0000" for year in range(1900, 2001)]
    for name in names:
        manifest = make_round_manifest(name, suspend=True)
        manifest["metadata"] |= {"namespace": namespace.name, "labels": {CAMPAIGN_LABEL: "trees"}}
        client.create_object(manifest)
    apply_campaign(namespace, schedule="@yearly", suspend=True)
    wait_until(lambda: client.get_object(ROUND_KIND, namespace.name, names[0]) is None)
    assert client.get_object(ROUND_KIND, namespace.name, names[1])


def test_scheduled_campaign_is_ready_between_rounds(namespace):
    apply_campaign(namespace, schedule="0 0 29 2 *")
    status = wait_for_campaign(namespace, state="Scheduled")
    assert get_true_conditions(status) == {"Ready"}
    assert status["nextScheduleTime"].endswith("-02-29T00:00:00Z")
    assert namespace.run_kubectl("get", "alr", "-o", "name") == ""
    with pytest.raises(CommandError, match="cannot be added or removed"):
        apply_campaign(namespace)
