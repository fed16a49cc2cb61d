"""Builds inputs for the operator's pure functions."""

from alround_operator.controllers.round.resource import Round
from alround_operator.settings import Settings
from alround_specs.round import Spec
from alround_specs.status import Status
from testkit.factories import make_document

SETTINGS = Settings.model_validate({"defaults": {"image": "jobs:1", "workers": 2}})
_ZONE_TERM = {"matchExpressions": [{"key": "example.com/zone", "operator": "In", "values": ["a"]}]}
_TEAM_TERM = {"labelSelector": {"matchLabels": {"team": "maps"}}, "topologyKey": "example.com/rack"}
POD_SETTINGS = {
    "labels": {"example.com/team": "maps"},
    "annotations": {"example.com/note": "any $(text), of any length"},
    "nodeSelector": {"example.com/pool": "a"},
    "tolerations": [
        {"key": "example.com/spot", "operator": "Exists"},
        {"key": "example.com/drain", "value": "a", "effect": "NoExecute", "tolerationSeconds": 0},
    ],
    "affinity": {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [_ZONE_TERM]},
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 1, "preference": _ZONE_TERM}
            ],
        },
        "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_TEAM_TERM]},
        "podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 1, "podAffinityTerm": _TEAM_TERM}
            ]
        },
    },
    "priorityClassName": "batch",
    "runtimeClassName": "batch",
    "ephemeralStorage": "50Gi",
}


def make_round_manifest(name="one", **spec_fields):
    """Return an ALRound manifest without relative paths, which the API server rejects."""
    default_fields = {"project": "s3://bucket/p", "archive": {"uri": "s3://bucket/a"}}
    return make_document(name, **default_fields | spec_fields)


def make_round(namespace="team", name="one", status=None, **spec_fields):
    spec = Spec.model_validate(make_round_manifest(**spec_fields)["spec"])
    stored_status = Status.model_validate({"observedGeneration": 1, **(status or {})})
    compute = SETTINGS.apply_defaults(spec.compute)
    return Round(namespace, name, "0-1-2", 1, spec, compute, stored_status)
