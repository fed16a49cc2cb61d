"""The driver of a reprocessing round is killed."""

import io
import json
import signal

import pyarrow.parquet as pq

from testkit.servers import get_s3_filesystem, wait_until
from tests.support.round_driver import SCENE_COUNT


def test_finished_partitions_survive_a_killed_driver(
    baseline, create_driver, cluster, inject_fault
):
    filesystem, bucket = get_s3_filesystem(), baseline.bucket
    predictions = [
        {"image_id": f"{index}.png", "category_id": 1, "bbox": [5, 5, 20, 20], "score": 0.9}
        for index in range(SCENE_COUNT)
    ]
    filesystem.pipe(f"{bucket}/predictions.json", json.dumps(predictions).encode())
    driver = create_driver(
        bucket=bucket,
        project=f"{bucket}/reprocessed",
        budget={"tiles": 0},
        labels=[],
        classes=["tree"],
        detector={"type": "predictions", "uri": f"{bucket}/predictions.json"},
    )

    def kill_at_first_file(method, path):
        if method == "PUT" and "/rounds/one/detections/" in path:
            driver.kill_process()

    with inject_fault(kill_at_first_file):
        driver.run_process(-signal.SIGKILL)
    wait_until(lambda: not cluster.find_workers(), 120)
    assert not filesystem.exists(f"{driver.project}/rounds/one/manifest.json")

    driver.run_process()
    record = driver.read_manifest()["detections"]
    assert (record["tiles_processed"], record["tiles_reused"]) == (0, SCENE_COUNT)
    assert record["files_reused"] >= 1
    contents = filesystem.cat(f"{driver.project}/rounds/one/detections/*").values()
    assert (
        sum(pq.read_metadata(io.BytesIO(content)).num_rows for content in contents) == SCENE_COUNT
    )
