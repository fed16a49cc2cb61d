"""From `kubectl apply` to results in MinIO, on real Ray nodes under the fake KubeRay."""

import pytest

from scripts.demo import DEMO
from testkit.servers import get_s3_filesystem, wait_until
from tests.support.kuberay import run_fake_kuberay
from tests.support.operator_factories import make_round_manifest
from tests.support.rounds import TILING, read_round_file, write_labels

SMALL_COMPUTE = {"secrets": ["storage"], "headCpus": 2, "cpusPerWorker": 2, "gpusPerWorker": 2}
SECOND_ROUND = "2" + "x" * 62  # the maximum length, and invalid as the start of a RayJob name
ROUND_TIMEOUT_SECONDS = 240


@pytest.fixture
def spec(namespace, bucket, minio):
    """Spec fields whose archive URI and classes contain shell metacharacters."""
    literals = [f"--from-literal={name}={value}" for name, value in minio.items()]
    namespace.run_kubectl("create", "secret", "generic", "storage", *literals)
    archive_uri = f'{bucket}/it\'s $(id) `id`; "x"'
    for name in "OSBS_029.tif", "SOAP_061.png":
        get_s3_filesystem().pipe(f"{archive_uri}/{name}", (DEMO / "imagery" / name).read_bytes())
    return {
        "project": f"{bucket}/project",
        "archive": {"uri": archive_uri, **TILING},
        "budget": {"tiles": 6},
        "classes": ["tree", "$(exit 1) `id`", "${HOME}"],
        "compute": SMALL_COMPUTE,
    }


def check_first_round_succeeds(namespace, spec):
    namespace.run_kubectl("wait", "--for=condition=Succeeded", "--timeout=60s", "alround/one")
    status = namespace.get_status()
    assert (status["tilesDone"], status["tilesTotal"], status["tilesSelected"]) == (18, 18, 6)
    assert get_s3_filesystem().exists(f"{status['resultURI']}manifest.json")
    assert read_round_file(spec["project"], "one", "manifest.json")["classes"] == spec["classes"]


def check_second_round_succeeds(namespace, project):
    round_reference = f"alround/{SECOND_ROUND}"
    namespace.run_kubectl("wait", "--for=condition=Succeeded", "--timeout=300s", round_reference)
    manifest = read_round_file(project, SECOND_ROUND, "manifest.json")
    assert manifest["tiles_computed"] == 0
    assert manifest["reasons"]["fdsu-ocds"] == 3
    # The holdout has no labels, so `detectorAP` is measured on the folds.
    detector = manifest["detector"]
    assert detector["holdout"] is None
    assert namespace.get_status(SECOND_ROUND)["detectorAP"] == detector["folds_ap50"] > 0


def check_reapplied_round_changes_no_file(namespace, spec):
    files = get_s3_filesystem().find(spec["project"], detail=True)
    namespace.run_kubectl("delete", "alround", "one")
    namespace.apply_round("one", **spec)
    status = namespace.wait_for_reason("Published", "one", ROUND_TIMEOUT_SECONDS)
    assert status["tilesSelected"] == 6
    assert get_s3_filesystem().find(spec["project"], detail=True) == files


@pytest.mark.slow
def test_chained_rounds_survive_operator_and_api_server_restarts(control_plane, namespace, spec):
    project = spec["project"]
    second_spec = spec | {
        "after": "one",
        "labels": [{"uri": f"{project}-labels", "finished": True}],
        "compute": SMALL_COMPUTE | {"labelCheckSeconds": 4},
    }
    with run_fake_kuberay(namespace) as runners:
        with control_plane.run_operator(leaseSeconds=5) as operator:
            namespace.apply_manifests(
                make_round_manifest("one", **spec), make_round_manifest(SECOND_ROUND, **second_spec)
            )
            wait_until(
                lambda: namespace.get_status().get("stage") == "precompute", ROUND_TIMEOUT_SECONDS
            )
            assert namespace.get_status(SECOND_ROUND)["reason"] == "WaitingForPredecessor"
            operator.process.kill()
        control_plane.restart_api_server()
        wait_until(lambda: any(not runner.is_alive() for runner in runners.values()), 300)

        with control_plane.run_operator():
            check_first_round_succeeds(namespace, spec)
            status = namespace.wait_for_reason(
                "WaitingForLabels", SECOND_ROUND, ROUND_TIMEOUT_SECONDS
            )
            assert status["message"].startswith("waiting for labels: 0 of 6")
            write_labels(project, "one", f"{project}-labels/one.json")
            control_plane.restart_api_server()  # this time while the operator is running
            check_second_round_succeeds(namespace, project)
            check_reapplied_round_changes_no_file(namespace, spec)
    # No RayJob while waiting for labels, and a GPU worker only in the attempt that computed tiles.
    started_worker = ["worker" in runner.started_roles for runner in runners.values()]
    assert started_worker == [True, False, False]


def test_status_reports_unschedulable_gpu_worker(control_plane, namespace, spec):
    with control_plane.run_operator(), run_fake_kuberay(namespace):
        namespace.apply_round(**spec | {"compute": SMALL_COMPUTE | {"gpusPerWorker": 8}})
        status = namespace.wait_for_reason("Unschedulable", timeout_seconds=ROUND_TIMEOUT_SECONDS)
        assert "Insufficient nvidia.com/gpu" in status["message"]


def test_status_reports_driver_error_on_existing_cluster(control_plane, namespace, tmp_path):
    container = {
        "name": "ray",
        "image": "shared:test",
        "env": [{"name": "RAY_AUTH_MODE", "value": "disabled"}],
        "resources": {"limits": {"cpu": "2"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    security_context = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    template = {
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [container], "securityContext": security_context},
    }
    cluster = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "shared"}}
    namespace.apply_manifests(cluster | {"spec": {"headGroupSpec": {"template": template}}})
    with control_plane.run_operator(), run_fake_kuberay(namespace) as runners:
        namespace.apply_round(
            project=str(tmp_path), archive={"uri": "/nowhere"}, compute={"rayCluster": "shared"}
        )
        status = namespace.wait_for_reason("BadInput", timeout_seconds=ROUND_TIMEOUT_SECONDS)
    assert status["message"].startswith(
        "spec.archive.uri: found no raster, STAC or table at /nowhere."
    )
    assert len(runners) == 1
