"""A campaign from one `kubectl apply` to its stop, on real Ray nodes under the fake KubeRay."""

from contextlib import suppress

import psutil

from alround_operator.controllers.round.resource import POD_KIND
from scripts.demo import DEMO
from testkit.servers import get_s3_filesystem, wait_until
from tests.support.campaigns import make_campaign_manifest, wait_for_campaign
from tests.support.kuberay import run_fake_kuberay
from tests.support.ray_cluster import ACTOR_TITLE
from tests.support.ray_jobs import get_role
from tests.support.rounds import TILING, read_picked_ids, read_round_file, write_labels

TIMEOUT_SECONDS = 400
ROUND_NAMES = ["trees-1", "trees-2", "trees-3"]
# Small prompt grids and embeddings, since no assertion depends on the detector's quality.
ROUND_FIELDS = {
    "budget": {"tiles": 3, "total": 8},
    "classes": ["tree"],
    "holdout": {"share": 0},
    "saSource": {"grids": [{"points": 16, "window": 16}]},
    "embedding": {"size": 112},
    "compute": {"secrets": ["storage"], "headCpus": 1, "cpusPerWorker": 1, "labelCheckSeconds": 2},
}


def preempt_worker(namespace):
    """Delete the GPU worker's pod once its model actor has started."""

    def is_actor_running():
        processes = psutil.Process().children(recursive=True)
        with suppress(psutil.Error):
            return any(" ".join(process.cmdline()).startswith(ACTOR_TITLE) for process in processes)

    wait_until(is_actor_running, TIMEOUT_SECONDS)
    client = namespace.control_plane.client
    pods = client.iter_objects(POD_KIND, namespace.name)
    (worker,) = [pod for pod in pods if get_role(pod) == "worker"]
    client.delete_object(POD_KIND, namespace.name, worker["metadata"]["name"])


def wait_for_label_request(namespace, name):
    return wait_for_campaign(namespace, TIMEOUT_SECONDS, round=name, reason="WaitingForLabels")


def test_campaign_spends_budget_despite_preemption_and_operator_restart(
    control_plane, namespace, bucket, minio
):
    literals = [f"--from-literal={name}={value}" for name, value in minio.items()]
    namespace.run_kubectl("create", "secret", "generic", "storage", *literals)
    get_s3_filesystem().put(str(DEMO / "imagery/OSBS_029.tif"), f"{bucket}/archive/OSBS_029.tif")
    project = f"{bucket}/project"
    round_fields = ROUND_FIELDS | {
        "project": project,
        "archive": {"uri": f"{bucket}/archive", **TILING},
        "labels": [{"uri": f"{bucket}/labels", "finished": True}],
    }
    with run_fake_kuberay(namespace) as jobs:
        with control_plane.run_operator(leaseSeconds=5) as operator:
            namespace.apply_manifests(make_campaign_manifest(round_fields=round_fields))
            preempt_worker(namespace)
            assert "0 of 3" in wait_for_label_request(namespace, "trees-2")["message"]
            labels = f'{{namespace="{namespace.name}",round="trees-1"}}'
            assert operator.read_metric(f"alround_round_tiles_per_second{labels}") > 0
            operator.process.kill()
        write_labels(project, "trees-1", f"{bucket}/labels/1.json")
        with control_plane.run_operator():
            wait_for_label_request(namespace, "trees-3")
            write_labels(project, "trees-2", f"{bucket}/labels/2.json")
            status = wait_for_campaign(namespace, TIMEOUT_SECONDS, state="Succeeded")

    assert status["reason"] == "BudgetSpent"
    results = [(r["name"], r["tilesLabelled"], r["tilesSelected"]) for r in status["rounds"]]
    assert results == [("trees-1", 0, 3), ("trees-2", 3, 3), ("trees-3", 6, 2)]
    detector = read_round_file(project, "trees-3", "manifest.json")["detector"]
    assert status["detectorAP"] == detector["folds_ap50"]
    assert len({tile_id for name in ROUND_NAMES for tile_id in read_picked_ids(project, name)}) == 8
    # One RayJob for each round. The first had the preempted worker and its replacement.
    assert [job.started_roles.count("worker") for job in jobs.values()] == [2, 0, 0]
