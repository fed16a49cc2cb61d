"""Runs work in the calling process: when it is small, or is itself one task of a larger job."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

from alround.core.resources import ActorResources, Capacity
from alround.executor.interface import Executor, Partition, Request, Result, TrainingTask, Worker


class LocalExecutor(Executor):
    def map(
        self, task: Callable[[Partition], Result], partitions: Iterable[Partition]
    ) -> Iterator[Result]:
        return map(task, partitions)

    def stream(
        self,
        create_worker: Callable[[ActorResources], Worker[Request, Result]],
        partitions: Sequence[Partition],
        build_request: Callable[[Partition, bool], Request],
    ) -> Iterator[Result]:
        with closing(create_worker(ActorResources(cpu_count=1, has_gpu=False))) as worker:
            for index, partition in enumerate(partitions):
                yield from worker.process(build_request(partition, index == 0))

    def train(
        self,
        task: TrainingTask,
        max_worker_count: int,
        report_steps: Callable[[int], None],
        validate_gpu: Callable[[], None],
    ) -> None:
        task(report_steps, False)

    def get_capacity(self) -> Capacity:
        return Capacity(actor_count=1, cpus_per_actor=1, gpus_per_actor=0)

    def select_for_files(self, file_count: int) -> Executor:
        return self
