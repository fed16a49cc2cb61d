"""Runs one task per partition on Ray, and yields the results in order.

A core gets its next partition as soon as any task ends. Results wait for their turn in a window
that is bounded by count and by size, so one slow task does not idle the cluster.
"""

import pickle
import time
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from itertools import takewhile
from typing import Any, NamedTuple

from alround.executor.actor_pool import CAPACITY_POLL_SECONDS
from alround.executor.scaling import Backlog, Scaler, TaskTimer

MAX_TASK_RETRIES = 5
# Every core stays busy beside a task that takes this many times as long as the others.
MAX_WINDOW_TASKS_PER_CPU = 64
# Ray sends a result of up to this size to the driver, and keeps a larger one on its worker's node.
MAX_INLINE_BYTES = 100 << 10
MAX_DRIVER_BYTES = 128 << 20
MAX_STORED_BYTES_PER_CPU = 16 << 20
MAX_FETCH_BYTES = 32 << 20
# Once glibc has freed a block, it reuses smaller ones, instead of faulting in new pages for each.
REUSED_ALLOCATION_BYTES = 30 << 20


class TaskReport(NamedTuple):
    worker_id: str
    seconds: float
    result_bytes: int


class TaskWindow:
    """The tasks that are submitted, and whose results are not yielded yet."""

    def __init__(
        self,
        task: Callable[[Any], Any],
        partitions: Iterator[Any],
        partition_count: int,
        scaler: Scaler,
    ) -> None:
        """`partition_count` is an estimate, which affects only scaling."""
        self._ray = import_module("ray")
        self._task_reference = self._ray.put(task)
        self._function = self._ray.remote(max_retries=MAX_TASK_RETRIES, num_returns=2)(_run_task)
        self._partitions = partitions
        self._partition_count = partition_count
        self._scaler = scaler
        self._timer = TaskTimer()
        self._is_submitting = True
        self._submitted_count = self._yielded_count = 0
        self._index_by_report: dict[Any, int] = {}  # of the tasks in flight
        self._result_by_index: dict[int, Any] = {}  # object references
        self._size_by_index: dict[int, int] = {}  # of the finished tasks' results, in bytes
        self._driver_bytes = self._stored_bytes = 0

    def iter_results(self) -> Iterator[Any]:
        """Yield each result. A task's error is raised after the results that precede it."""
        try:
            self._update_placement()
            self._submit_tasks()
            while self._result_by_index:
                self._collect_reports()
                self._submit_tasks()
                yield from self._iter_next_results()
                self._submit_tasks()
        finally:
            self._scaler.release_workers(self)

    def _update_placement(self) -> None:
        remaining_count = max(0, self._partition_count - self._submitted_count)
        backlog = Backlog(remaining_count, self._timer.estimate_seconds())
        self._placement = self._scaler.plan_placement(self, backlog)
        self._placed_function = self._function.options(
            label_selector=self._placement.label_selector
        )
        self._placement_time = time.monotonic()

    def _submit_tasks(self) -> None:
        if self._is_submitting and time.monotonic() > self._placement_time + CAPACITY_POLL_SECONDS:
            self._update_placement()
        while self._is_submitting and self._has_capacity():
            try:
                partition = next(self._partitions)
            except StopIteration:
                self._stop_submitting()
                return
            report, result = self._placed_function.remote(self._task_reference, partition)
            self._index_by_report[report] = self._submitted_count
            self._result_by_index[self._submitted_count] = result
            self._submitted_count += 1

    def _stop_submitting(self) -> None:
        self._is_submitting = False
        self._scaler.release_workers(self)  # idle workers need not wait for the last task

    def _has_capacity(self) -> bool:
        _, cpu_count, max_in_flight = self._placement
        return (
            len(self._index_by_report) < max_in_flight
            and len(self._result_by_index) < cpu_count * MAX_WINDOW_TASKS_PER_CPU
            and self._driver_bytes < MAX_DRIVER_BYTES
            and self._stored_bytes < cpu_count * MAX_STORED_BYTES_PER_CPU
        )

    def _collect_reports(self) -> None:
        """Record the finished tasks. Wait for one, unless the next result is among them."""
        ray = self._ray
        if not (reports := list(self._index_by_report)):
            return
        if self._yielded_count not in self._size_by_index:
            ray.wait(reports, timeout=CAPACITY_POLL_SECONDS)
        for reference in ray.wait(reports, num_returns=len(reports), timeout=0)[0]:
            try:
                worker_id, seconds, size = ray.get(reference)
                self._timer.add_sample(worker_id, seconds)
            except ray.exceptions.RayError:  # the task's result holds the same error
                size = 0
                self._stop_submitting()
            self._size_by_index[self._index_by_report.pop(reference)] = size
            self._count_bytes(size, sign=1)

    def _iter_next_results(self) -> Iterator[Any]:
        """Fetch the next finished results concurrently, and yield those that arrive in time."""
        references: list[Any] = []
        index, fetch_bytes = self._yielded_count, 0
        while (
            index in self._size_by_index
            and fetch_bytes < MAX_FETCH_BYTES
            and len(references) < self._placement.max_in_flight
        ):
            references.append(self._result_by_index[index])
            fetch_bytes += self._size_by_index[index]
            index += 1
        if not references:
            return
        # With a timeout, because Ray must compute a result again if its node is lost.
        fetched, _ = self._ray.wait(
            references, num_returns=len(references), timeout=CAPACITY_POLL_SECONDS
        )
        for reference in takewhile(set(fetched).__contains__, references):
            del self._result_by_index[self._yielded_count]
            self._count_bytes(self._size_by_index.pop(self._yielded_count), sign=-1)
            self._yielded_count += 1
            yield pickle.loads(self._ray.get(reference))

    def _count_bytes(self, size: int, sign: int) -> None:
        if size <= MAX_INLINE_BYTES:
            self._driver_bytes += sign * size
        else:
            self._stored_bytes += sign * size


def _run_task(task: Callable[[Any], Any], partition: Any) -> tuple[TaskReport, bytes]:
    """Return the result serialised, so that the driver can know its size without fetching it."""
    ray = import_module("ray")
    _raise_mmap_threshold()
    start_time = time.monotonic()
    result = ray.cloudpickle.dumps(task(partition))
    seconds = time.monotonic() - start_time
    return TaskReport(ray.get_runtime_context().get_worker_id(), seconds, len(result)), result


@cache
def _raise_mmap_threshold() -> None:
    """Allocate and free a block of `REUSED_ALLOCATION_BYTES`, once in each worker."""
    bytes(REUSED_ALLOCATION_BYTES)
