"""Cores and GPUs, as an executor allocates them."""

from typing import NamedTuple


class Capacity(NamedTuple):
    """How many model actors a cluster can run, and what each reserves."""

    actor_count: int
    cpus_per_actor: int
    gpus_per_actor: int
    bytes_per_actor: int = 0


class CpuWorkerGroup(NamedTuple):
    """Nodes for tasks, which an autoscaler starts on request."""

    max_worker_count: int
    cpus_per_worker: int


class ActorResources(NamedTuple):
    """What one running actor may use."""

    cpu_count: int
    has_gpu: bool
