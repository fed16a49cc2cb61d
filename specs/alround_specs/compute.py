"""`spec.compute`: the Kubernetes job that runs a round.

There is deliberately no pod template. Every reference is an unqualified name, which resolves only
in the round's namespace, and no field can request privileges or a host path.
"""

from typing import Annotated

from pydantic import Field

from alround_specs.fields import ObjectName, StrictModel, ValidationRule
from alround_specs.kubernetes_labels import LabelSelector
from alround_specs.pod_settings import PodSettings, Toleration

Memory = Annotated[str, Field(max_length=16, pattern=r"^[1-9][0-9]*(Mi|Gi|M|G)$")]
DEFAULT_WORKER_COUNT = 1

# The fields that configure pods, which an existing RayCluster already defines.
POD_FIELDS = (
    "serviceAccountName",
    "secrets",
    "volumes",
    "models",
    "queue",
    "nodeSelector",
    "tolerations",
    "headPod",
    "workerPod",
    "fallbackWorkerPod",
    "cpuWorkerPod",
)
_HAS_POD_FIELD_CEL = " || ".join(f"has(self.{field})" for field in POD_FIELDS)
_BYTES_BY_UNIT = {"Mi": 1 << 20, "Gi": 1 << 30, "M": 10**6, "G": 10**9}


def parse_memory(memory: str) -> int:
    """Return the number of bytes in a `Memory` value."""
    digits = memory.rstrip("MGi")
    return int(digits) * _BYTES_BY_UNIT[memory.removeprefix(digits)]


class Volume(StrictModel):
    claim: ObjectName
    """A PersistentVolumeClaim that multiple nodes can mount concurrently."""
    mount_path: str = Field(max_length=256, pattern=r"^/[^:]+$")
    """The mount path in the pods."""
    read_only: bool = False
    """Whether to mount the volume read-only."""


class Models(StrictModel):
    claim: ObjectName | None = None
    """A PersistentVolumeClaim that contains a Hugging Face cache (an `HF_HOME` directory)."""
    mirror: str | None = Field(default=None, max_length=256, pattern=r"^https?://[^@?\s]+$")
    """The URL of a Hugging Face mirror. If it needs a token, set `HF_TOKEN` in a Secret."""
    offline: bool = False
    """If true, models are loaded only from the cache."""


class Compute(StrictModel):
    image: str | None = Field(default=None, max_length=512, pattern=r"^\S+$")
    """The container image of the pods: the Dockerfile's `jobs` target."""
    image_pull_secrets: list[ObjectName] = Field(default=[], max_length=16)
    """Secrets for pulling the image."""
    workers: int = Field(default=DEFAULT_WORKER_COUNT, ge=0, le=1000)
    """The maximum number of worker pods, which run the models. A round that sets 0 runs all stages
    on the head pod, unless it also sets `cpuWorkers`."""
    min_workers: int = Field(default=0, ge=0, le=1000)
    """The number of workers that run for the entire round. The others run only while tiles are
    being computed. Above 1, it requires `workers` to be set too."""
    gpus_per_worker: int = Field(default=1, ge=0, le=16)
    """The number of NVIDIA GPUs per worker."""
    cpus_per_worker: int = Field(default=4, ge=1, le=256)
    """The number of CPU cores per worker. A worker gets at least one core per GPU."""
    memory_per_worker: Memory = "16Gi"
    """The memory request and limit of each worker."""
    cpu_workers: int = Field(default=20, ge=0, le=1000)
    """The maximum number of CPU workers: additional pods for the stages that need no GPU. They
    start only for a step that would take the head pod several minutes. Ignored with `queue`."""
    cpu_worker_cpus: int = Field(default=4, ge=1, le=256)
    """The number of CPU cores of each CPU worker. Each core runs one task."""
    cpu_worker_memory: Memory = "16Gi"
    """The memory request and limit of each CPU worker."""
    head_cpus: int = Field(default=4, ge=1, le=256)
    """The number of CPU cores of the head pod, which runs the driver and, with the CPU workers, the
    stages that need no GPU."""
    head_memory: Memory = "16Gi"
    """The memory request and limit of the head pod."""
    head_pod: PodSettings = PodSettings()
    """The settings of the head pod, and of the pod that checks for labels."""
    submitter_pod: PodSettings = PodSettings()
    """The settings of the pod that submits the Ray job. The fields are those of `headPod`."""
    worker_pod: PodSettings = PodSettings()
    """The settings of the worker pods. The fields are those of `headPod`."""
    fallback_worker_pod: PodSettings | None = None
    """If set, a worker that has not started within `fallbackSeconds` is replaced by one with these
    settings instead of `workerPod`'s, for example on an on-demand node. Ignored with `queue`."""
    fallback_seconds: int = Field(default=600, ge=1, le=86_400)
    """With `fallbackWorkerPod`: the timeout for any worker to start. It must exceed the time to
    provision a node and pull the image."""
    cpu_worker_pod: PodSettings = PodSettings()
    """The settings of the CPU workers. The fields are those of `headPod`."""
    node_selector: LabelSelector = Field(default={})
    """Added to `workerPod.nodeSelector`."""
    tolerations: list[Toleration] = Field(default=[], max_length=32)
    """Added to `workerPod.tolerations`."""
    service_account_name: ObjectName | None = None
    """The service account of the pods, for cloud identity. By default, the operator creates one for
    the round."""
    secrets: list[ObjectName] = Field(default=[], max_length=16)
    """Secrets whose keys become environment variables, such as `AWS_ACCESS_KEY_ID`."""
    volumes: list[Volume] = Field(default=[], max_length=16)
    """Volumes to mount, for an archive or a project that is a filesystem path."""
    fs_group: int | None = Field(default=None, ge=1, le=2**31 - 1)
    """The group ID to which Kubernetes grants write access to the volumes."""
    models: Models = Models()
    """The source of model weights, for a cluster that cannot reach Hugging Face."""
    queue: Annotated[ObjectName, Field(max_length=63)] | None = None
    """A Kueue LocalQueue. A queued round does not autoscale: all its workers are admitted
    together."""
    ray_cluster: ObjectName | None = None
    """An existing RayCluster to run on, instead of creating one. It must have alround installed."""
    start_deadline_seconds: int = Field(default=1800, ge=1, le=86_400)
    """The timeout for an attempt's head pod, submitter or first worker to start."""
    deadline_seconds: int = Field(default=172_800, ge=1, le=2_592_000)
    """The timeout for one attempt."""
    retries: int = Field(default=3, ge=0, le=100)
    """The maximum number of retries after a lost head pod, a crash or a start timeout. An invalid
    spec or input is never retried."""
    retry_seconds: int = Field(default=30, ge=1, le=3600)
    """The delay before the first retry. It doubles with each retry, up to one hour."""
    label_check_seconds: int = Field(default=900, ge=1, le=86_400)
    """The interval at which a round that is waiting for labels checks for them."""
    label_check_memory: Memory = "2Gi"
    """The memory request and limit of the pod that checks for labels."""

    rules = (
        ValidationRule(
            f"minWorkers must be at most workers, which is {DEFAULT_WORKER_COUNT} unless it is set",
            f"self.?minWorkers.orValue(0) <= self.?workers.orValue({DEFAULT_WORKER_COUNT})",
            lambda self: self.min_workers <= self.workers,
        ),
        ValidationRule(
            f"rayCluster defines its pods, so remove {', '.join(POD_FIELDS)}",
            f"!has(self.rayCluster) || !({_HAS_POD_FIELD_CEL})",
            lambda self: (
                not (self.ray_cluster and self.model_dump(exclude_unset=True).keys() & POD_FIELDS)
            ),
        ),
    )
