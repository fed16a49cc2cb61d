"""The fake controllers on a real API server, stepped by the test so that it can hold any status."""

from datetime import UTC, datetime, timedelta
from itertools import groupby

from alround_operator.controllers.round.job_status import get_creation_time
from alround_operator.controllers.round.resource import POD_KIND, ROUND_KIND
from testkit.servers import wait_until
from tests.support.kuberay import FakeControllers
from tests.support.kuberay.scripted_runtime import ScriptedRuntime
from tests.support.ray_jobs import get_role

TIMEOUT_SECONDS = 60


class SteppedCluster(FakeControllers):
    """`clock_lag` makes the timestamps that the controllers write that old."""

    def __init__(self, namespace):
        super().__init__(
            namespace.control_plane.client,
            namespace.name,
            ScriptedRuntime(),
            lambda: datetime.now(UTC) - self.clock_lag,
        )
        self.namespace = namespace
        self.clock_lag = timedelta()
        self.job_states = []

    def step_until(self, condition):
        def step_and_evaluate():
            self.job_states.append(self.get_job_state())
            self.step()
            return condition()

        try:
            return wait_until(step_and_evaluate, TIMEOUT_SECONDS)
        except TimeoutError:
            raise AssertionError(f"timed out at {self.get_status()}") from None

    def step_until_job_state(self, job_state):
        self.step_until(lambda: self.get_job_state() == job_state)

    def step_until_status(self, state, reason, name="one"):
        def get_matching_status():
            status = self.get_status(name)
            return (status.get("state"), status.get("reason")) == (state, reason) and status

        return self.step_until(get_matching_status)

    def start_driver(self, **compute):
        """Apply round `one`, and return its head once the driver is running."""
        self.namespace.apply_round(compute=compute)
        self.step_until_job_state("Running/RUNNING")
        self.step_until_status("Running", "Running")
        return self.runtime.heads[-1]

    def get_status(self, name="one"):
        return self.store.get_object(ROUND_KIND, name)["status"]

    def get_job_state(self):
        for job in self.namespace.list_jobs().values():
            status = job.get("status", {})
            return f"{status.get('jobDeploymentStatus', '')}/{status.get('jobStatus', '')}"
        return None

    def list_job_states(self):
        """Return the RayJob's distinct consecutive states so far."""
        return [state for state, _ in groupby([*self.job_states, self.get_job_state()]) if state]

    def list_active_pods(self, role=None):
        return [
            pod
            for pod in self.store.list_objects(POD_KIND)
            if pod["status"]["phase"] in ("Pending", "Running") and role in (None, get_role(pod))
        ]

    def get_pod_age_seconds(self, role):
        """Return the age of the newest active pod of `role`."""
        creation_time = max(map(get_creation_time, self.list_active_pods(role)))
        return (datetime.now(UTC) - creation_time).total_seconds()

    def delete_pod(self, role, phase="Running"):
        (pod,) = (pod for pod in self.list_active_pods(role) if pod["status"]["phase"] == phase)
        self.store.delete_object(POD_KIND, pod["metadata"]["name"])
