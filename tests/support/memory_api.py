"""An in-memory API server for one namespace, with a garbage collector and a Job controller.

It has `KubernetesClient`'s methods and a simulated clock, so that a test can run hours of events.
"""

import json
from collections import defaultdict
from datetime import datetime, timedelta
from itertools import count

from alround_operator.controllers.round.job_status import is_batch_job_finished
from alround_operator.controllers.round.resource import JOB_KIND, POD_KIND
from alround_operator.runtime.client import ApiError, ResourceKind, format_timestamp
from tests.support.kuberay.objects import ObjectStore

GRACE_PERIOD = timedelta(seconds=30)


class MemoryApi:
    def __init__(self, now):
        self.now = self.last_write_time = now
        self._objects = defaultdict(dict)  # kind -> name -> object
        self._serial_numbers = count()
        self._pod_uids_by_job = defaultdict(set)
        self._store = ObjectStore(self, "team", lambda: self.now)

    def get_object(self, kind, namespace, name):
        return _copy(self._objects[kind].get(name))

    def iter_objects(self, kind, namespace):
        return _copy(list(self._objects[kind].values()))

    def list_cached_objects(self, kind, namespace, label_selector):
        label = tuple(label_selector.split("="))
        objects = self._objects[kind].values()
        return _copy([item for item in objects if label in item["metadata"]["labels"].items()])

    def list_objects_by_field(self, kind, namespace, field_selector):
        return []  # the Job controller records no Event, since no pod is refused

    def create_object(self, manifest):
        kind = ResourceKind(manifest["apiVersion"], manifest["kind"])
        resource = {"status": {"phase": "Pending"} if kind == POD_KIND else {}, **_copy(manifest)}
        metadata, serial = resource["metadata"], f"{next(self._serial_numbers):05}"
        name = metadata.setdefault("name", metadata.get("generateName", "") + serial)
        if name in self._objects[kind]:
            return None
        metadata |= {"uid": serial, "resourceVersion": serial, "generation": 1}
        metadata |= {"creationTimestamp": format_timestamp(self.now)}
        metadata.setdefault("labels", {})
        self._objects[kind][name], self.last_write_time = resource, self.now
        return _copy(resource)

    def patch_object(self, kind, original, changes, subresource=""):
        resource = self._objects[kind].get(original["metadata"]["name"])
        if resource is None:
            raise ApiError(404, "not found")
        if resource["metadata"]["resourceVersion"] != original["metadata"]["resourceVersion"]:
            raise ApiError(409, "conflict")
        _apply_merge_patch(resource, _copy(changes))
        self.last_write_time = self.now
        resource["metadata"]["resourceVersion"] = str(next(self._serial_numbers))
        resource["metadata"]["generation"] += "spec" in changes
        return _copy(resource)

    def delete_object(self, kind, namespace, name):
        resource = self._objects[kind].get(name)
        if resource is None or "deletionTimestamp" in resource["metadata"]:
            return
        self.last_write_time = self.now
        if kind == POD_KIND and resource["status"]["phase"] == "Running":
            resource["metadata"]["deletionTimestamp"] = format_timestamp(self.now + GRACE_PERIOD)
        else:
            del self._objects[kind][name]

    def run_controllers(self):
        """Run the garbage collector for one level of owners, and the Job controller."""
        resources = [
            (kind, item) for kind in self._objects for item in self._objects[kind].values()
        ]
        uids = {resource["metadata"]["uid"] for _, resource in resources}
        for kind, resource in resources:
            metadata = resource["metadata"]
            if timestamp := metadata.get("deletionTimestamp"):
                if datetime.fromisoformat(timestamp) <= self.now:
                    del self._objects[kind][metadata["name"]]
            elif any(owner["uid"] not in uids for owner in metadata.get("ownerReferences", [])):
                self.delete_object(kind, None, metadata["name"])
        for job in self.iter_objects(JOB_KIND, None):
            if not is_batch_job_finished(job):
                self._reconcile_job(job)

    def _reconcile_job(self, job):
        name, pod_uids = job["metadata"]["name"], self._pod_uids_by_job[job["metadata"]["uid"]]
        phases = [
            pod["status"]["phase"]
            for pod in self._objects[POD_KIND].values()
            if pod["metadata"]["uid"] in pod_uids and "deletionTimestamp" not in pod["metadata"]
        ]
        if "Succeeded" in phases:
            condition = self._store.build_condition("Complete", "True", "CompletionsReached", "")
            self._store.update_status(JOB_KIND, job, succeeded=1, conditions=[condition])
        elif "Pending" in phases or "Running" in phases:
            return
        elif len(pod_uids) > job["spec"]["backoffLimit"]:
            condition = self._store.build_condition("Failed", "True", "BackoffLimitExceeded", "")
            self._store.update_status(JOB_KIND, job, conditions=[condition])
        else:
            manifest = job["spec"]["template"]
            manifest["metadata"]["generateName"] = f"{name}-"
            manifest["metadata"]["labels"]["job-name"] = name
            pod = self._store.create_child(JOB_KIND, job, POD_KIND, manifest)
            pod_uids.add(pod["metadata"]["uid"])


def _copy(value):
    return json.loads(json.dumps(value))


def _apply_merge_patch(target, changes):
    for key, value in changes.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            _apply_merge_patch(target.setdefault(key, {}), value)
        else:
            target[key] = value
