"""Keeps a pool of model actors busy while nodes join and leave the cluster."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any

from alround.core.resources import ActorResources
from alround.errors import AlroundError
from alround.executor.interface import Worker

logger = logging.getLogger("alround")

# For one partition, or for each actor's start. Spot preemption alone is unlikely to reach it.
MAX_FAILURES = 5
CAPACITY_POLL_SECONDS = 2


class ModelActor:
    """The Ray actor around a `Worker`."""

    def __init__(self, create_worker: Callable[[ActorResources], Worker[Any, Any]]) -> None:
        self._worker = create_worker(_get_actor_resources())

    def process(self, request: Any) -> Iterator[Any]:
        yield from self._worker.process(request)


class ActorPool:
    """Replaces Ray's actor restarts, which would wait indefinitely for a node that has left."""

    def __init__(
        self,
        start_actor: Callable[[], Any],
        count_actor_slots: Callable[[], int],
        partitions: Sequence[Any],
        partitions_per_actor: int,
    ) -> None:
        self._start_actor = start_actor
        self._count_actor_slots = count_actor_slots
        self._partitions = partitions
        self._partitions_per_actor = partitions_per_actor
        self._pending_indices = deque(range(len(partitions)))
        self._starting_actors: dict[Any, Any] = {}  # by readiness reference
        self._used_actors: set[Any] = set()
        self._in_flight: dict[Any, dict[Any, int]] = {}  # actor -> event stream -> partition index
        self._failure_counts: Counter[int] = Counter()  # by partition index
        self._start_failure_count = 0  # since an actor last started

    def iter_events(self, build_request: Callable[[Any, bool], Any]) -> Iterator[Any]:
        """Yield the events of `process(build_request(partition, is_first))` as they arrive."""
        import ray

        try:
            while self._pending_indices or any(self._in_flight.values()):
                self._resize_pool()
                self._dispatch_partitions(build_request)
                actor_by_reference = self._starting_actors | {
                    stream: actor
                    for actor, streams in self._in_flight.items()
                    for stream in streams
                }
                references = list(actor_by_reference)
                ray.wait(references, timeout=CAPACITY_POLL_SECONDS)
                for reference in ray.wait(references, num_returns=len(references), timeout=0)[0]:
                    actor = actor_by_reference[reference]
                    try:
                        yield from self._receive_event(actor, reference)
                    except ray.exceptions.RayError as error:
                        cause = getattr(error, "cause", None) or error
                        self._handle_failure(actor, reference, cause)
        finally:
            if ray.is_initialized():
                for actor in [*self._starting_actors.values(), *self._in_flight]:
                    ray.kill(actor)

    def _resize_pool(self) -> None:
        import ray

        if not self._pending_indices:  # lets the autoscaler remove idle GPU nodes
            for actor in [actor for actor, streams in self._in_flight.items() if not streams]:
                ray.kill(actor)
                del self._in_flight[actor]
        busy_count = sum(map(bool, self._in_flight.values()))
        target_count = min(self._count_actor_slots(), len(self._pending_indices) + busy_count)
        for _ in range(target_count - len(self._starting_actors) - len(self._in_flight)):
            # An actor gets work only once it is ready, since its node may never be provisioned.
            actor = self._start_actor()
            self._starting_actors[actor.__ray_ready__.remote()] = actor

    def _dispatch_partitions(self, build_request: Callable[[Any, bool], Any]) -> None:
        actor_count = len(self._starting_actors) + len(self._in_flight)
        for queue_depth in range(self._partitions_per_actor):
            # A busy actor gets another partition only while one remains for every other actor.
            min_pending_count = actor_count if queue_depth else 1
            for actor, streams in self._in_flight.items():
                if len(streams) == queue_depth and len(self._pending_indices) >= min_pending_count:
                    index = self._pending_indices.popleft()
                    request = build_request(self._partitions[index], actor not in self._used_actors)
                    streams[actor.process.remote(request)] = index
                    self._used_actors.add(actor)

    def _receive_event(self, actor: Any, reference: Any) -> Iterator[Any]:
        import ray

        if reference in self._starting_actors:
            ray.get(reference)
            self._in_flight[self._starting_actors.pop(reference)] = {}
            self._start_failure_count = 0
        elif actor in self._in_flight:
            if (event := next(reference, None)) is None:
                del self._in_flight[actor][reference]
            else:
                yield ray.get(event)

    def _handle_failure(self, actor: Any, reference: Any, error: BaseException) -> None:
        """Replace the actor even after an exception, since a CUDA fault corrupts its process."""
        import ray

        if isinstance(error, AlroundError):
            raise error from None
        ray.kill(actor)
        self._starting_actors.pop(reference, None)
        lost_indices = list(self._in_flight.pop(actor, {}).values())
        self._pending_indices.extendleft(lost_indices)
        self._failure_counts.update(lost_indices)
        self._start_failure_count += not lost_indices
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        if (
            any(self._failure_counts[index] >= MAX_FAILURES for index in lost_indices)
            or self._start_failure_count >= MAX_FAILURES * self._count_actor_slots()
        ):
            raise AlroundError(f"Ray workers keep failing. Run again to resume. {cause}") from error
        logger.info("a worker was lost, and its shards are reassigned. %s", cause)


def _get_actor_resources() -> ActorResources:
    """Return what the calling actor may use.

    A GPU actor reserves one core, so that another job's task cannot keep it from starting, and
    uses its GPU's share of the node's cores.
    """
    ray = import_module("ray")
    runtime_context = ray.get_runtime_context()
    assigned = runtime_context.get_assigned_resources()
    if not assigned.get("GPU"):
        return ActorResources(int(assigned["CPU"]), has_gpu=False)
    node_id = runtime_context.get_node_id()
    (node,) = (node["Resources"] for node in ray.nodes() if node["NodeID"] == node_id)
    return ActorResources(max(1, int(node["CPU"] // node["GPU"])), has_gpu=True)
