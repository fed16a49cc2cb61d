"""The operator under the statuses that KubeRay and Kueue write, with a real Job controller."""

from contextlib import closing
from datetime import timedelta

import pytest

from alround_operator.controllers.round.resource import EVENT_KIND, JOB_KIND, QUEUE_LABEL
from testkit.servers import wait_until
from tests.support.kuberay.kueue import NO_QUOTA_MESSAGE
from tests.support.stepped_cluster import SteppedCluster

# Postdates a RayJob's start time, so that a short deadline cannot expire while the head starts.
HEAD_START_ALLOWANCE = timedelta(minutes=-5)


@pytest.fixture(scope="module", autouse=True)
def operator(control_plane):
    with control_plane.run_operator(resyncSeconds=2) as operator:
        yield operator


@pytest.fixture
def cluster(namespace):
    cluster = SteppedCluster(namespace)
    with closing(cluster.kubelet):
        yield cluster


def list_event_reasons(cluster):
    events = cluster.store.list_objects(EVENT_KIND)
    return [event["reason"] for event in events if event["involvedObject"]["name"] == "one"]


def wait_for_resync(control_plane):
    """Each resync starts with a list, so one has completed when the second starts."""
    list_count = control_plane.count_requests(["alrounds"], ["LIST"])
    wait_until(lambda: control_plane.count_requests(["alrounds"], ["LIST"]) >= list_count + 2)


@pytest.mark.parametrize(
    ("exit_code", "expected_final_states", "expected_status"),
    [
        (0, ["Running/SUCCEEDED", "Complete/SUCCEEDED"], ("Succeeded", "Published")),
        (3, ["Running/FAILED", "Failed/FAILED"], ("Waiting", "WaitingForLabels")),
    ],
)
def test_round_follows_kuberay_sequence(cluster, exit_code, expected_final_states, expected_status):
    cluster.namespace.apply_round()
    cluster.namespace.wait_for_reason("Starting")
    cluster.step_until_job_state("Running/RUNNING")
    cluster.runtime.heads[0].exit_driver(exit_code)
    cluster.step_until_status(*expected_status)
    start_states = ["/", "Initializing/", "Running/", "Running/PENDING", "Running/RUNNING"]
    assert cluster.list_job_states() == [*start_states, *expected_final_states]
    cluster.step_until(lambda: not cluster.list_active_pods())


def test_round_that_queued_past_start_deadline_runs_when_admitted(cluster):
    cluster.kueue.has_quota, cluster.clock_lag = False, timedelta(hours=1)
    cluster.namespace.apply_round(compute={"queue": "gpus", "retries": 0})
    cluster.namespace.wait_for_reason("Starting")
    cluster.step_until_job_state("Suspended/")
    cluster.namespace.wait_for_reason("Queued")
    cluster.kueue.has_quota, cluster.clock_lag = True, timedelta()
    cluster.step_until_job_state("/")
    assert cluster.namespace.wait_for_reason("Starting")["state"] == "Starting"
    cluster.step_until_status("Running", "Running")
    expected_states = ["/", "Initializing/", "Suspending/", "Suspended/", "/", "Initializing/"]
    assert cluster.list_job_states()[:6] == expected_states


def test_preemption_by_kueue_is_not_a_failure(cluster):
    cluster.start_driver(queue="gpus", retries=0)
    cluster.kueue.has_quota = False
    cluster.step_until(lambda: not cluster.list_active_pods())
    cluster.step_until_status("Queued", "Queued")
    cluster.kueue.has_quota = True
    assert cluster.step_until_status("Running", "Running")["failures"] == 0
    assert len(cluster.runtime.heads) == 2


@pytest.mark.parametrize(
    ("queue", "expected_cause"),
    [("nosuch", "LocalQueue nosuch doesn't exist"), ("gpus", NO_QUOTA_MESSAGE)],
)
def test_queued_status_has_cause_from_workload(cluster, queue, expected_cause):
    cluster.kueue.has_quota = False
    cluster.namespace.apply_round(compute={"queue": queue})
    cluster.step_until(lambda: cluster.get_status().get("message", "").endswith(expected_cause))
    assert cluster.get_status()["state"] == "Queued"


def test_submitter_that_quota_refuses_fails_round_and_releases_head(cluster):
    cluster.namespace.run_kubectl("create", "quota", "one-pod", "--hard=pods=1")
    wait_until(lambda: "used" in cluster.namespace.run_kubectl("get", "quota", "-o", "json"))
    cluster.clock_lag = HEAD_START_ALLOWANCE
    cluster.namespace.apply_round(compute={"startDeadlineSeconds": 8, "retries": 0})
    status = cluster.step_until_status("Starting", "PodRefused")
    assert status["message"].startswith("a pod is forbidden: exceeded quota: one-pod")
    assert cluster.get_job_state() == "Running/"
    cluster.step_until_status("Failed", "PodRefused")
    cluster.step_until(lambda: not cluster.list_active_pods())
    assert "Running" not in list_event_reasons(cluster)


def test_lost_head_is_a_counted_failure_with_event(cluster):
    cluster.start_driver(retries=1, retrySeconds=1)
    cluster.delete_pod("head")
    cluster.step_until(lambda: "HeadLost" in list_event_reasons(cluster))
    assert cluster.step_until_status("Running", "Running")["failures"] == 1
    cluster.delete_pod("head")
    assert "head pod" in cluster.step_until_status("Failed", "HeadLost")["message"]
    cluster.step_until(lambda: not cluster.list_active_pods())


def test_preempted_worker_is_awaited_while_another_is_unschedulable(control_plane, cluster):
    cluster.kubelet.gpu_node_count, cluster.clock_lag = 1, HEAD_START_ALLOWANCE
    head = cluster.start_driver(workers=2, retries=0, startDeadlineSeconds=5)
    head.requested_worker_count = 2
    cluster.step_until_status("Running", "Unschedulable")
    wait_until(lambda: cluster.get_pod_age_seconds("worker") > 5)
    cluster.kubelet.gpu_node_count = 0
    cluster.delete_pod("worker")
    cluster.step()
    wait_for_resync(control_plane)
    cluster.kubelet.gpu_node_count = 2
    assert cluster.step_until_status("Running", "Running")["failures"] == 0


def test_min_workers_do_not_delay_driver(cluster):
    cluster.kubelet.gpu_node_count = 0
    assert cluster.start_driver(workers=8, minWorkers=8).has_running_driver


def test_network_policy_is_named_if_kuberay_cannot_reach_head(cluster):
    cluster.jobs.can_reach_heads = False
    cluster.namespace.apply_round(compute={"retries": 0})
    cluster.step_until_status("Starting", "HeadUnreachable")
    cluster.clock_lag = timedelta(minutes=-6)
    status = cluster.step_until_status("Failed", "HeadUnreachable")
    assert "networkPolicy.kuberayNamespaces" in status["message"]


def test_deadline_deletes_ray_job_whose_driver_is_running(cluster):
    cluster.start_driver(deadlineSeconds=600)
    cluster.clock_lag = timedelta(minutes=-11)
    cluster.step_until_status("Failed", "DeadlineExceeded")
    wait_until(lambda: not cluster.namespace.list_jobs())


def test_missing_service_account_is_named_until_it_is_created(cluster):
    cluster.namespace.apply_round(compute={"serviceAccountName": "imagery"})
    assert "'imagery'" in cluster.step_until_status("Starting", "ServiceAccountMissing")["message"]
    cluster.namespace.run_kubectl("create", "serviceaccount", "imagery")
    cluster.step_until_status("Running", "Running")


def test_waiting_for_labels_uses_one_pod_and_no_ray_job(cluster):
    namespace, checks = cluster.namespace, cluster.runtime.commands
    namespace.apply_round("zero")
    namespace.apply_round(after="zero", compute={"queue": "gpus", "labelCheckSeconds": 1})
    first_job_name = namespace.finish_job("zero")
    for check_index, exit_code in enumerate([3, 3, 0]):
        cluster.step_until(lambda: len(checks) > check_index)  # noqa: B023
        assert list(namespace.list_jobs()) == [first_job_name]
        (job,) = cluster.store.list_objects(JOB_KIND)
        assert QUEUE_LABEL not in job["metadata"]["labels"]
        assert len(cluster.list_active_pods()) == 1
        if check_index:
            assert cluster.get_status()["message"] == "waiting for labels: 2 of 6"
        checks[-1].exit(exit_code, "waiting for labels: 2 of 6\n")
    assert cluster.step_until_status("Running", "Running")["failures"] == 0
    assert list_event_reasons(cluster).count("WaitingForLabels") == 1
