"""Runs tasks, model actors and training groups on Ray."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, lru_cache
from importlib import import_module
from itertools import chain, islice
from operator import length_hint
from typing import Any

from alround.core.resources import ActorResources, Capacity, CpuWorkerGroup
from alround.errors import AlroundError
from alround.executor.actor_pool import CAPACITY_POLL_SECONDS, ActorPool, ModelActor
from alround.executor.embedded_ray import start_embedded_ray
from alround.executor.interface import Executor, Partition, Request, Result, TrainingTask, Worker
from alround.executor.local_executor import LocalExecutor
from alround.executor.nodes import build_label_selector, list_node_resources
from alround.executor.scaling import CpuWorkerScaler, ExistingClusterScaler, Scaler
from alround.executor.task_window import TaskWindow
from alround.executor.training import run_training_group
from alround_specs.launch import BYTES_PER_ACTOR, TASK_ROLE, WORKER_RESOURCE

GPU_VALIDATION_SECONDS = 60
# Up to this many files are read locally in less time than Ray takes to start.
MAX_LOCAL_FILES = 500
# An actor reads and writes other shards while it computes one. On a GPU, writing a shard can take
# as long as computing the next.
CPU_SHARDS_PER_ACTOR, GPU_SHARDS_PER_ACTOR = 2, 3
# glibc would return every large tensor's pages to the system, and fault them in for the next.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**31 - 1), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


class RayExecutor(ExitStack, Executor):
    """Connects to the Ray at `address`, or starts an embedded one, when it first has work."""

    def __init__(
        self,
        address: str | None = None,
        planned_capacity: Capacity | None = None,
        cpu_workers: CpuWorkerGroup | None = None,
    ) -> None:
        """On demand, a cluster grows to `planned_capacity` for actors, `cpu_workers` for tasks."""
        super().__init__()
        self._address = address
        self._planned_capacity = planned_capacity
        self._scaler: Scaler
        if cpu_workers is None:
            # With a planned capacity and no roles, the only nodes to start are the actors'.
            may_grow = planned_capacity is None
            self._scaler = ExistingClusterScaler(is_embedded=address is None, may_grow=may_grow)
        else:
            self._scaler = CpuWorkerScaler(cpu_workers)

    def map(
        self, task: Callable[[Partition], Result], partitions: Iterable[Partition]
    ) -> Iterator[Result]:
        partition_count = length_hint(partitions)
        partitions = iter(partitions)
        first_partitions = list(islice(partitions, 1))
        if not first_partitions:  # Ray need not start
            return
        partitions = chain(first_partitions, partitions)
        with self._unwrap_errors():
            yield from TaskWindow(task, partitions, partition_count, self._scaler).iter_results()

    def stream(
        self,
        create_worker: Callable[[ActorResources], Worker[Request, Result]],
        partitions: Sequence[Partition],
        build_request: Callable[[Partition, bool], Request],
    ) -> Iterator[Result]:
        capacity = self.get_capacity()
        shards_per_actor = GPU_SHARDS_PER_ACTOR if capacity.gpus_per_actor else CPU_SHARDS_PER_ACTOR
        environment = KEEP_FREED_MEMORY | {"OMP_NUM_THREADS": str(capacity.cpus_per_actor)}
        actor_class = self._ray.remote(
            num_cpus=capacity.cpus_per_actor,
            num_gpus=capacity.gpus_per_actor,
            memory=capacity.bytes_per_actor or None,
            label_selector=build_label_selector(TASK_ROLE),
            max_concurrency=shards_per_actor,
            runtime_env={"env_vars": environment},
        )(ModelActor)
        count_once_per_interval = lru_cache(1)(lambda _: self._count_actor_slots(capacity))
        pool = ActorPool(
            lambda: actor_class.remote(create_worker),
            lambda: count_once_per_interval(time.monotonic() // CAPACITY_POLL_SECONDS),
            partitions,
            shards_per_actor,
        )
        return pool.iter_events(build_request)

    def train(
        self,
        task: TrainingTask,
        max_worker_count: int,
        report_steps: Callable[[int], None],
        validate_gpu: Callable[[], None],
    ) -> None:
        worker_count, cpu_count, gpu_count, memory_bytes = self.get_capacity()
        if not (gpu_count or self._planned_capacity):
            worker_count = 1
            cpu_count = int(max(node.get("CPU", 0) for node in self._list_node_resources()))
        group = Capacity(min(worker_count, max_worker_count), cpu_count, gpu_count, memory_bytes)
        ray = self._ray
        try:
            run_training_group(task, group, report_steps, is_embedded=self._address is None)
        except AlroundError:
            if gpu_count:  # Ray Train starts NCCL before `task`, and NCCL's error names no driver
                validation = ray.remote(num_gpus=1)(validate_gpu).remote()
                with self._unwrap_errors(), suppress(ray.exceptions.GetTimeoutError):
                    ray.get(validation, timeout=GPU_VALIDATION_SECONDS)
            raise

    def reserve_workers(self, worker_count: int) -> None:
        """Request `worker_count` model workers from the autoscaler, until the driver exits."""
        for _ in range(worker_count):
            # One group each, since a group reserves nothing until all its bundles fit.
            self._ray.util.placement_group([{WORKER_RESOURCE: 1}])

    def get_capacity(self) -> Capacity:
        """Return one actor per GPU or, with none, one per core as far as memory allows."""
        if self._planned_capacity:
            return self._planned_capacity
        nodes = self._list_node_resources()
        if gpu_count := int(sum(node.get("GPU", 0) for node in nodes)):
            return Capacity(gpu_count, cpus_per_actor=1, gpus_per_actor=1)
        nodes = [node for node in nodes if node.get("CPU", 0) >= 1]
        cpus_per_actor = 1
        for node in nodes:
            max_actor_count = max(1, int(node["memory"] // BYTES_PER_ACTOR))
            cpus_per_actor = max(cpus_per_actor, -(-int(node["CPU"]) // max_actor_count))
        actor_count = sum(int(node["CPU"]) // cpus_per_actor for node in nodes)
        return Capacity(max(1, actor_count), cpus_per_actor, gpus_per_actor=0)

    def select_for_files(self, file_count: int) -> Executor:
        is_running = self._address or "_ray" in vars(self)
        return self if is_running or file_count > MAX_LOCAL_FILES else LocalExecutor()

    @cached_property
    def _ray(self) -> Any:
        if (ray := sys.modules.get("ray")) and ray.is_initialized():  # by a caller from Python
            return ray
        if self._address is None:
            self.enter_context(start_embedded_ray())
        ray = import_module("ray")
        if self._address is not None:
            try:
                ray.init(self._address, log_to_driver=False, logging_level=logging.CRITICAL)
            except Exception as error:  # Ray raises a plain Exception for some timeouts
                raise AlroundError(f"cannot reach Ray at {self._address}: {error}") from error
            self.callback(ray.shutdown)
        sys.excepthook = sys.__excepthook__
        return ray

    def _count_actor_slots(self, capacity: Capacity) -> int:
        """Return how many actors fit now; at least 1, so that an autoscaler sees a request."""
        if self._planned_capacity:
            return capacity.actor_count
        resource = "GPU" if capacity.gpus_per_actor else "CPU"
        amount = capacity.gpus_per_actor or capacity.cpus_per_actor
        nodes = self._list_node_resources()
        return max(1, sum(int(node.get(resource, 0) // amount) for node in nodes))

    def _list_node_resources(self) -> list[dict[str, float]]:
        """Return the resources of the nodes that may run actors."""
        return list_node_resources(self._ray, TASK_ROLE)

    @contextmanager
    def _unwrap_errors(self) -> Iterator[None]:
        """Re-raise a worker's `AlroundError` without Ray's traceback in its message."""
        exceptions = self._ray.exceptions
        try:
            yield
        except exceptions.RayTaskError as error:
            if isinstance(error.cause, AlroundError):
                raise error.cause from None
            raise
        except exceptions.RayError as error:
            raise AlroundError(f"a Ray worker failed. Run again to resume. {error}") from error
