"""Fakes of KubeRay 1.7's and Kueue 0.19's controllers, of the scheduler and of kubelet.

They reject the RayJobs that KubeRay rejects, create the same objects, and write the same statuses
in the same order. Deleting a pod stops its Ray node, as a preemption does, and KubeRay replaces it.
They never start a CPU worker: `tests.support.autoscaler` does that.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from alround_operator.controllers.round.resource import POD_KIND, RAY_CLUSTER_KIND, RAY_JOB_KIND
from alround_operator.runtime.client import REQUEST_ERRORS, ApiError
from tests.support.kuberay.cluster_controller import RayClusterController
from tests.support.kuberay.job_controller import RayJobController
from tests.support.kuberay.kubelet import Kubelet
from tests.support.kuberay.kueue import Kueue
from tests.support.kuberay.objects import ObjectStore
from tests.support.kuberay.process_runtime import ProcessRuntime

POLL_INTERVAL_SECONDS = 0.2


class FakeControllers:
    """All the fakes, for one namespace. `runtime` runs the pods' containers."""

    def __init__(self, client, namespace_name, runtime, get_time=lambda: datetime.now(UTC)):
        self.store = ObjectStore(client, namespace_name, get_time)
        self.runtime = runtime
        self.kubelet = Kubelet(self.store, runtime)
        self.kueue = Kueue(self.store)
        self.jobs = RayJobController(self.store, self.kubelet)
        self.clusters = RayClusterController(self.store, self.kubelet, self.jobs.records)

    def step(self):
        """Reconcile each object once. A RayJob's status changes at most once."""
        with _ignore_transient_errors():
            for job in self.store.list_objects(RAY_JOB_KIND):
                self.jobs.reconcile(self.kueue.reconcile(job))
        with _ignore_transient_errors():
            for cluster in self.store.list_objects(RAY_CLUSTER_KIND):
                self.clusters.reconcile(cluster)
        with _ignore_transient_errors():
            self.kubelet.reconcile(self.store.list_objects(POD_KIND))


@contextmanager
def run_fake_kuberay(namespace):
    """Run a `NamespaceClient`'s pods as processes. Yield a `JobRecord` by RayJob uid."""
    runtime = ProcessRuntime(namespace)
    controllers = FakeControllers(namespace.control_plane.client, namespace.name, runtime)
    stop_event = threading.Event()

    def run_steps():
        with closing(controllers.kubelet):
            while not stop_event.wait(POLL_INTERVAL_SECONDS):
                controllers.step()

    with ThreadPoolExecutor(1) as thread_pool:
        outcome = thread_pool.submit(run_steps)
        try:
            yield controllers.jobs.records
        finally:
            stop_event.set()
            outcome.result()


@contextmanager
def _ignore_transient_errors():
    """Ignore a conflict, and an API server that is restarting, but not an invalid object."""
    try:
        yield
    except REQUEST_ERRORS as error:
        if isinstance(error, ApiError) and error.status in (400, 422):
            raise
