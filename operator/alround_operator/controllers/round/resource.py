"""A parsed ALRound, and the kinds, labels and names of the objects that run it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from alround_operator.runtime.client import ResourceKind
from alround_specs.compute import Compute
from alround_specs.crd import API_GROUP, API_VERSION
from alround_specs.round import Spec
from alround_specs.round_resource import ROUND_RESOURCE
from alround_specs.status import Report, Status

ROUND_KIND = ResourceKind(f"{API_GROUP}/{API_VERSION}", ROUND_RESOURCE.kind)
RAY_JOB_KIND = ResourceKind("ray.io/v1", "RayJob")
RAY_CLUSTER_KIND = ResourceKind("ray.io/v1", "RayCluster")
POD_KIND = ResourceKind("v1", "Pod")
JOB_KIND = ResourceKind("batch/v1", "Job")
EVENT_KIND = ResourceKind("v1", "Event")
SERVICE_ACCOUNT_KIND = ResourceKind("v1", "ServiceAccount")
WORKLOAD_KIND = ResourceKind("kueue.x-k8s.io/v1beta2", "Workload")

ROUND_LABEL = f"{API_GROUP}/round"
JOB_LABEL = f"{API_GROUP}/job"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
WORKLOAD_JOB_LABEL = "kueue.x-k8s.io/job-uid"
CLUSTER_LABEL = "ray.io/cluster"

WORKER_GROUP = "workers"
FALLBACK_WORKER_GROUP = "fallback-workers"
CPU_WORKER_GROUP = "cpu-workers"

TERMINAL_STATES = ("Succeeded", "Failed")


@dataclass(frozen=True)
class Round:
    namespace: str
    name: str
    uid: str
    generation: int
    spec: Spec
    compute: Compute  # `spec.compute` with the operator's defaults applied
    stored_status: Status

    @cached_property
    def status(self) -> Status:
        """The status at this generation. A spec edit resets it, unless the round has succeeded."""
        is_current = self.stored_status.observed_generation == self.generation
        if is_current or self.stored_status.state == "Succeeded":
            return self.stored_status
        return Status()

    @property
    def job_name(self) -> str:
        """The current attempt's RayJob name. It is deterministic, which prevents duplicates."""
        return self._derive_name(self.status.attempt)

    @property
    def label_check_name(self) -> str:
        """The name of the Job that checks for labels before the current attempt's RayJob."""
        return self._derive_name(f"labels/{self.status.attempt}")

    @property
    def report(self) -> Report:
        """What the current attempt's driver has reported."""
        return self.status if self.status.ray_job == self.job_name else Report()

    @property
    def needs_label_check(self) -> bool:
        """Whether the current attempt starts with a label check."""
        if self.compute.ray_cluster:  # only its pods have the storage settings
            return False
        if self.status.needs_label_check is None:
            return bool(self.spec.after and self.spec.after_share)
        return self.status.needs_label_check

    @property
    def has_fallback_workers(self) -> bool:
        return bool(self.compute.fallback_worker_pod and not self.compute.queue)

    @property
    def access_name(self) -> str:
        """The name of the service account, role and policy shared by this generation's attempts."""
        return self._derive_name("access")

    @property
    def service_account_name(self) -> str:
        return self.compute.service_account_name or self.access_name

    @property
    def max_cpu_worker_count(self) -> int:
        """The maximum size of the CPU worker group, or 0 if the round has none."""
        own_fields = self.spec.compute.model_fields_set & {"workers", "cpu_workers"}
        is_head_only = own_fields == {"workers"} and not self.compute.workers
        # Kueue admits a fixed size, so it would reserve every CPU worker for the entire round.
        if is_head_only or self.compute.queue or self.compute.ray_cluster:
            return 0
        return self.compute.cpu_workers

    def _derive_name(self, discriminator: int | str) -> str:
        # KubeRay requires at most 47 characters, starting with a letter.
        digest = hashlib.sha256(f"{self.uid}/{self.generation}/{discriminator}".encode())
        stem = self.name if self.name[0].isalpha() else f"r{self.name}"
        return f"{stem[:36].rstrip('-')}-{digest.hexdigest()[:10]}"
