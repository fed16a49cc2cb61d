"""A fake of Kueue's webhook and scheduler, for RayJobs."""

from alround_operator.controllers.round.resource import QUEUE_LABEL, RAY_JOB_KIND, WORKLOAD_KIND

NO_QUOTA_MESSAGE = (
    "couldn't assign flavors to pod set workers: "
    "insufficient unused quota for nvidia.com/gpu in flavor default, 1 more needed"
)


class Kueue:
    """Has one LocalQueue, `gpus`. Unsetting `has_quota` preempts the jobs that it admitted."""

    def __init__(self, store):
        self.has_quota = True
        self._store = store

    def reconcile(self, job):
        """Suspend or admit `job`, and return it."""
        queue = job["metadata"]["labels"].get(QUEUE_LABEL)
        phase = job.get("status", {}).get("jobDeploymentStatus")
        if not queue or phase in ("Complete", "Failed", "ValidationFailed"):
            return job
        workload_name = f"rayjob-{job['metadata']['name']}"
        workload = self._store.get_object(WORKLOAD_KIND, workload_name)
        if workload is None:
            labels = {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]}
            manifest = {"metadata": {"name": workload_name, "labels": labels}}
            job = self._set_suspend(job, True)
            self._store.create_child(RAY_JOB_KIND, job, WORKLOAD_KIND, manifest)
            return job
        if queue != "gpus":
            reservation = ("False", "Inadmissible", f"LocalQueue {queue} doesn't exist")
        elif self.has_quota:
            reservation = ("True", "QuotaReserved", "Quota reserved in ClusterQueue gpus")
        else:
            reservation = ("False", "Pending", NO_QUOTA_MESSAGE)
        condition = self._store.build_condition("QuotaReserved", *reservation)
        previous_conditions = workload.get("status", {}).get("conditions", [])
        if [previous["reason"] for previous in previous_conditions] != [condition["reason"]]:
            changes = {"status": {"conditions": [condition]}}
            self._store.client.patch_object(WORKLOAD_KIND, workload, changes)
        return self._set_suspend(job, condition["status"] == "False")

    def _set_suspend(self, job, is_suspended):
        if job["spec"].get("suspend", False) == is_suspended:
            return job
        changes = {"spec": {"suspend": is_suspended or None}}
        return self._store.client.patch_object(RAY_JOB_KIND, job, changes)
