"""The Helm chart, rendered and installed on a real API server."""

import shutil

import pytest
import yaml

from alround_operator.controllers.round.manifests import build_manifests
from alround_operator.settings import Settings
from alround_specs.compute import Compute
from scripts.generate import ROOT
from testkit.control_plane import (
    CHART_DIRECTORY,
    IMAGE_ARGUMENTS,
    OPERATOR_NAMESPACE,
    RELEASE_ARGUMENTS,
    CommandError,
)
from tests.support.namespace_client import NamespaceClient
from tests.support.operator_factories import POD_SETTINGS, make_round

VALUES = yaml.safe_load((CHART_DIRECTORY / "values.yaml").read_text())


@pytest.fixture(scope="module")
def manifests_by_kind(control_plane):
    monitoring = "--set=serviceMonitor.enabled=true,prometheusRule.enabled=true"
    arguments = [*RELEASE_ARGUMENTS, *IMAGE_ARGUMENTS, monitoring]
    manifests = yaml.safe_load_all(control_plane.run_helm("template", *arguments))
    return {manifest["kind"]: manifest for manifest in manifests if manifest}


@pytest.fixture
def restore_release(control_plane):
    yield
    control_plane.run_helm("upgrade", "--install", *RELEASE_ARGUMENTS, *IMAGE_ARGUMENTS)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "set `image`"),
        ([*IMAGE_ARGUMENTS, "--set", "defaults.gpus=1"], "gpus"),
        ([*IMAGE_ARGUMENTS, "--set", "defaults.workers=-1"], "workers"),
    ],
)
def test_chart_rejects_invalid_values(control_plane, arguments, expected_message):
    with pytest.raises(CommandError, match=expected_message):
        control_plane.run_helm("template", *RELEASE_ARGUMENTS, *arguments)


def test_chart_compute_defaults_equal_model_defaults():
    assert Compute.model_validate(VALUES["defaults"]).model_dump() == Compute().model_dump()


def test_chart_ray_version_equals_settings_default_and_constraint():
    assert VALUES["rayVersion"] == Settings().ray_version
    assert f"ray=={VALUES['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


def test_operator_pod_satisfies_restricted_pod_security(manifests_by_kind, namespace):
    template = manifests_by_kind["Deployment"]["spec"]["template"]
    metadata = template["metadata"] | {"name": "operator"}
    pod = template | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    namespace.run_kubectl("create", "serviceaccount", pod["spec"]["serviceAccountName"])
    namespace.validate_manifests(pod)


def test_service_monitor_selects_operator_pod(manifests_by_kind):
    pod_labels = manifests_by_kind["Deployment"]["spec"]["template"]["metadata"]["labels"]
    service = manifests_by_kind["Service"]
    monitor_selector = manifests_by_kind["ServiceMonitor"]["spec"]["selector"]["matchLabels"]
    assert service["spec"]["selector"].items() <= pod_labels.items()
    assert monitor_selector.items() <= service["metadata"]["labels"].items()


def test_chart_renders_with_reused_values_that_lack_prometheus_rule(control_plane):
    arguments = [*RELEASE_ARGUMENTS, *IMAGE_ARGUMENTS, "--set=prometheusRule=null"]
    assert "PrometheusRule" not in control_plane.run_helm("template", *arguments)


def test_prometheus_rule_contains_alerts_file(manifests_by_kind):
    expected = yaml.safe_load((CHART_DIRECTORY / "files/alerts.yaml").read_text())
    assert manifests_by_kind["PrometheusRule"]["spec"] == expected


@pytest.mark.parametrize(
    "compute",
    [
        {},
        {
            "queue": "gpus",
            "secrets": ["a"],
            "models": {"claim": "m"},
            "tolerations": [{"key": "a"}],
        },
        {"minWorkers": 1, "headPod": POD_SETTINGS, "fallbackWorkerPod": POD_SETTINGS},
    ],
)
def test_manifests_contain_only_fields_in_kuberay_crd(namespace, compute):
    """Validates the manifests directly, since the API server prunes unknown fields on creation."""
    manifests = build_manifests(make_round(namespace.name, compute=compute), Settings(), None)
    namespace.validate_manifests(*manifests)
    job = manifests[-1]
    job["spec"]["rayClusterSpec"]["headGroup"] = {}
    with pytest.raises(CommandError, match="unknown field"):
        namespace.validate_manifests(job)


@pytest.mark.usefixtures("restore_release")
def test_namespaces_value_restricts_operator_without_cluster_role(control_plane, namespace):
    unwatched_namespace = NamespaceClient(control_plane, control_plane.create_namespace())
    namespaces_value = f"--set=namespaces={{{namespace.name}}}"
    control_plane.run_helm("upgrade", *RELEASE_ARGUMENTS, *IMAGE_ARGUMENTS, namespaces_value)
    assert namespace.run_kubectl("get", "clusterrole/alround-operator", "--ignore-not-found") == ""
    assert "alround-ray" in namespace.run_kubectl("get", "networkpolicies")
    with control_plane.run_operator():
        unwatched_namespace.apply_round()
        namespace.apply_round()
        namespace.wait_for_reason("Starting")
        assert unwatched_namespace.get_status() == {"observedGeneration": -1}


@pytest.mark.usefixtures("restore_release")
def test_helm_upgrade_updates_crd(control_plane, tmp_path):
    new_chart = shutil.copytree(CHART_DIRECTORY, tmp_path / "alround")
    crd_path = new_chart / "files/crd.yaml"
    crd_path.write_text(crd_path.read_text().replace("name: Stage\n", "name: Step\n"))
    control_plane.run_helm(
        "upgrade", "alround", new_chart, "--namespace", OPERATOR_NAMESPACE, *IMAGE_ARGUMENTS
    )
    assert '"Step"' in control_plane.run_kubectl("get", "crd/alrounds.alround.io", "-o", "json")


@pytest.mark.usefixtures("restore_release")
def test_helm_uninstall_keeps_rounds(control_plane, namespace):
    namespace.apply_round()
    control_plane.run_helm("uninstall", "alround", "--namespace", OPERATOR_NAMESPACE)
    assert namespace.get_round()["spec"]["budget"]


def test_round_is_blocked_until_kuberay_is_installed(control_plane, namespace, data):
    control_plane.run_kubectl("delete", "crd/rayjobs.ray.io")
    with control_plane.run_operator():
        try:
            namespace.apply_round()
            assert "Install KubeRay" in namespace.wait_for_reason("KubeRayMissing")["message"]
        finally:
            control_plane.run_kubectl("apply", "--server-side", "-f", data / "kuberay")
        namespace.wait_for_reason("Starting")
