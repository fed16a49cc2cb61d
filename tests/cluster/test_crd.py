"""The API server and `alround validate` accept and reject the same specs."""

import json
import re

import pytest
import yaml
from pydantic import ValidationError

from alround_specs.loading import SpecError, load_spec_file
from alround_specs.round import ALRound
from scripts.generate import ROOT
from testkit.control_plane import CommandError
from tests.support.operator_factories import POD_SETTINGS, make_round_manifest

S3_URI = "s3://bucket/a"
LABEL_STUDIO_SOURCE = {
    "labelStudio": {"url": "http://studio:8080", "tokenSecret": "studio", "push": True}
}
VALID_SPECS = [
    {"detector": {"type": "transformers", "backbone": "a/b"}, "embedding": {"onDemand": True}},
    {"detector": {"type": "predictions", "uri": S3_URI}, "classes": ["a"]},
    {"saSource": {"model": "/m/sam.pt", "proposer": {"type": "upn", "model": "/m/upn.pth"}}},
    {
        "labels": [LABEL_STUDIO_SOURCE, {"uri": S3_URI, "area": S3_URI, "format": "vector"}],
        "aliases": {"Boat ": "ship"},
    },
    {"release": {"pending": ["zero"]}, "review": {"share": 0.1}},
    {},
    {"name": "a" * 63},
    {"name": "2027-a"},
    {"project": "/mnt/my project", "cache": "s3://my.bucket"},
    {
        "archive": {
            "uri": "s3://bucket/$(id) `x` é/*.tif",
            "tileSize": 256,
            "overlap": 128,
            "bands": [4],
        }
    },
    {"budget": {"tiles": 3.0, "total": None}, "labels": None, "selection": {"expansion": 2}},
    {
        "classes": ["no", "it's; rm", "船"],
        "holdout": {"share": 0},
        "after": "zero",
        "afterShare": 0,
    },
    {"classes": [f"c{index:063}" for index in range(150)]},
    {
        "holdout": {"share": 0.0},
    },
    {
        "archive": {
            "uri": "https://stac.example/search?collections=naip",
            "assets": ["red", "green", "blue"],
            "resolution": 1,
            "filter": {
                "bbox": [170, -20, -170.5, 0],
                "since": "2020-02-29T00:00:00Z",
                "until": "2020-02-29",
                "where": ["gsd<=1"],
            },
        },
        "selection": {"metadataOnly": True, "strata": [], "evenness": 1},
        "prelabels": {"confidence": 1},
        "saSource": {"model": "/models/sam"},
    },
    {"compute": {"rayCluster": "shared", "retries": 0}},
    {"compute": {"minWorkers": 1, "tolerations": [{"key": "spot"}], "nodeSelector": {"a/b": "c"}}},
    {"compute": {"minWorkers": 2, "workers": 2, "headPod": POD_SETTINGS, "fallbackWorkerPod": {}}},
    {"compute": {"rayCluster": "shared", "submitterPod": POD_SETTINGS}},
    {"archive": {"uri": S3_URI, "bands": [1.0]}},
    {"detector": {"type": "transformers", "model": "facebook/detr-resnet-50", "size": 96}},
]
POD_TERM = {"labelSelector": {}, "topologyKey": "zone"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
INVALID_POD_SETTINGS = [
    {"labels": {"alround.io/round": "other"}},
    {"labels": {"kueue.x-k8s.io/queue-name": "other"}},
    {"labels": {"a/b/c": "d"}},
    {"labels": {"team": "two words"}},
    {"labels": {"azure.workload.identity/use": True}},
    {"annotations": {"container.apparmor.security.beta.kubernetes.io/ray": "unconfined"}},
    {"annotations": {"k8s.v1.cni.cncf.io/networks": "other/network"}},
    {"tolerations": [{"key": "spot", "operator": "Exists", "value": "true"}]},
    {"tolerations": [{"key": "spot", "tolerationSeconds": 5}]},
    {"affinity": {"podAffinity": {REQUIRED: [POD_TERM | {"namespaces": ["other"]}]}}},
    {"affinity": {"podAntiAffinity": {REQUIRED: [POD_TERM | {"namespaceSelector": {}}]}}},
    *(
        {
            "affinity": {
                "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": terms}]}}
            }
        }
        for terms in [[], [{"key": "zone", "operator": "In"}]]
    ),
    {"ephemeralStorage": "50"},
    {"priorityClassName": "other/batch"},
    {"hostNetwork": True},
]
INVALID_SPECS = [
    {"embedding": {"onDemand": True}},
    {"examples": [{"uri": S3_URI}], "selection": {"metadataOnly": True}},
    {"detector": {"model": "a/b"}},
    {"detector": {"type": "transformers", "size": 100}},
    {"detector": {"type": "predictions", "uri": S3_URI}},
    {"detector": {"type": "predictions"}, "classes": ["a"]},
    {"saSource": {"proposer": {"type": "boxes"}}},
    {"saSource": {"proposer": {"model": "a/b"}}},
    {"selection": {"strategy": "entropy", "metadataOnly": True}},
    {"examples": [{"uri": "s3://labels/tanks.json"}], "selection": {"metadataOnly": True}},
    {"labels": [{}]},
    {"labels": [LABEL_STUDIO_SOURCE | {"uri": S3_URI}]},
    {"labels": [LABEL_STUDIO_SOURCE, LABEL_STUDIO_SOURCE]},
    {"labels": [LABEL_STUDIO_SOURCE], "compute": {"rayCluster": "shared"}},
    {"labels": [{"labelStudio": {"url": "http://me:secret@studio"}}]},
    {"name": "a" * 64},
    {"name": "a.b"},
    {"budget": None},
    {"budget": {"tiles": -1}},
    {"budget": {"tiles": 10_001}},
    {"budget": {"tiles": 1.5}},
    {"budget": {"tiles": "3"}},
    {"budgets": {}},
    {"archive": {"uri": S3_URI, "tile_size": 512}},
    {"archive": {"uri": S3_URI, "overlap": 513}},
    {"archive": {"uri": S3_URI, "tileSize": 128, "overlap": 65}},
    {"archive": {"uri": S3_URI, "bands": [1, 2]}},
    {"archive": {"uri": S3_URI, "bands": [0]}},
    *(
        {"project": uri}
        for uri in [
            "",
            "s3://",
            "s3://a b/c",
            "gs://b/c",
            "az://container@account/c",
            "az://container/c?sig=s",
            "s3a://b/c",
            "s3://k:s@b/c",
            "/a\n",
            "/a ",
        ]
    ),
    {"labels": [{"uri": "s3://bucket/a?X-Amz-Signature=1"}]},
    {"labels": [{"uri": S3_URI, "format": "docx"}]},
    *(
        {"classes": classes}
        for classes in [["a", " A"], [" "], ["Unclassified"], [False], ["a" * 65]]
    ),
    {"after": "one"},
    {"after": "other/one"},
    {"holdout": {"share": 0.6}},
    {"selection": {"strategy": "fdsu-ocds", "metadataOnly": True}},
    {"archive": {"uri": "https://stac.example/search?api_key=1"}},
    {"archive": {"uri": "https://me:pass@stac.example/"}},
    {"archive": {"uri": S3_URI, "assets": ["red", "green"]}},
    {"archive": {"uri": S3_URI, "assets": ["red", "green", "blue"], "bands": [1]}},
    *(
        {"archive": {"uri": S3_URI, "filter": filter_spec}}
        for filter_spec in [
            {"bbox": [0, 2, 1, 1]},
            {"bbox": [0, 1, 1]},
            {"since": "2021-02-29"},
            {"since": "2021-01-02", "until": "2021-01-01"},
            {"where": ["gsd"]},
        ]
    ),
    {"selection": {"strategy": "best"}},
    {"prelabels": {"confidence": 0}},
    {"detector": {"type": "yolo"}},
    {"suspend": "yes"},
    {"compute": {"workers": 1, "minWorkers": 2}},
    {"compute": {"minWorkers": 2}},
    {"compute": {"image": "jobs:1\N{NO-BREAK SPACE}"}},
    {"labels": [{"labelStudio": {"url": "http://studio\N{IDEOGRAPHIC SPACE}"}}]},
    {"detector": {"type": "transformers", "size": 96}},
    {"archive": {"uri": "ftp://host/a"}},
    {"compute": {"nodeSelector": {"node pool": "a"}}},
    *({"compute": {"workerPod": settings}} for settings in INVALID_POD_SETTINGS),
    {"compute": {"memoryPerWorker": "16"}},
    {"compute": {"rayCluster": "shared", "secrets": ["s3"]}},
    {"compute": {"rayCluster": "shared", "cpuWorkerPod": {}}},
    {"compute": {"cpuWorkers": -1}},
    {"compute": {"secrets": ["kube-system/keys"]}},
    {"compute": {"privileged": True}},
    {"compute": {"volumes": [{"claim": "a", "mountPath": "/a", "hostPath": "/"}]}},
    {"compute": {"models": {"mirror": "https://user:token@mirror"}}},
]
RELATIVE_PATH_SPECS = [
    {"project": "project"},
    {"archive": {"uri": "../imagery"}},
    {"cache": "~/cache"},
    {"labels": [{"uri": "labels.json"}]},
    {"embedding": {"model": "./dino"}},
]


@pytest.fixture
def validate_spec(control_plane, tmp_path):
    def get_error_messages(fields):
        """Return the errors of `load_spec_file` and of the API server, each None on success."""
        path = tmp_path / "a.yaml"
        path.write_text(yaml.safe_dump(make_round_manifest(**fields)))
        loader_error = server_error = None
        try:
            load_spec_file(path)
        except SpecError as error:
            loader_error = str(error)
        try:
            control_plane.run_kubectl("apply", "--dry-run=server", "-f", path)
        except CommandError as error:
            server_error = str(error)
        return loader_error, server_error

    return get_error_messages


@pytest.mark.parametrize("fields", VALID_SPECS)
def test_loader_and_api_server_accept_valid_spec(validate_spec, fields):
    assert validate_spec(fields) == (None, None)


@pytest.mark.parametrize("fields", INVALID_SPECS, ids=str)
def test_loader_and_api_server_reject_invalid_spec(validate_spec, fields):
    loader_error, server_error = validate_spec(fields)
    assert loader_error
    assert "is invalid" in server_error or "unknown field" in server_error


def test_invalid_specs_violate_every_rule():
    """Fails if a rule is added without a spec that shows the API server to enforce it too."""
    messages = re.findall(r'"message": (".*?"), "rule"', json.dumps(ALRound.model_json_schema()))
    errors = ""
    for fields in INVALID_SPECS:
        with pytest.raises(ValidationError) as error_info:
            ALRound.model_validate(make_round_manifest(**fields))
        errors += str(error_info.value)
    assert len(messages) > 30
    assert {message for message in map(json.loads, messages) if message not in errors} == set()


@pytest.mark.parametrize("fields", RELATIVE_PATH_SPECS, ids=str)
def test_only_api_server_rejects_relative_path(validate_spec, fields):
    loader_error, server_error = validate_spec(fields)
    assert loader_error is None
    assert "must not be a relative path on Kubernetes" in server_error


def test_api_server_accepts_kustomize_example(namespace):
    output = namespace.run_kubectl("apply", "--dry-run=server", "-k", ROOT / "deploy/kustomize")
    assert output.count("alround.alround.io/harbour-") == 2
