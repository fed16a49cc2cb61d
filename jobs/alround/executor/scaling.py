"""Decides where tasks run, how many are in flight, and when CPU workers are worth starting.

Ray's autoscaler starts a node for any queued task that would fit on it, however short the task is.
So tasks are queued only where that can start no unrequested node.
"""

import logging
from collections import deque
from importlib import import_module
from threading import RLock
from typing import NamedTuple, Protocol

from alround.core.resources import CpuWorkerGroup
from alround.executor.nodes import build_label_selector, list_node_resources
from alround_specs.launch import MODEL_ROLE, ROLE_LABEL, TASK_ROLE

logger = logging.getLogger("alround")

# An estimate for provisioning a cloud node and pulling the image.
NODE_START_SECONDS = 120
# A worker is requested only if it would then be busy for this long.
MIN_BUSY_SECONDS = 60
# With a queue, a core's next task starts without waiting for the driver.
QUEUED_TASKS_PER_CPU = 2
MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 4, 256


class Backlog(NamedTuple):
    """The partitions that are not submitted yet."""

    partition_count: int
    seconds_per_partition: float  # 0 until it is measured


class Placement(NamedTuple):
    label_selector: dict[str, str]
    cpu_count: int  # of the live nodes that match `label_selector`, and at least 1
    max_in_flight: int


class TaskTimer:
    """Estimates a task's duration from its recent runs."""

    def __init__(self) -> None:
        self._worker_ids: set[str] = set()
        self._samples: deque[float] = deque(maxlen=MAX_SAMPLE_COUNT)

    def add_sample(self, worker_id: str, seconds: float) -> None:
        """Ignore each worker process's first run, which includes imports and connections."""
        if worker_id in self._worker_ids:
            self._samples.append(seconds)
        self._worker_ids.add(worker_id)

    def estimate_seconds(self) -> float:
        """Return the mean without the slowest run, which may be a storage retry, or 0."""
        if len(self._samples) < MIN_SAMPLE_COUNT:
            return 0
        return (sum(self._samples) - max(self._samples)) / (len(self._samples) - 1)


def count_additional_cpus(backlog: Backlog, cpu_count: int) -> int:
    """Return how many cores are worth starting for `backlog`, while `cpu_count` work on it."""
    partition_count, seconds = backlog
    if not seconds:
        return 0
    remaining_core_seconds = partition_count * seconds - cpu_count * NODE_START_SECONDS
    # A partition cannot be divided, so each core needs at least one.
    return max(0, int(remaining_core_seconds / max(MIN_BUSY_SECONDS, seconds)) - cpu_count)


class Scaler(Protocol):
    """The scaling policy of one executor. `map_id` identifies one of its concurrent maps."""

    def plan_placement(self, map_id: object, backlog: Backlog) -> Placement:
        """Return the placement for the nodes that are alive now, and request more if needed."""

    def release_workers(self, map_id: object) -> None:
        """Withdraw the map's request, so that the autoscaler can remove idle nodes."""


class ExistingClusterScaler(Scaler):
    """For a cluster whose worker groups are unknown.

    It makes no resource request, since a cluster stores only one and may be shared.
    """

    def __init__(self, *, is_embedded: bool, may_grow: bool) -> None:
        self._is_embedded = is_embedded
        self._may_grow = may_grow

    def plan_placement(self, map_id: object, backlog: Backlog) -> Placement:
        nodes = list_node_resources(import_module("ray"), MODEL_ROLE)
        # At least 1, so that the autoscaler of a cluster with no cores sees a task.
        cpu_count = max(1, _count_cpus(nodes))
        should_grow = self._may_grow and count_additional_cpus(backlog, cpu_count) > 0
        tasks_per_cpu = QUEUED_TASKS_PER_CPU if self._is_embedded or should_grow else 1
        return Placement(build_label_selector(MODEL_ROLE), cpu_count, cpu_count * tasks_per_cpu)

    def release_workers(self, map_id: object) -> None:
        """There is no request to withdraw."""


class CpuWorkerScaler(Scaler):
    """For a cluster that the operator created, in which each group that scales has a role."""

    def __init__(self, group: CpuWorkerGroup) -> None:
        self._group = group
        self._worker_count_by_map: dict[object, int] = {}
        self._requested_count = 0
        self._lock = RLock()  # reentrant, since garbage collection can close a map at any time

    def plan_placement(self, map_id: object, backlog: Backlog) -> Placement:
        max_worker_count, cpus_per_worker = self._group
        ray = import_module("ray")
        nodes = list_node_resources(ray, MODEL_ROLE)
        worker_count = len(nodes) - len(list_node_resources(ray, MODEL_ROLE, TASK_ROLE))
        cpu_count = max(1, _count_cpus(nodes))
        if additional_count := count_additional_cpus(backlog, cpu_count) // cpus_per_worker:
            with self._lock:
                # Never reduced: the backlog shrinks while the requested workers are starting.
                self._worker_count_by_map[map_id] = max(
                    self._worker_count_by_map.get(map_id, 0),
                    # The autoscaler ignores an entire request that exceeds the group's maximum.
                    min(worker_count + additional_count, max_worker_count),
                )
        self._send_request()
        queued_count = cpu_count * QUEUED_TASKS_PER_CPU
        if not worker_count:
            return Placement(build_label_selector(MODEL_ROLE, TASK_ROLE), cpu_count, queued_count)
        is_at_maximum = max(worker_count, self._requested_count) >= max_worker_count
        max_in_flight = queued_count if is_at_maximum else cpu_count
        return Placement(build_label_selector(MODEL_ROLE), cpu_count, max_in_flight)

    def release_workers(self, map_id: object) -> None:
        with self._lock:
            self._worker_count_by_map.pop(map_id, None)
            self._send_request()

    def _send_request(self) -> None:
        ray = import_module("ray")
        with self._lock:
            worker_count = max(self._worker_count_by_map.values(), default=0)
            # Sent even if it is unchanged, because Ray Train periodically overwrites the request.
            if not (worker_count or self._requested_count) or not ray.is_initialized():
                return
            try:
                import_module("ray.autoscaler.sdk").request_resources(
                    bundles=[{"CPU": self._group.cpus_per_worker}] * worker_count,
                    bundle_label_selectors=[{ROLE_LABEL: TASK_ROLE}] * worker_count,
                )
            except ray.exceptions.RayError as error:  # the next placement retries
                logger.info("cannot request %d CPU workers: %s", worker_count, error)
                return
            if worker_count > self._requested_count:
                logger.info("requested CPU workers: %d", worker_count)
            self._requested_count = worker_count


def _count_cpus(nodes: list[dict[str, float]]) -> int:
    return sum(int(node.get("CPU", 0)) for node in nodes)
