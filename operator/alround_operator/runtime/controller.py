"""The interface between the manager and the controller of one resource kind."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from alround_operator.runtime.client import KubernetesObject, ResourceKind
from alround_operator.runtime.work_queue import ObjectKey, Priority


class WatchEvent(NamedTuple):
    resource: KubernetesObject
    is_deletion: bool


class Watch(NamedTuple):
    """A kind to watch. `handle_event` runs on the watch's thread and returns keys to reconcile."""

    kind: ResourceKind
    handle_event: Callable[[WatchEvent], Iterable[ObjectKey]]
    label_selector: str = ""


class Controller(Protocol):
    """A level-triggered reconciler. The manager calls its methods from one thread."""

    name: str  # the log field that holds an object's key
    kind: ResourceKind
    watches: Sequence[Watch]

    def resync(self, resources: Iterable[KubernetesObject]) -> Mapping[ObjectKey, Priority]:
        """Return the keys to reconcile, given every existing object of `kind`."""

    def reconcile(self, key: ObjectKey) -> datetime | None:
        """Reconcile one object, which may be deleted. Return when to reconcile it again, if ever.

        The manager retries after any exception.
        """


def build_child_watch(kind: ResourceKind, owner_label: str) -> Watch:
    """Return a watch that reconciles the object whose name is in a child's `owner_label`."""

    def get_owner_keys(event: WatchEvent) -> list[ObjectKey]:
        metadata = event.resource["metadata"]
        owner_name = metadata.get("labels", {}).get(owner_label)
        return [ObjectKey(metadata["namespace"], owner_name)] if owner_name else []

    return Watch(kind, get_owner_keys, label_selector=owner_label)
