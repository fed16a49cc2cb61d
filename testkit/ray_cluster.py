"""A Ray cluster of several nodes on loopback, to which a caller can add nodes, or kill them."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from alround.executor.embedded_ray import LOOPBACK_ENVIRONMENT
from alround_specs.launch import ROLE_LABEL, TASK_ROLE

REPOSITORY_ROOT = Path(__file__).parents[1]
HEAD_OPTIONS = {
    "include_dashboard": False,
    "include_log_monitor": False,
    "no_monitor": True,  # the autoscaler
    "_system_config": {
        # With Ray's defaults, detecting a dead node takes 15 s or more.
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 200,
        # Otherwise concurrent jobs evict each other's idle workers, and a restart takes seconds.
        "num_workers_soft_limit": 4,
    },
}


class LocalCluster:
    """A client of `testkit.ray_nodes`. A node is identified by its raylet's process id."""

    def __init__(self, nodes_process, head_cpu_count, **head_options):
        self._nodes_process = nodes_process
        self._lock = threading.Lock()
        self.raylet_pids = []  # of the worker nodes
        head_options = HEAD_OPTIONS | {"num_cpus": head_cpu_count} | head_options
        self.address, _ = self._send_request(head_options)

    def add_node(self, **options):
        """Start a worker node with Ray's `options`, and return its raylet's process id."""
        _, raylet_pid = self._send_request({"num_cpus": 1} | options)
        self.raylet_pids.append(raylet_pid)
        return raylet_pid

    def kill_node(self, raylet_pid):
        self.raylet_pids.remove(raylet_pid)
        self._send_request(raylet_pid)

    def _send_request(self, request):
        with self._lock:
            print(json.dumps(request), file=self._nodes_process.stdin, flush=True)
            reply = next(line for line in self._nodes_process.stdout if line.startswith("done"))
        _, address, raylet_pid = reply.split()
        return address, int(raylet_pid)


@contextmanager
def run_nodes_process(environment, python_path=()):
    """Yield the process that a `LocalCluster` controls. Its nodes end when the context exits."""
    python_path = [*python_path, REPOSITORY_ROOT, environment.get("PYTHONPATH")]
    # Not under TMPDIR, which can be too long for Ray's Unix sockets.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home_directory:
        overrides = {
            "HOME": home_directory,
            "RAY_TMPDIR": home_directory,
            "REPORTER_UPDATE_INTERVAL_MS": "3600000",  # nothing reads Ray's node metrics
            "PYTHONPATH": os.pathsep.join(str(path) for path in python_path if path),
        }
        with subprocess.Popen(
            [sys.executable, "-m", "testkit.ray_nodes"],
            env=environment | overrides,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as nodes_process:
            yield nodes_process


@contextmanager
def run_local_cluster(cpu_worker_count, cpus_per_node=1):
    """Yield a `LocalCluster` of a head and CPU workers, which are labelled as the operator's are.

    Call it before Ray is imported: it sets the variables with which this process and its children
    connect. The nodes inherit `os.environ`, with a temporary HOME, so set HF_HOME for models.
    """
    os.environ.update(LOOPBACK_ENVIRONMENT)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with run_nodes_process(dict(os.environ)) as nodes_process:
        cluster = LocalCluster(nodes_process, cpus_per_node)
        for _ in range(cpu_worker_count):
            cluster.add_node(num_cpus=cpus_per_node, labels={ROLE_LABEL: TASK_ROLE})
        yield cluster
