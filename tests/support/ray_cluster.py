"""The Ray cluster of the fault tests: a head with no cores, and workers with one each."""

from contextlib import contextmanager, suppress

import psutil

from testkit.ray_cluster import REPOSITORY_ROOT, LocalCluster, run_nodes_process

WORKER_NODE_COUNT = 2
TASK_TITLE = "ray::_run_task"
ACTOR_TITLE = "ray::ModelActor"


class RayCluster(LocalCluster):
    def find_workers(self, titles=(TASK_TITLE, ACTOR_TITLE)):
        """Map each worker process whose title starts with one of `titles` to its raylet's id."""
        raylet_pid_by_worker = {}
        for raylet_pid in list(self.raylet_pids):
            for process in psutil.Process(raylet_pid).children():
                with suppress(psutil.Error):
                    if " ".join(process.cmdline()).startswith(titles):
                        raylet_pid_by_worker[process] = raylet_pid
        return raylet_pid_by_worker


@contextmanager
def run_ray_cluster(environment):
    """Yield a `RayCluster` whose reader processes load `faulty_reader_site/sitecustomize.py`."""
    python_path = [REPOSITORY_ROOT / "tests/support/faulty_reader_site"]
    with run_nodes_process(environment, python_path) as nodes_process:
        cluster = RayCluster(nodes_process, head_cpu_count=0)
        for _ in range(WORKER_NODE_COUNT):
            cluster.add_node()
        yield cluster
