"""A seeded stateful test: the reconciler under random job statuses, pod events and restarts."""

import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache

import pytest

from alround_operator.controllers.round.reconcile import reconcile_round
from alround_operator.controllers.round.resource import (
    CLUSTER_LABEL,
    JOB_KIND,
    JOB_LABEL,
    POD_KIND,
    RAY_JOB_KIND,
    ROUND_KIND,
)
from alround_operator.runtime.work_queue import ObjectKey
from alround_operator.settings import Settings
from tests.support.kuberay import FakeControllers
from tests.support.kuberay.scripted_runtime import ScriptedRuntime
from tests.support.memory_api import MemoryApi
from tests.support.operator_factories import make_round_manifest
from tests.support.ray_jobs import get_role

SEEDS = range(30)
EVENT_COUNT = 25
SETTINGS = Settings.model_validate({"defaults": {"image": "jobs:test", "workers": 2}})
LONGER_THAN_START_DEADLINE = timedelta(minutes=40)
STEP_DURATION = timedelta(seconds=5)
# Longer than a pod's grace period.
IDLE_DURATION = timedelta(seconds=40)


class OperatorKilledError(Exception):
    """The operator's process ended between two requests."""


class OperatorClient:
    """Kills the operator before a random write."""

    def __init__(self, simulation):
        self._simulation = simulation

    def __getattr__(self, method_name):
        if method_name in ("create_object", "patch_object", "delete_object"):
            simulation = self._simulation
            if simulation.random.random() < simulation.kill_probability:
                raise OperatorKilledError
        return getattr(self._simulation.api, method_name)


class Simulation:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.api = MemoryApi(datetime(2027, 1, 1, tzinfo=UTC))
        self.runtime = ScriptedRuntime()
        self.fakes = FakeControllers(self.api, "team", self.runtime, lambda: self.api.now)
        self.change_gpu_capacity()
        self.kill_probability = 0.1
        self.is_operator_running = True
        self.faulty_jobs = set()  # the names of the jobs whose attempts may fail
        self.clusters_with_workers = set()  # in which the operator could see a running worker
        self.reasons = set()
        compute = self.random.choice([{}, {"queue": "gpus"}, {"minWorkers": 2, "workers": 2}])
        compute |= {"retries": self.random.choice([0, 5])}
        fields = self.random.choice([{}, {"after": "zero"}])
        statuses = {"zero": {"state": "Succeeded"}, "one": {"observedGeneration": -1}}
        for name, spec_fields in ("zero", {}), ("one", fields):
            manifest = make_round_manifest(name, compute=compute, **spec_fields)
            manifest["metadata"]["namespace"] = "team"
            self.api.create_object(manifest | {"status": statuses[name]})

    def run(self):
        event_weights = {
            self.wait_past_deadline: 5,
            self.change_gpu_capacity: 4,
            self.delete_pod: 4,
            self.toggle_queue_quota: 3,
            self.end_label_check: 8,
            self.fail_driver: 1,
            self.kill_head_container: 1,
            self.suspend_and_resume: 0.5,
        }
        for _ in range(EVENT_COUNT):
            self.is_operator_running = self.random.random() < 0.8
            for head in self.runtime.heads:
                head.requested_worker_count = 2
            self.random.choices(list(event_weights), event_weights.values())[0]()
            for _ in range(self.random.choice([0, 1, 3, 8])):
                self.step(probability=0.8)
        self.finish()

    def step(self, probability=1):
        """Run the controllers in a random order, each with `probability`."""
        self.api.now += STEP_DURATION
        actions = [self.api.run_controllers, self.fakes.step, self.reconcile]
        for action in self.random.sample(actions, len(actions)):
            if self.random.random() < probability:
                action()
        containers = [*self.runtime.commands, *self.runtime.heads]
        running_count = sum(
            getattr(item, "has_running_driver", item.is_running) for item in containers
        )
        assert running_count <= 1, "the round runs twice at once"

    def settle(self):
        """Step until no object changes."""
        start_time = self.api.now
        while self.api.now < max(start_time, self.api.last_write_time) + IDLE_DURATION:
            self.step()

    def reconcile(self):
        if not self.is_operator_running:
            return
        previous, pods = self.get_round()["status"], self.list_active_pods()
        job_names = self.list_job_names()
        with suppress(OperatorKilledError):
            reconcile_round(
                OperatorClient(self), SETTINGS, ObjectKey("team", "one"), None, self.api.now
            )
            self.clusters_with_workers |= {
                pod["metadata"]["labels"][CLUSTER_LABEL]
                for pod in self.list_pods("worker", "Running")
            }
        assert not (self.list_job_names() - job_names and pods), "a job was created beside pods"
        status = self.get_round()["status"]
        self.reasons.add((status.get("state"), status.get("reason")))
        has_failed = status.get("state") == "Failed" != previous.get("state")
        if has_failed or status.get("failures", 0) > previous.get("failures", 0):
            assert job_names & self.faulty_jobs, f"an attempt failed without cause: {status}"
        if has_failed and status["reason"] != "BadInput":
            assert status["failures"] == self.get_round()["spec"]["compute"]["retries"]

    def finish(self):
        """Remove every fault, and check that the round ends and releases its pods."""
        self.kill_probability, self.is_operator_running = 0, True
        self.fakes.kueue.has_quota, self.fakes.kubelet.gpu_node_count = True, 2
        for _ in range(5):
            self.wait_past_deadline()
            if self.get_round()["status"]["state"] in ("Succeeded", "Failed"):
                break
            for container in self.runtime.commands:
                if container.is_running:
                    container.exit(0)
            if head := self.get_driver_head():
                head.exit_driver(0)
        assert self.get_round()["status"]["state"] in ("Succeeded", "Failed")

    def wait_past_deadline(self):
        self.settle()
        state = self.get_round()["status"].get("state")
        if self.is_operator_running and state in ("Succeeded", "Failed", "Suspended", "Queued"):
            assert not self.list_active_pods(), f"a round that is {state} holds pods"
        for pod in self.list_pods("worker", "Pending"):
            labels = pod["metadata"]["labels"]
            is_queued = "queue" in self.get_round()["spec"]["compute"]
            if not is_queued and labels[CLUSTER_LABEL] not in self.clusters_with_workers:
                self.faulty_jobs.add(labels[JOB_LABEL])
        self.api.now += LONGER_THAN_START_DEADLINE

    def change_gpu_capacity(self):
        self.fakes.kubelet.gpu_node_count = self.random.choice([0, 1, 2])

    def delete_pod(self):
        """Only the loss of a head or a label check is a cause for failure."""
        role = self.random.choice(["worker"] * 4 + ["submitter", "head", "other"])
        for pod in self.list_pods(role, "Running")[:1]:
            self.fakes.store.delete_object(POD_KIND, pod["metadata"]["name"])
            if role in ("head", "other"):
                self.faulty_jobs.add(pod["metadata"]["labels"][JOB_LABEL])

    def toggle_queue_quota(self):
        self.fakes.kueue.has_quota = not self.fakes.kueue.has_quota

    def suspend_and_resume(self):
        for is_suspended in True, False:
            self.api.patch_object(ROUND_KIND, self.get_round(), {"spec": {"suspend": is_suspended}})
            self.random.choice([self.step, self.wait_past_deadline])()

    def end_label_check(self):
        for container in self.runtime.commands:
            if container.is_running:
                container.exit(exit_code := self.random.choice([0, 0, 3, 3, 1]))
                if exit_code == 1:
                    self.faulty_jobs |= self.list_job_names()

    def fail_driver(self):
        if head := self.get_driver_head():
            head.exit_driver(exit_code := self.random.choice([1, 1, 2, 3]))
            if exit_code != 3:
                self.faulty_jobs |= set(head.jobs)

    def kill_head_container(self):
        if head := self.get_driver_head():
            head.exit(137)
            self.faulty_jobs |= set(head.jobs)

    def get_round(self):
        return self.fakes.store.get_object(ROUND_KIND, "one")

    def get_driver_head(self):
        return next((head for head in self.runtime.heads if head.has_running_driver), None)

    def list_job_names(self):
        kinds = RAY_JOB_KIND, JOB_KIND
        return {
            job["metadata"]["name"] for kind in kinds for job in self.api.iter_objects(kind, None)
        }

    def list_active_pods(self):
        """Return the pods that are pending or running, up to the end of their grace period."""
        return [
            pod
            for pod in self.fakes.store.list_objects(POD_KIND)
            if pod["status"]["phase"] in ("Pending", "Running")
            and pod["metadata"].get("deletionTimestamp", "9") >= self.fakes.store.get_timestamp()
        ]

    def list_pods(self, role, phase):
        return [
            pod
            for pod in self.list_active_pods()
            if (get_role(pod), pod["status"]["phase"]) == (role, phase)
            and "deletionTimestamp" not in pod["metadata"]
        ]


@cache
def run_simulation(seed):
    """Return every state and reason that the round had."""
    simulation = Simulation(seed)
    simulation.run()
    return simulation.reasons


@pytest.mark.parametrize("seed", SEEDS)
def test_round_satisfies_invariants_under_random_events(seed):
    states = {state for state, _ in run_simulation(seed)}
    assert states & {"Succeeded", "Failed"}


@pytest.mark.parametrize(
    "expected",
    [
        ("Succeeded", "Published"),
        ("Queued", "Queued"),
        ("Suspended", "Suspended"),
        ("Waiting", "WaitingForLabels"),
        ("Running", "Unschedulable"),
        ("Failed", "Unschedulable"),
        ("Retrying", "HeadLost"),
        ("Retrying", "AttemptFailed"),
        ("Failed", "HeadLost"),
    ],
)
def test_simulations_reach_state(expected):
    assert any(expected in run_simulation(seed) for seed in SEEDS)
