"""A warm round on four Ray nodes and on one, with MinIO and 30 ms of request latency."""

import os
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from alround.core.progress import Progress
from alround.core.resources import CpuWorkerGroup
from alround.executor.ray_executor import RayExecutor
from alround.workflows.round import run_round
from benchmarks import nwpu
from benchmarks.targets import report_targets, require_at_least
from testkit import generated, servers
from testkit.factories import make_context
from testkit.proxy import run_proxy
from testkit.ray_cluster import run_local_cluster

NODE_COUNT = 4
DELAY_SECONDS = 0.03
BATCH_SIZE, LABELLED_COUNT = 100, 60


@dataclass(frozen=True)
class NodeReportingTask:
    task: object

    def __call__(self, partition):
        return import_module("ray").get_runtime_context().get_node_id(), self.task(partition)


class RecordingExecutor(RayExecutor):
    """As under the operator, and records the nodes that run each stage's tasks."""

    def __init__(self, address):
        super().__init__(address, None, CpuWorkerGroup(NODE_COUNT - 1, 1))
        self.stage, self.nodes_by_stage = None, defaultdict(set)

    def record_status(self, stage=None, **_):
        self.stage = stage or self.stage

    def map(self, task, partitions):
        for node_id, result in super().map(NodeReportingTask(task), partitions):
            self.nodes_by_stage[self.stage].add(node_id)
            yield result


def run_on_cluster(context, worker_count):
    """Return the round's assignments, and the number of nodes that each stage used."""
    with run_local_cluster(worker_count) as cluster, RecordingExecutor(cluster.address) as executor:
        spec = context.spec.model_copy(update={"project": f"{context.spec.project}-{worker_count}"})
        progress = Progress(executor.record_status)
        context = replace(context, spec=spec, executor=executor, progress=progress)
        start = time.perf_counter()
        manifest, _ = run_round(context)
        seconds = time.perf_counter() - start
    node_counts = {stage: len(nodes) for stage, nodes in executor.nodes_by_stage.items()}
    print(f"{worker_count + 1} node(s): {seconds:.0f} s, {manifest.reasons}, nodes {node_counts}")
    return context.project.read_log()[0].picks, node_counts


def main():
    options = nwpu.parse_options(__doc__, tiles=10_000)
    with tempfile.TemporaryDirectory() as scratch, servers.run_minio(Path(scratch)) as environment:
        os.environ.update(environment)
        bucket = servers.create_bucket()
        context = make_context(
            scratch,
            project=f"{bucket}/project",
            cache=f"{bucket}/cache",
            archive={"uri": f"{bucket}/archive"},
            labels=[{"uri": f"{bucket}/labels.json"}],
            budget={"tiles": BATCH_SIZE},
        )
        with RayExecutor() as executor:
            records = generated.load_real_records(executor, options, Path(scratch))
            scene_indices = range(options.tiles // generated.TILES_PER_SCENE)
            generated.add_scenes(context.resolve_uri(context.spec.archive.uri), scene_indices)
            generated.fill_cache(replace(context, executor=executor), records, LABELLED_COUNT)
        with run_proxy(environment["AWS_ENDPOINT_URL"], DELAY_SECONDS) as proxy:
            os.environ["AWS_ENDPOINT_URL"] = proxy.url
            servers.get_s3_filesystem().clear_instance_cache()
            expected_picks, _ = run_on_cluster(context, 0)
            picks, node_counts = run_on_cluster(context, NODE_COUNT - 1)
    equal_count = sum(a == b for a, b in zip(picks, expected_picks, strict=True))
    report_targets(
        require_at_least("picks that equal those of one node", equal_count, len(picks)),
        *(
            require_at_least(f"nodes used by {stage}", node_counts[stage], NODE_COUNT)
            for stage in ("score", "select", "publish")
        ),
    )


if __name__ == "__main__":
    main()
