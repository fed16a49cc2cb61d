"""Runs one controller: its work queue, watch threads, resyncs and retries."""

import logging
import threading
import time
from collections.abc import Sequence
from http import HTTPStatus

from alround_operator.runtime import telemetry
from alround_operator.runtime.client import REQUEST_ERRORS, ApiError, KubernetesClient
from alround_operator.runtime.controller import Controller, Watch, WatchEvent
from alround_operator.runtime.work_queue import ObjectKey, WorkQueue

logger = logging.getLogger(__name__)

REQUEST_RETRY_SECONDS = 2
RECONCILE_RETRY_SECONDS = 10


class ControllerRunner:
    def __init__(
        self,
        controller: Controller,
        client: KubernetesClient,
        namespaces: Sequence[str],
        resync_seconds: float,
        work_available: threading.Event,
    ) -> None:
        self._controller = controller
        self._client = client
        self._namespaces: list[str | None] = [*namespaces] or [None]
        self._resync_seconds = resync_seconds
        self._queue = WorkQueue(work_available)
        self._next_resync_time = 0.0
        self.resync_failed = False

    def start_watches(self, stop_event: threading.Event) -> None:
        """Start one daemon thread per watch and namespace."""
        for namespace in self._namespaces:
            for watch in self._controller.watches:
                arguments = (watch, namespace, stop_event)
                threading.Thread(target=self._run_watch, args=arguments, daemon=True).start()

    def request_resync(self) -> None:
        """Schedule a resync before the next reconcile."""
        self._next_resync_time = 0.0

    def run_next_task(self) -> bool:
        """Run one resync or one reconcile. Return False if neither was due."""
        if time.monotonic() >= self._next_resync_time:
            self._resync_objects()
            return True
        # After a failed resync, whatever the controller caches about other objects may be stale.
        key = None if self.resync_failed else self._queue.pop_key()
        if key is None:
            return False
        self._reconcile_object(key)
        return True

    def _resync_objects(self) -> None:
        self._next_resync_time = time.monotonic() + self._resync_seconds
        resources = (
            resource
            for namespace in self._namespaces
            for resource in self._client.iter_objects(self._controller.kind, namespace)
        )
        try:
            priorities = self._controller.resync(resources)
        except REQUEST_ERRORS as error:
            telemetry.ERRORS.inc()
            logger.warning("cannot list %s: %s", self._controller.kind.plural, error)
            self.resync_failed = True
            self._next_resync_time = time.monotonic() + REQUEST_RETRY_SECONDS
            return
        self.resync_failed = False
        for key, priority in priorities.items():
            self._queue.enqueue(key, priority)

    def _reconcile_object(self, key: ObjectKey) -> None:
        try:
            with telemetry.RECONCILE_SECONDS.time():
                requeue_time = self._controller.reconcile(key)
        except Exception as error:  # a failure on one object must not block the others
            if isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT:
                self._queue.enqueue(key)  # the object changed during the reconcile
                return
            telemetry.ERRORS.inc()
            logger.error(
                "reconcile failed, retrying in %d s: %s",
                RECONCILE_RETRY_SECONDS,
                error,
                extra={"fields": {self._controller.name: str(key)}},
                exc_info=not isinstance(error, REQUEST_ERRORS),
            )
            self._queue.enqueue_at(key, time.time() + RECONCILE_RETRY_SECONDS)
            return
        if requeue_time:
            self._queue.enqueue_at(key, requeue_time.timestamp())

    def _run_watch(self, watch: Watch, namespace: str | None, stop_event: threading.Event) -> None:
        collection = (watch.kind, namespace, watch.label_selector)
        resource_version = ""
        while not stop_event.is_set():
            try:
                if not resource_version:
                    resource_version = self._client.fetch_resource_version(*collection)
                    self.request_resync()  # events before this version were missed
                for event in self._client.watch_objects(*collection, resource_version):
                    resource_version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] == "BOOKMARK":
                        continue
                    is_deletion = event["type"] == "DELETED"
                    for key in watch.handle_event(WatchEvent(event["object"], is_deletion)):
                        self._queue.enqueue(key)
            except (*REQUEST_ERRORS, ValueError) as error:
                logger.debug("the watch on %s failed: %s", watch.kind.plural, error)
                resource_version = ""
                stop_event.wait(REQUEST_RETRY_SECONDS)
