"""Workers, a node and the driver are killed in the passes over a large archive's partitions."""

import signal
import threading
from contextlib import suppress

import numpy as np
import psutil
import pytest

from alround.compute.partitions import MIN_GROUP_SIZE
from testkit import generated
from testkit.factories import make_context, make_proposals
from testkit.models import LIGHT
from testkit.servers import create_bucket, get_s3_filesystem, wait_until

SCENE_COUNT = MIN_GROUP_SIZE // generated.TILES_PER_SCENE + 1  # so that workers run every pass
RECORD_COUNT = 300
WORK_DIRECTORIES = ["shards", "scores", "winners"]


@pytest.fixture(scope="module")
def create_large_driver(create_driver, tmp_path_factory):
    """The archive and its cache are on a disk, and each driver's project is in the bucket."""
    directory, bucket = tmp_path_factory.mktemp("large"), create_bucket()
    fields = {"archive": {"uri": str(directory / "archive")}, "cache": str(directory / "cache")}
    context = make_context(directory, **LIGHT | fields)
    embeddings = np.random.default_rng(0).normal(size=(RECORD_COUNT, 1, 16))
    proposals = [make_proposals([[0, 0, 50, 50]], embeddings=vectors) for vectors in embeddings]
    generated.add_scenes(context.resolve_uri("archive"), range(SCENE_COUNT))
    generated.fill_cache(context, generated.build_records(directory, proposals), 0)
    return lambda project: create_driver(
        bucket=bucket, project=f"{bucket}/{project}", labels=[], **fields
    )


def test_round_survives_losses_in_each_pass_and_keeps_finished_partitions(
    create_large_driver, cluster, inject_fault
):
    expected_driver, driver = create_large_driver("expected"), create_large_driver("faulty")
    expected_driver.run_process()
    scores_uri = f"{driver.project}/work/one/scores"
    written_paths, losses, lock = [], {}, threading.Lock()

    def inject_loss(method, path):
        directory = path.split("/")[-2]
        if method != "PUT" or directory not in WORK_DIRECTORIES:
            return
        with lock:
            written_paths.append(path)
            if directory not in losses and (workers := cluster.find_workers()):
                worker, raylet_pid = workers.popitem()
                losses[directory] = "node" if directory == "winners" else "worker"
                if directory == "winners":
                    cluster.kill_node(raylet_pid)
                    cluster.add_node()
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            elif "driver" not in losses and sum("/scores/" in each for each in written_paths) > 20:
                losses["driver"] = directory
                driver.kill_process()

    with inject_fault(inject_loss):
        driver.run_process(-signal.SIGKILL)
        wait_until(lambda: not cluster.find_workers(), 120)
        finished_paths = {f"/{path}" for path in get_s3_filesystem().ls(scores_uri)}
        written_paths.clear()
        driver.run_process()
    with lock:  # a node may still be starting
        assert losses == {
            "shards": "worker",
            "scores": "worker",
            "winners": "node",
            "driver": "scores",
        }
    assert len(finished_paths) > 15
    assert finished_paths.isdisjoint(written_paths)
    assert any("/scores/" in path for path in written_paths)
    assert driver.read_result() == expected_driver.read_result()
