"""A fake of the scheduler and kubelet. A runtime runs the containers.

A runtime has `start_head`, `start_worker`, `start_submitter` and `start_command`. Each returns a
container, which has `stop()`, and `poll()` for its exit code and log, or None while it runs.
"""

import base64

from alround_operator.controllers.round.resource import CLUSTER_LABEL, POD_KIND
from alround_operator.runtime.client import ResourceKind
from tests.support.ray_jobs import get_role

SECRET_KIND = ResourceKind("v1", "Secret")
GPUS_PER_NODE = 2
UNSCHEDULABLE_CONDITION = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "0/2 nodes are available: 2 Insufficient nvidia.com/gpu.",
}


class Kubelet:
    """Pulls only images with the tag `test`. Runs GPU pods on up to `gpu_node_count` nodes."""

    def __init__(self, store, runtime):
        self.gpu_node_count = 100
        self._store = store
        self._runtime = runtime
        self._containers = {}  # by pod uid
        self._started_pods = {}  # by pod uid

    def reconcile(self, pods):
        live_pods = {
            pod["metadata"]["uid"]: pod
            for pod in pods
            if "deletionTimestamp" not in pod["metadata"]
        }
        self._stop_containers(self._containers.keys() - live_pods.keys())
        for pod in live_pods.values():
            if pod["status"].get("phase") not in ("Succeeded", "Failed"):
                self._store.update_status(POD_KIND, pod, **self._run_pod(pod))

    def get_head(self, cluster_name):
        """Return the container of the cluster's head, or None if it is not running."""
        for uid, pod in self._started_pods.items():
            if get_role(pod) == "head" and pod["metadata"]["labels"][CLUSTER_LABEL] == cluster_name:
                return self._containers[uid]
        return None

    def close(self):
        self._stop_containers(set(self._containers))

    def _stop_containers(self, uids):
        for uid in [uid for uid in reversed(self._containers) if uid in uids]:
            del self._started_pods[uid]
            self._containers.pop(uid).stop()

    def _run_pod(self, pod):
        """Start the pod if it can start, and return the status fields to set."""
        uid = pod["metadata"]["uid"]
        if uid not in self._containers and (pending_status := self._start_pod(pod)):
            return pending_status
        result = self._containers[uid].poll()
        if result is None:
            is_reported = pod["status"].get("phase") == "Running"
            return {} if is_reported else _build_status(pod, "Running", {"running": {}})
        exit_code, log = result
        reason = {0: "Completed", 137: "OOMKilled"}.get(exit_code, "Error")
        terminated = {"terminated": {"exitCode": exit_code, "reason": reason}}
        policy = pod["spec"]["containers"][0].get("terminationMessagePolicy")
        if exit_code and policy == "FallbackToLogsOnError":
            terminated["terminated"]["message"] = log[-2048:]
        if pod["spec"].get("restartPolicy") == "Never":
            return _build_status(pod, "Failed" if exit_code else "Succeeded", terminated)
        self._stop_containers({uid})
        self._start_pod(pod)
        return _build_status(pod, "Running", {"running": {}}, restartCount=1, lastState=terminated)

    def _start_pod(self, pod):
        """Return None after starting the pod, or else its pending status."""
        container = pod["spec"]["containers"][0]
        used_node_count = sum(bool(count_gpus(other)) for other in self._started_pods.values())
        is_node_free = used_node_count < self.gpu_node_count
        if count_gpus(pod) > (GPUS_PER_NODE if is_node_free else 0):
            return {"conditions": [UNSCHEDULABLE_CONDITION]}
        if not container["image"].endswith(":test"):
            return _build_waiting_status(pod, "ImagePullBackOff", "Back-off pulling image")
        environment = {}
        for source in container.get("envFrom", []):
            secret = self._store.get_object(SECRET_KIND, name := source["secretRef"]["name"])
            if secret is None:
                message = f'secret "{name}" not found'
                return _build_waiting_status(pod, "CreateContainerConfigError", message)
            for key, value in secret["data"].items():
                environment[key] = base64.b64decode(value).decode()
        environment |= {item["name"]: item.get("value", "") for item in container.get("env", [])}

        metadata, role = pod["metadata"], get_role(pod)
        head = self.get_head(
            (metadata.get("annotations", {}) | metadata["labels"]).get(CLUSTER_LABEL)
        )
        if role == "head":
            started = self._runtime.start_head(pod, environment)
        elif role == "other":
            started = self._runtime.start_command(pod, environment)
        elif head is None:
            return _build_waiting_status(pod, "PodInitializing", "waiting for the head")
        elif role == "submitter":
            started = self._runtime.start_submitter(pod, environment, head)
        else:
            started = self._runtime.start_worker(pod, environment, head)
        self._containers[metadata["uid"]] = started
        self._started_pods[metadata["uid"]] = pod
        return None


class SubmitterContainer:
    """Runs until its Ray job ends, and fails if its head is lost."""

    def __init__(self, head, job_name):
        self._head = head
        self._job_name = job_name

    def poll(self):
        ray_job = not self._head.is_stopped and self._head.fetch_job(self._job_name)
        if not ray_job:
            return 1, "cannot reach the Ray job"
        return None if ray_job["status"] in ("PENDING", "RUNNING") else (0, "")

    def stop(self):
        """The driver continues without its submitter."""


def count_gpus(pod):
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    return int(limits.get("nvidia.com/gpu", 0))


def _build_waiting_status(pod, reason, message):
    return _build_status(pod, "Pending", {"waiting": {"reason": reason, "message": message}})


def _build_status(pod, phase, state, **fields):
    container = pod["spec"]["containers"][0]
    status = {"name": container["name"], "image": container["image"], "imageID": "", "state": state}
    status |= {"ready": "running" in state, "restartCount": 0, "lastState": {}, **fields}
    return {"phase": phase, "conditions": None, "containerStatuses": [status]}
