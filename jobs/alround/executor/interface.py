"""What the rest of the product requires of a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from alround.core.resources import ActorResources, Capacity

Partition = TypeVar("Partition")
Result = TypeVar("Result")
Request = TypeVar("Request")
Request_contra = TypeVar("Request_contra", contravariant=True)
Result_co = TypeVar("Result_co", covariant=True)

# Called on each training worker, with a function that reports finished steps and with `has_gpu`.
TrainingTask = Callable[[Callable[[int], None], bool], None]


class Worker(Protocol[Request_contra, Result_co]):
    """The state of one actor, such as a loaded model."""

    def process(self, request: Request_contra, /) -> Iterator[Result_co]:
        """Yield events for one request. Several calls may run concurrently."""

    def close(self) -> None:
        """Release the worker's subprocesses. Not called when its process is ended instead."""


class Executor(Protocol):
    """Tasks are picklable values, usually frozen dataclasses, and may run more than once."""

    def map(
        self, task: Callable[[Partition], Result], partitions: Iterable[Partition]
    ) -> Iterator[Result]:
        """Yield `task(partition)` for each partition, in order, with bounded memory.

        A cluster grows only for `partitions` that have a length, or an `operator.length_hint`.
        """

    def stream(
        self,
        create_worker: Callable[[ActorResources], Worker[Request, Result]],
        partitions: Sequence[Partition],
        build_request: Callable[[Partition, bool], Request],
    ) -> Iterator[Result]:
        """Yield the events of a pool of workers that process `partitions`, in any order.

        `build_request(partition, is_first)` is called as each partition is dispatched; `is_first`
        is true for a worker's first. The events of a lost worker's partitions are repeated.
        """

    def train(
        self,
        task: TrainingTask,
        max_worker_count: int,
        report_steps: Callable[[int], None],
        validate_gpu: Callable[[], None],
    ) -> None:
        """Run `task` on up to `max_worker_count` GPUs or, with none, on one node's cores.

        If training on GPUs fails, `validate_gpu` runs on one, and may raise a more exact error.
        """

    def get_capacity(self) -> Capacity:
        """Return the size of the pool that `stream` would use."""

    def select_for_files(self, file_count: int) -> "Executor":
        """Return the executor that reads `file_count` small files soonest."""
