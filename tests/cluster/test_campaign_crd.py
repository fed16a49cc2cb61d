"""The API server and `alround validate` accept and reject the same campaigns."""

import pytest
import yaml

from alround_operator.runtime.client import ApiError
from alround_specs.loading import SpecError, load_spec_file
from scripts.generate import ROOT
from tests.support.campaigns import make_campaign_manifest

VALID_SCHEDULES = [
    "@monthly", "0 3 1 * *", " */5  0-6/2,22 L jan-Mar MON-FRI ", "0 0 29 2 *", "0 0 30,31 2,4 0-7"
]  # fmt: skip
INVALID_SCHEDULES = [
    "", "monthly", "0 3 1 *", "0 0 3 1 * *", "60 * * * *", "0 24 * * *", "0 0 0 * *", "0 0 1 13 *",
    "*/0 * * * *", "0 22-2 * * *", "0 0 * * fri-mon", "0 0 30 2 *", "0 0 31 apr,6 *", "@daily\n",
]  # fmt: skip
VALID_CAMPAIGNS = [
    {},
    {"name": "a" * 49},
    {"stop": {"rounds": 12, "targetAP": 70, "plateau": {}}},
    {"stop": {"targetAP": 70.5, "plateau": {"minGain": 0.5, "rounds": 3}}},
    {"round_fields": {"after": "seed", "suspend": False, "relabel": {"unsearched": 5}}},
    {"schedule": "@daily", "timeZone": "Europe/London", "round_fields": {"budget": {"tiles": 0}}},
    *({"schedule": schedule} for schedule in VALID_SCHEDULES),
]
INVALID_CAMPAIGNS = [
    {"name": "a" * 50},
    {"template": None},
    {"stop": {"rounds": 0}},
    {"stop": {"targetAP": 0.7}},
    {"stop": {"targetAP": 1}},
    {"stop": {"plateau": {"minGain": 0}}},
    {"round_fields": {"budget": {"tiles": 0}}},
    {"round_fields": {"after": "trees-1"}},
    {"round_fields": {"suspend": True}},
    {"round_fields": {"campaign": "other"}},
    {"round_fields": {"relabel": {"tiles": ["seed"]}}},
    {"round_fields": {"project": "s3://key:secret@bucket/p"}},
    {"round_fields": {"classes": ["a", "A"]}},
    {"round_fields": {"compute": {"workers": 1, "minWorkers": 2}}},
    *({"schedule": schedule} for schedule in INVALID_SCHEDULES),
    *({"timeZone": zone} for zone in ["", "Mars/Olympus", "Europe", "+02:00", "Local", "utc"]),
]


@pytest.fixture(scope="module")
def namespace_name(control_plane):
    return control_plane.create_namespace()


@pytest.fixture
def validate_campaign(control_plane, namespace_name, tmp_path):
    def get_verdicts(fields):
        """Return whether `load_spec_file` accepts the campaign, and whether the API server does."""
        manifest = make_campaign_manifest(**{"suspend": True} | fields)
        manifest["metadata"]["namespace"] = namespace_name
        path = tmp_path / "a.yaml"
        path.write_text(yaml.safe_dump(manifest))
        try:
            is_loaded = bool(load_spec_file(path))
        except SpecError:
            is_loaded = False
        try:
            control_plane.client.create_object(manifest)  # validation precedes a name conflict
        except ApiError as error:
            if error.status != 422:
                raise
            return is_loaded, False
        return is_loaded, True

    return get_verdicts


@pytest.mark.parametrize("fields", VALID_CAMPAIGNS, ids=str)
def test_loader_and_api_server_accept_valid_campaign(validate_campaign, fields):
    assert validate_campaign(fields) == (True, True)


@pytest.mark.parametrize("fields", INVALID_CAMPAIGNS, ids=str)
def test_loader_and_api_server_reject_invalid_campaign(validate_campaign, fields):
    assert validate_campaign(fields) == (False, False)


def test_only_api_server_rejects_relative_path(validate_campaign):
    assert validate_campaign({"round_fields": {"project": "project"}}) == (True, False)


def test_api_server_accepts_examples(namespace):
    directory = ROOT / "specs/examples/campaigns"
    output = namespace.run_kubectl("apply", "--dry-run=server", "-f", directory)
    assert output.count("alcampaign.alround.io/harbour") == 2
