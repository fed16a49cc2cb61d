"""The keys of the objects to reconcile. The queue stores no object content."""

import threading
import time
from enum import IntEnum
from typing import NamedTuple, Self

from alround_operator.runtime.client import KubernetesObject


class ObjectKey(NamedTuple):
    namespace: str
    name: str

    @classmethod
    def from_object(cls, resource: KubernetesObject) -> Self:
        return cls(resource["metadata"]["namespace"], resource["metadata"]["name"])

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Priority(IntEnum):
    HIGH = 0  # the object changed, or its timer expired
    LOW = 1  # a periodic resync


class WorkQueue:
    """A thread-safe queue without duplicates, first in first out within each priority."""

    def __init__(self, work_available: threading.Event) -> None:
        self._work_available = work_available
        self._lock = threading.Lock()
        # The inner dictionaries are ordered sets.
        self._keys: dict[Priority, dict[ObjectKey, None]] = {priority: {} for priority in Priority}
        self._due_times: dict[ObjectKey, float] = {}

    def enqueue(self, key: ObjectKey, priority: Priority = Priority.HIGH) -> None:
        """Add `key` and set the `work_available` event."""
        with self._lock:
            self._keys[priority][key] = None
        self._work_available.set()

    def enqueue_at(self, key: ObjectKey, epoch_seconds: float) -> None:
        """Add `key` with high priority at a given time, replacing its previous timer."""
        with self._lock:
            self._due_times[key] = epoch_seconds

    def pop_key(self) -> ObjectKey | None:
        """Remove and return the next key, or return None if no key is due."""
        with self._lock:
            now = time.time()
            for key in [key for key, due_time in self._due_times.items() if due_time <= now]:
                del self._due_times[key]
                self._keys[Priority.HIGH][key] = None
            next_key = next(iter(self._keys[Priority.HIGH] or self._keys[Priority.LOW]), None)
            if next_key is not None:
                for keys in self._keys.values():
                    keys.pop(next_key, None)
            return next_key
