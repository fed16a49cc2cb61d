"""Implements `Controller` for ALRounds: which events cause which rounds to be reconciled."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from alround_operator.controllers.round.dependencies import DependencyGraph
from alround_operator.controllers.round.reconcile import reconcile_round
from alround_operator.controllers.round.resource import (
    JOB_KIND,
    POD_KIND,
    RAY_JOB_KIND,
    ROUND_KIND,
    ROUND_LABEL,
)
from alround_operator.metrics import StatusCache
from alround_operator.runtime.client import KubernetesClient, KubernetesObject
from alround_operator.runtime.controller import Watch, WatchEvent, build_child_watch
from alround_operator.runtime.work_queue import ObjectKey, Priority
from alround_operator.settings import Settings


class RoundController:
    name = "round"
    kind = ROUND_KIND

    def __init__(self, client: KubernetesClient, settings: Settings) -> None:
        self._client = client
        self._settings = settings
        self._dependencies = DependencyGraph()
        self.statuses = StatusCache()  # used only for metrics
        self.watches: Sequence[Watch] = [
            Watch(ROUND_KIND, self._handle_round_event),
            build_child_watch(RAY_JOB_KIND, ROUND_LABEL),
            build_child_watch(JOB_KIND, ROUND_LABEL),
            build_child_watch(POD_KIND, ROUND_LABEL),
        ]

    def resync(self, resources: Iterable[KubernetesObject]) -> dict[ObjectKey, Priority]:
        """Rebuild the caches, and return every round except succeeded ones with a current status.

        No resource is retained, so a long list needs little memory.
        """
        priorities = {}
        predecessors = {}
        for resource in self.statuses.record_listing(resources):
            key = ObjectKey.from_object(resource)
            status = resource["status"]
            if predecessor := resource["spec"].get("after"):
                predecessors[key] = predecessor
            if status.get("observedGeneration") != resource["metadata"]["generation"]:
                priorities[key] = Priority.HIGH
            elif status.get("state") != "Succeeded":
                priorities[key] = Priority.LOW
        self._dependencies.replace_edges(predecessors)
        return priorities

    def reconcile(self, key: ObjectKey) -> datetime | None:
        cycle = self._dependencies.find_cycle(key)
        return reconcile_round(self._client, self._settings, key, cycle, datetime.now(UTC))

    def _handle_round_event(self, event: WatchEvent) -> list[ObjectKey]:
        key = ObjectKey.from_object(event.resource)
        self.statuses.record_event(event)
        predecessor = None if event.is_deletion else event.resource["spec"].get("after")
        return [key, *self._dependencies.update_edge(key, predecessor)]
