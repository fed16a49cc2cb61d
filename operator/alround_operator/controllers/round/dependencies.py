"""The graph that `spec.after` defines between the rounds of each namespace."""

import threading

from alround_operator.runtime.work_queue import ObjectKey


class DependencyGraph:
    """Maps each round to its predecessor's name. Thread-safe, since watch threads update it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._predecessors: dict[ObjectKey, str] = {}

    def replace_edges(self, predecessors: dict[ObjectKey, str]) -> None:
        with self._lock:
            self._predecessors = predecessors

    def update_edge(self, key: ObjectKey, predecessor: str | None) -> list[ObjectKey]:
        """Set or remove the predecessor of a changed round, and return the dependents to reconcile.

        These are its direct dependents, or all transitive ones if a cycle may have been created
        or removed.
        """
        with self._lock:
            previous = self._predecessors.pop(key, None)
            if predecessor:
                self._predecessors[key] = predecessor
            is_transitive = previous != predecessor and bool(previous or self.find_cycle(key))
            visited = [key]
            for parent in visited:  # breadth-first: the list grows during the loop
                visited += [child for child in self._get_dependents(parent) if child != key]
                if not is_transitive:
                    break
            return visited[1:]

    def find_cycle(self, key: ObjectKey) -> list[str] | None:
        """Return the names along `spec.after` from `key` back to `key`, or None if no cycle."""
        with self._lock:
            path: dict[str, None] = {}  # an ordered set
            current = key
            while current.name not in path and current in self._predecessors:
                path[current.name] = None
                current = ObjectKey(key.namespace, self._predecessors[current])
            return [*path, key.name] if path and current == key else None

    def _get_dependents(self, key: ObjectKey) -> list[ObjectKey]:
        return [
            dependent
            for dependent, predecessor in self._predecessors.items()
            if predecessor == key.name and dependent.namespace == key.namespace
        ]
