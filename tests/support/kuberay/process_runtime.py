"""Runs containers as processes: real Ray nodes, `ray job submit`, and a pod's own command.

GPUs are logical resources only.
"""

import json
import os
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from urllib.error import HTTPError

from huggingface_hub.constants import HF_HOME

from alround_specs.launch import ROLE_LABEL, WORKER_RESOURCE
from testkit.ray_cluster import LocalCluster, run_nodes_process
from testkit.servers import find_free_port, run_process, wait_until
from tests.support.kuberay.kubelet import SubmitterContainer, count_gpus

# tests/conftest.py sets these. Without the last two, other processes can starve Ray's workers.
INHERITED_VARIABLES = (
    "HF_HUB_OFFLINE",
    "AWS_EC2_METADATA_DISABLED",
    "OMP_WAIT_POLICY",
    "RAY_worker_niceness",
)


class ProcessRuntime:
    def __init__(self, namespace):
        self._namespace = namespace
        self._control_plane = namespace.control_plane

    def start_head(self, pod, environment):
        return HeadContainer(pod, self._build_environment(pod, environment))

    def start_worker(self, pod, environment, head):
        return WorkerContainer(pod, self._build_environment(pod, environment), head)

    def start_submitter(self, pod, environment, head):
        job_name = pod["metadata"]["labels"]["job-name"]
        if head.fetch_job(job_name) is None:
            submission = self.start_command(pod, environment | head.client_environment)
            wait_until(submission.poll, 120)
            submission.stop()
        return SubmitterContainer(head, job_name)

    def start_command(self, pod, environment):
        log_path = self._control_plane.directory / f"{pod['metadata']['name']}.log"
        command = pod["spec"]["containers"][0]["command"]
        return CommandContainer(command, self._build_environment(pod, environment), log_path)

    def _build_environment(self, pod, environment):
        """Add the variables that the image would set. Storage settings come only from Secrets."""
        environment = {
            **{name: os.environ[name] for name in INHERITED_VARIABLES},
            "HF_HOME": HF_HOME,
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),  # a checkout that is not installed
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
            "ALROUND_DEVICE": "cpu",
            **environment,
        }
        if pod["spec"].get("automountServiceAccountToken", True):
            account = (self._namespace.name, pod["spec"]["serviceAccountName"])
            environment["KUBECONFIG"] = str(self._control_plane.create_kubeconfig(*account))
        return environment


class CommandContainer(ExitStack):
    def __init__(self, command, environment, log_path):
        super().__init__()
        self._log_path = log_path
        environment = environment | {"HOME": str(log_path.parent)}
        self._process = self.enter_context(run_process(command, log_path, env=environment))

    def poll(self):
        exit_code = self._process.poll()
        return None if exit_code is None else (exit_code, self._log_path.read_text())

    def stop(self):
        self.close()


class HeadContainer(ExitStack):
    def __init__(self, pod, environment):
        super().__init__()
        self.is_stopped = False
        port = find_free_port()
        self._url = f"http://127.0.0.1:{port}"
        self.client_environment = {
            "RAY_DASHBOARD_ADDRESS": self._url,
            **{name: value for name, value in environment.items() if name.startswith("RAY_AUTH_")},
        }
        nodes_process = self.enter_context(run_nodes_process(environment))
        dashboard_options = {"include_dashboard": True, "dashboard_port": port}
        self.cluster = LocalCluster(nodes_process, _count_cpus(pod), **dashboard_options)
        wait_until(lambda: self._fetch_json("/api/version"), 120)

    def fetch_job(self, job_name):
        """Return the Ray job's `status` and `message`, or None if it has not been submitted."""
        try:
            return self._fetch_json(f"/api/jobs/{job_name}")
        except HTTPError as error:
            if error.code != 404:
                raise
            return None

    def count_requested_workers(self):
        """Return 1 if an actor is waiting for a GPU. One worker is enough for any test."""
        actors = self._fetch_json("/api/v0/actors?detail=1")["data"]["result"]["result"]
        pending_actors = [actor for actor in actors if actor["state"] == "PENDING_CREATION"]
        return int(any(actor["required_resources"].get("GPU") for actor in pending_actors))

    def poll(self):
        return None

    def stop(self):
        self.is_stopped = True
        self.close()

    def _fetch_json(self, path):
        token = self.client_environment.get("RAY_AUTH_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return json.load(
            urllib.request.urlopen(urllib.request.Request(self._url + path, None, headers))
        )


class WorkerContainer:
    def __init__(self, pod, environment, head):
        self._head = head
        role = pod["metadata"]["labels"].get(ROLE_LABEL)
        self._raylet_pid = head.cluster.add_node(
            num_cpus=_count_cpus(pod),
            num_gpus=count_gpus(pod),
            labels={ROLE_LABEL: role} if role else {},
            resources={WORKER_RESOURCE: 1},
            environment=environment,
        )

    def poll(self):
        return None

    def stop(self):
        if not self._head.is_stopped:
            self._head.cluster.kill_node(self._raylet_pid)


def _count_cpus(pod):
    return int(pod["spec"]["containers"][0]["resources"]["limits"]["cpu"])
