"""The main loop. One thread renews the Lease and runs the controllers in round-robin order.

The Lease is checked before each reconcile, so none starts after leadership is lost.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence

from alround_operator.runtime import telemetry
from alround_operator.runtime.client import REQUEST_ERRORS, KubernetesClient
from alround_operator.runtime.controller import Controller
from alround_operator.runtime.leader_election import LeaderElector
from alround_operator.runtime.runner import REQUEST_RETRY_SECONDS, ControllerRunner

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.5
LIVENESS_TIMEOUT_SECONDS = 180


class Manager:
    """Runs `controllers` in `namespaces`, or in all namespaces if that is empty."""

    def __init__(
        self,
        controllers: Iterable[Controller],
        client: KubernetesClient,
        elector: LeaderElector,
        namespaces: Sequence[str],
        resync_seconds: float,
    ) -> None:
        self._elector = elector
        self._work_available = threading.Event()
        self._stop_event = threading.Event()
        self._runners = deque(
            ControllerRunner(controller, client, namespaces, resync_seconds, self._work_available)
            for controller in controllers
        )
        self._last_iteration_time = time.monotonic()
        self._is_ready = False
        telemetry.LEADER.set_function(lambda: elector.is_leader)

    def is_alive(self) -> bool:
        """Return whether the loop started an iteration within `LIVENESS_TIMEOUT_SECONDS`."""
        return time.monotonic() - self._last_iteration_time < LIVENESS_TIMEOUT_SECONDS

    def is_ready(self) -> bool:
        """Return whether the latest Lease and list requests succeeded."""
        return self._is_ready

    def request_stop(self) -> None:
        """Make `run_controllers` return after its current iteration."""
        self._stop_event.set()

    def run_controllers(self) -> None:
        """Start the watches, and run the loop until `request_stop` is called."""
        for runner in self._runners:
            runner.start_watches(self._stop_event)
        while not self._stop_event.is_set():
            self._last_iteration_time = time.monotonic()
            try:
                self._elector.renew_or_acquire()
            except REQUEST_ERRORS as error:
                telemetry.ERRORS.inc()
                logger.warning("cannot renew or acquire the Lease: %s", error)
                self._is_ready = False
                self._wait_and_request_resync(REQUEST_RETRY_SECONDS)
                continue
            if self._elector.is_leader:
                self._run_next_task()
                self._is_ready = not any(runner.resync_failed for runner in self._runners)
            else:
                self._is_ready = True
                self._wait_and_request_resync(POLL_INTERVAL_SECONDS)

    def _run_next_task(self) -> None:
        """Run one task of the next controller that has any, or wait for one to be enqueued."""
        self._work_available.clear()
        for _ in range(len(self._runners)):
            runner = self._runners[0]
            self._runners.rotate(-1)
            if runner.run_next_task():
                return
        self._work_available.wait(POLL_INTERVAL_SECONDS)

    def _wait_and_request_resync(self, duration_seconds: float) -> None:
        for runner in self._runners:
            runner.request_resync()
        self._stop_event.wait(duration_seconds)
