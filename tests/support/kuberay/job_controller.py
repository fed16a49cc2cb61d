"""A fake of KubeRay's RayJob controller."""

import copy
import json
from dataclasses import dataclass, field
from datetime import datetime

import yaml

from alround_operator.controllers.round.job_status import is_batch_job_finished
from alround_operator.controllers.round.resource import (
    CLUSTER_LABEL,
    JOB_KIND,
    RAY_CLUSTER_KIND,
    RAY_JOB_KIND,
)
from tests.support.ray_jobs import find_validation_errors

STATUS_CHECK_TIMEOUT_SECONDS = 300
FINISHED_PHASES = ("Complete", "Failed", "ValidationFailed")
FINISHED_JOB_STATUSES = ("SUCCEEDED", "FAILED", "STOPPED")


@dataclass
class JobRecord:
    name: str
    started_roles: list = field(default_factory=list)  # of its own cluster's pods, in order
    cluster_count: int = 0
    is_finished: bool = False

    def is_alive(self):
        return not self.is_finished


class RayJobController:
    """Unsetting `can_reach_heads` has the effect of a NetworkPolicy that excludes KubeRay."""

    def __init__(self, store, kubelet):
        self.records = {}
        self.can_reach_heads = True
        self._store = store
        self._kubelet = kubelet

    def reconcile(self, job):
        metadata, spec, status = job["metadata"], job["spec"], job.get("status", {})
        record = self.records.setdefault(metadata["uid"], JobRecord(metadata["name"]))
        phase = status.get("jobDeploymentStatus")
        record.is_finished = phase in FINISHED_PHASES
        if record.is_finished:
            # Neither the submitter nor a driver on an existing cluster is stopped.
            if spec.get("shutdownAfterJobFinishes") and status.get("rayClusterName"):
                self._store.delete_object(RAY_CLUSTER_KIND, status["rayClusterName"])
            return
        if not phase:
            changes = self._initialise_job(job, record)
        elif phase == "Suspended":  # `startTime` keeps its old value until the next step
            changes = {} if spec.get("suspend") else {"jobDeploymentStatus": None}
        elif phase == "Suspending":
            changes = self._release_resources(job)
        elif spec.get("suspend"):
            changes = {"jobDeploymentStatus": "Suspending"}
        elif self._get_age_seconds(status["startTime"]) > spec["activeDeadlineSeconds"]:
            changes = _build_failure("DeadlineExceeded", "passed the activeDeadlineSeconds")
        elif phase == "Initializing":
            changes = self._start_cluster(job)
        else:
            changes = self._poll_driver(job)
        self._store.update_status(RAY_JOB_KIND, job, **changes)

    def _initialise_job(self, job, record):
        if errors := find_validation_errors(job):
            return {"jobDeploymentStatus": "ValidationFailed", "message": ", ".join(errors)}
        record.cluster_count += 1
        new_cluster_name = f"{record.name}-{job['metadata']['uid'][-4:]}{record.cluster_count}"
        selector = job["spec"].get("clusterSelector", {})
        return {
            "jobDeploymentStatus": "Initializing",
            "startTime": self._store.get_timestamp(),
            "rayClusterName": selector.get(CLUSTER_LABEL, new_cluster_name),
        }

    def _release_resources(self, job):
        children = [
            (RAY_CLUSTER_KIND, job["status"]["rayClusterName"]),
            (JOB_KIND, job["metadata"]["name"]),
        ]
        if remaining := [child for child in children if self._store.get_object(*child)]:
            self._store.delete_object(*remaining[0])
            return {}
        cleared_fields = ["rayClusterName", "rayClusterStatus", "jobStatus", "message"]
        cleared_fields.append("jobStatusCheckFailureStartTime")
        return dict.fromkeys(cleared_fields) | {"jobDeploymentStatus": "Suspended"}

    def _start_cluster(self, job):
        """The job is submitted only when the head and every initial worker are ready."""
        cluster_name = job["status"]["rayClusterName"]
        cluster = self._store.get_object(RAY_CLUSTER_KIND, cluster_name)
        if cluster is None:
            manifest = {"metadata": {"name": cluster_name}, "spec": job["spec"]["rayClusterSpec"]}
            self._store.create_child(RAY_JOB_KIND, job, RAY_CLUSTER_KIND, manifest)
            return {}
        changes = _copy_cluster_status(cluster)
        if cluster.get("status", {}).get("state") == "ready":
            self._store.create_child(RAY_JOB_KIND, job, JOB_KIND, _build_submitter_job(job))
            changes["jobDeploymentStatus"] = "Running"
        return changes

    def _poll_driver(self, job):
        status = job["status"]
        failure_time = status.get("jobStatusCheckFailureStartTime")
        if failure_time and self._get_age_seconds(failure_time) > STATUS_CHECK_TIMEOUT_SECONDS:
            return _build_failure("JobStatusCheckTimeoutExceeded", "exceeded timeout of 300s")
        submitter = self._store.get_object(JOB_KIND, job["metadata"]["name"])
        if is_batch_job_finished(submitter) and not submitter["status"].get("succeeded"):
            return _build_failure("SubmissionFailed", "Job has reached the specified backoff limit")
        head = self._kubelet.get_head(status["rayClusterName"])
        if not (head and self.can_reach_heads):
            return {"jobStatusCheckFailureStartTime": failure_time or self._store.get_timestamp()}
        ray_job = head.fetch_job(job["metadata"]["name"])
        if ray_job is None:
            return {}
        changes = {
            **_copy_cluster_status(
                self._store.get_object(RAY_CLUSTER_KIND, status["rayClusterName"])
            ),
            "jobStatusCheckFailureStartTime": None,
            "jobStatus": ray_job["status"],
            "message": ray_job["message"],
        }
        if status.get("jobStatus") not in FINISHED_JOB_STATUSES or not is_batch_job_finished(
            submitter
        ):
            return changes
        if ray_job["status"] == "FAILED":
            return changes | _build_failure("AppFailed", ray_job["message"])
        return changes | {"jobDeploymentStatus": "Complete"}

    def _get_age_seconds(self, timestamp):
        return (self._store.get_time() - datetime.fromisoformat(timestamp)).total_seconds()


def _build_failure(reason, message):
    return {"jobDeploymentStatus": "Failed", "reason": reason, "message": message}


def _copy_cluster_status(cluster):
    return {"rayClusterStatus": {"conditions": cluster.get("status", {}).get("conditions", [])}}


def _build_submitter_job(job):
    spec, name = job["spec"], job["metadata"]["name"]
    # As in KubeRay: double-quoted JSON, then the unquoted entrypoint, all interpreted by bash.
    runtime_json = json.dumps(json.dumps(yaml.safe_load(spec["runtimeEnvYAML"])))
    script = (
        f"ray job submit --address $RAY_DASHBOARD_ADDRESS --no-wait --submission-id {name} "
        f"--runtime-env-json {runtime_json} -- {spec['entrypoint']}"
    )
    template = copy.deepcopy(spec["submitterPodTemplate"])
    template["spec"]["containers"][0]["command"] = ["bash", "-c", script]
    annotations = template["metadata"].setdefault("annotations", {})
    annotations[CLUSTER_LABEL] = job["status"]["rayClusterName"]  # the fake's service discovery
    backoff_limit = spec.get("submitterConfig", {}).get("backoffLimit", 2)
    return {
        "metadata": {"name": name},
        "spec": {"template": template, "backoffLimit": backoff_limit},
    }
