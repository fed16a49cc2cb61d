from datetime import UTC, datetime, timedelta

import pytest

from alround_operator.controllers.round.decide import decide_round
from alround_operator.controllers.round.observe import ObservedState
from alround_operator.controllers.round.resource import JOB_LABEL, QUEUE_LABEL
from alround_operator.runtime.client import format_timestamp
from alround_specs.launch import ROLE_LABEL, TASK_ROLE
from tests.support.operator_factories import make_round

NOW = datetime(2027, 1, 1, tzinfo=UTC)
JOB_NAME = make_round().job_name


def make_timestamp(age_minutes):
    return format_timestamp(NOW - timedelta(minutes=age_minutes))


def make_job(phase=None, age_minutes=0, name=JOB_NAME, spec=None, **status):
    return {
        "metadata": {"name": name, "creationTimestamp": make_timestamp(age_minutes)},
        "spec": spec or {},
        "status": {"jobDeploymentStatus": phase, **status},
    }


def make_running_job(**status):
    return make_job("Running", 600, jobStatus="RUNNING", **status)


def make_worker(age_minutes, **status):
    metadata = {
        "name": "worker",
        "uid": "pod-uid",
        "labels": {JOB_LABEL: JOB_NAME, "ray.io/node-type": "worker"},
        "creationTimestamp": make_timestamp(age_minutes),
    }
    return {"metadata": metadata, "spec": {"containers": [{"name": "ray"}]}, "status": status}


def make_unschedulable_worker(age_minutes):
    condition = {"reason": "Unschedulable", "message": "Insufficient nvidia.com/gpu"}
    return make_worker(age_minutes, conditions=[condition])


def add_labels(pod, labels):
    return pod | {"metadata": pod["metadata"] | {"labels": pod["metadata"]["labels"] | labels}}


CPU_WORKER_LABELS = {ROLE_LABEL: TASK_ROLE}
HEAD = add_labels(make_worker(600, phase="Running"), {"ray.io/node-type": "head"})
RUNNING_CPU_WORKER = add_labels(make_worker(90, phase="Running"), CPU_WORKER_LABELS)
UNSCHEDULABLE_CPU_WORKER = add_labels(make_unschedulable_worker(90), CPU_WORKER_LABELS)
REPLICA_FAILURE = {
    "type": "ReplicaFailure",
    "status": "True",
    "message": "quota",
    "lastTransitionTime": make_timestamp(0),
}


@pytest.mark.parametrize(
    ("job", "expected_state", "expected_reason"),
    [
        (make_job(), "Starting", "Starting"),
        (make_job(age_minutes=2), "Starting", "KubeRaySilent"),
        (make_job(age_minutes=31), "Retrying", "KubeRaySilent"),
        (make_job(age_minutes=60, startTime=make_timestamp(60)), "Starting", "Starting"),
        (make_job("Initializing", 31), "Retrying", "StartDeadlineExceeded"),
        (make_job("Running", 1), "Starting", "Starting"),
        (make_job("Running", 31), "Retrying", "StartDeadlineExceeded"),
        (make_job("Running", jobStatusCheckFailureStartTime="t"), "Starting", "HeadUnreachable"),
        (make_job("Failed", reason="JobStatusCheckTimeoutExceeded"), "Retrying", "HeadUnreachable"),
        (
            make_job("Failed", reason="SubmissionFailed", jobStatus="RUNNING"),
            "Retrying",
            "HeadLost",
        ),
        (make_job("Initializing", 600, startTime=make_timestamp(1)), "Starting", "Starting"),
        (
            make_job("Initializing", rayClusterStatus={"conditions": [REPLICA_FAILURE]}),
            "Starting",
            "PodRefused",
        ),
        (make_job("Suspended", 600, spec={"suspend": True}), "Queued", "Queued"),
        (make_job("Running", 600, jobStatus="FAILED"), "Running", "Running"),
        (make_job("Complete", jobStatus="SUCCEEDED"), "Succeeded", "Published"),
        (make_job("Complete", jobStatus="STOPPED"), "Retrying", "AttemptFailed"),
        (make_job("ValidationFailed"), "Failed", "RayJobInvalid"),
        (make_job("Failed", reason="DeadlineExceeded"), "Failed", "DeadlineExceeded"),
        (make_job("Failed", message="failed with exit code 2, ..."), "Failed", "BadInput"),
        (make_job("Failed", message="failed with exit code 3, ..."), "Waiting", "WaitingForLabels"),
        (make_job("Failed", message="failed with exit code 255"), "Retrying", "AttemptFailed"),
    ],
)
def test_decide_round_maps_job_status_to_state(job, expected_state, expected_reason):
    decision = decide_round(make_round(), ObservedState(NOW, [job]))
    assert (decision.state, decision.reason) == (expected_state, expected_reason)
    assert not decision.create_job


@pytest.mark.parametrize(
    ("pods", "expected_state"),
    [
        ([make_unschedulable_worker(1)], "Running"),
        ([make_unschedulable_worker(31)], "Retrying"),
        ([make_unschedulable_worker(31), make_worker(31, phase="Running")], "Running"),
        ([make_unschedulable_worker(1), UNSCHEDULABLE_CPU_WORKER], "Running"),
        ([make_unschedulable_worker(31), UNSCHEDULABLE_CPU_WORKER], "Retrying"),
        ([make_unschedulable_worker(31), RUNNING_CPU_WORKER], "Retrying"),
    ],
)
def test_decide_round_retries_only_if_no_worker_starts_by_deadline(pods, expected_state):
    decision = decide_round(make_round(), ObservedState(NOW, [make_running_job()], pods))
    assert (decision.state, decision.reason) == (expected_state, "Unschedulable")
    assert not decision.create_job


def test_decide_round_only_reports_unschedulable_cpu_worker():
    observed = ObservedState(NOW, [make_running_job()], [HEAD, UNSCHEDULABLE_CPU_WORKER])
    decision = decide_round(make_round(), observed)
    assert (decision.state, decision.reason, decision.requeue_time) == ("Running", "Running", None)
    assert "without some CPU workers: pod worker cannot be scheduled" in decision.message


@pytest.mark.parametrize(
    ("worker_replicas", "scaling_age_minutes", "pods", "expected"),
    [
        (0, 90, [HEAD], ("Running", "Running")),
        (1, 90, [HEAD, make_worker(1, phase="Pending")], ("Running", "Running")),
        (1, 1, [HEAD, RUNNING_CPU_WORKER], ("Running", "PodRefused")),
        (1, 31, [HEAD, RUNNING_CPU_WORKER], ("Retrying", "PodRefused")),
    ],
)
def test_decide_round_retries_on_refused_pod_only_if_it_is_required(
    worker_replicas, scaling_age_minutes, pods, expected
):
    refusal = REPLICA_FAILURE | {"lastTransitionTime": make_timestamp(90)}
    job = make_running_job(rayClusterStatus={"conditions": [refusal]})
    managed_fields = [
        {"time": make_timestamp(scaling_age_minutes)},
        {"time": make_timestamp(0), "subresource": "status"},
    ]
    groups = [
        {"groupName": "workers", "replicas": worker_replicas},
        {"groupName": "cpu-workers", "replicas": 20},
    ]
    cluster = {"metadata": {"managedFields": managed_fields}, "spec": {"workerGroupSpecs": groups}}
    decision = decide_round(make_round(), ObservedState(NOW, [job], pods, job_cluster=cluster))
    assert (decision.state, decision.reason) == expected


@pytest.mark.parametrize(
    ("fields", "expected_reason"),
    [
        ({"project": "/data/p"}, "PathNotOnVolume"),
        (
            {"cache": "/data/../c", "compute": {"volumes": [{"claim": "a", "mountPath": "/data"}]}},
            "PathNotOnVolume",
        ),
        (
            {"project": "/data/p", "compute": {"volumes": [{"claim": "a", "mountPath": "/data/"}]}},
            "Starting",
        ),
        ({"compute": {"rayCluster": "shared"}}, "RayClusterMissing"),
        ({"after": "zero", "project": "s3://bucket/other"}, "PredecessorElsewhere"),
    ],
)
def test_decide_round_creates_job_only_for_valid_configuration(fields, expected_reason):
    predecessor = {"spec": {"project": "s3://bucket/p/"}, "status": {"state": "Succeeded"}}
    decision = decide_round(make_round(**fields), ObservedState(NOW, predecessor=predecessor))
    assert decision.reason == expected_reason
    assert decision.create_job == (expected_reason == "Starting")


def test_decide_round_deletes_previous_job_before_creating_one():
    decision = decide_round(make_round(), ObservedState(NOW, [make_job("Running", name="older")]))
    assert decision.jobs_to_delete == ("older",)
    assert not decision.create_job


def test_decide_round_does_not_count_waiting_for_labels_as_failure():
    round = make_round(status={"rayJob": JOB_NAME, "exitCode": 3, "error": "62 of 100"})
    decision = decide_round(round, ObservedState(NOW, [make_job("Failed")]))
    assert decision.message == "62 of 100"
    assert decision.requeue_time == NOW + timedelta(minutes=15)
    assert "failures" not in decision.status_updates


def test_decide_round_doubles_retry_delay_per_failure():
    round = make_round(status={"failures": 2})
    decision = decide_round(round, ObservedState(NOW, [make_job("Failed")]))
    assert decision.requeue_time == NOW + timedelta(minutes=2)


def add_container_statuses(pod, *statuses):
    return pod | {"status": pod["status"] | {"containerStatuses": list(statuses)}}


def test_decide_round_waits_for_workers_after_one_has_started():
    round = make_round(status={"rayJob": JOB_NAME, "cluster": {"hasStartedWorker": True}})
    observed = ObservedState(NOW, [make_running_job()], [make_unschedulable_worker(300)])
    decision = decide_round(round, observed)
    assert (decision.state, decision.reason) == ("Running", "Unschedulable")


@pytest.mark.parametrize(
    ("compute", "age_minutes", "expected_state"),
    [
        ({"gpusPerWorker": 0}, 300, "Running"),
        ({"fallbackWorkerPod": {}}, 39, "Running"),
        ({"fallbackWorkerPod": {}}, 41, "Retrying"),
        ({"retries": 0}, 31, "Failed"),
    ],
)
def test_decide_round_adapts_worker_deadline_to_compute(compute, age_minutes, expected_state):
    observed = ObservedState(NOW, [make_running_job()], [make_unschedulable_worker(age_minutes)])
    decision = decide_round(make_round(compute=compute), observed)
    assert (decision.state, decision.reason) == (expected_state, "Unschedulable")


@pytest.mark.parametrize(
    ("message", "expected_state"),
    [
        ('pods "a-1" is forbidden: exceeded quota: team', "Retrying"),
        ('pods "a-1" is forbidden: no PriorityClass with name batch was found', "Failed"),
        ("Internal error occurred: failed calling webhook", "Retrying"),
    ],
)
def test_decide_round_retries_refused_head_unless_spec_is_wrong(message, expected_state):
    cluster_status = {"conditions": [REPLICA_FAILURE | {"message": message}]}
    job = make_job("Initializing", 31, rayClusterStatus=cluster_status)
    decision = decide_round(make_round(), ObservedState(NOW, [job]))
    assert (decision.state, decision.reason) == (expected_state, "PodRefused")


def test_decide_round_leaves_slow_start_to_kueue():
    job = make_job("Initializing", 60)
    job["metadata"]["labels"] = {QUEUE_LABEL: "gpus"}
    observed = ObservedState(NOW, [job], [HEAD, make_unschedulable_worker(60)])
    decision = decide_round(make_round(compute={"queue": "gpus"}), observed)
    assert (decision.state, decision.reason) == ("Starting", "Unschedulable")


def test_decide_round_only_reports_crashing_autoscaler():
    sidecar = {
        "name": "autoscaler",
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"reason": "Error", "exitCode": 1}},
    }
    observed = ObservedState(NOW, [make_running_job()], [add_container_statuses(HEAD, sidecar)])
    decision = decide_round(make_round(), observed)
    assert (decision.state, decision.reason) == ("Running", "CrashLoopBackOff")


def test_decide_round_counts_head_that_ran_out_of_memory():
    container = {"name": "ray", "lastState": {"terminated": {"reason": "OOMKilled"}}}
    observed = ObservedState(NOW, [make_running_job()], [add_container_statuses(HEAD, container)])
    decision = decide_round(make_round(), observed)
    assert (decision.state, decision.status_updates["failures"]) == ("Retrying", 1)
    assert "OOMKilled. Increase spec.compute.headMemory" in decision.message


@pytest.mark.parametrize(
    ("phase", "expected_state"), [("Running", "Running"), ("Failed", "Succeeded")]
)
def test_decide_round_trusts_driver_report_if_kuberay_cannot_poll(phase, expected_state):
    round = make_round(status={"rayJob": JOB_NAME, "stage": "done"})
    assert decide_round(round, ObservedState(NOW, [make_job(phase, 600)])).state == expected_state


def test_decide_round_ignores_report_of_earlier_attempt():
    round = make_round(status={"rayJob": "older", "exitCode": 2, "error": "bad"})
    assert decide_round(round, ObservedState(NOW, [make_job("Failed")])).state == "Retrying"


@pytest.mark.parametrize(("driver_status", "expected"), [("RUNNING", (JOB_NAME,)), ("FAILED", ())])
def test_decide_round_deletes_failed_job_only_if_driver_may_be_running(driver_status, expected):
    round = make_round(status={"state": "Failed"}, compute={"rayCluster": "shared"})
    job = make_job("Failed", reason="DeadlineExceeded", jobStatus=driver_status)
    assert decide_round(round, ObservedState(NOW, [job])).jobs_to_delete == expected


@pytest.mark.parametrize(
    ("fields", "expected_reason"),
    [
        ({}, "CheckingLabels"),
        ({"afterShare": 0}, "Starting"),
        ({"compute": {"rayCluster": "shared"}}, "Starting"),
    ],
)
def test_decide_round_starts_with_label_check_if_it_needs_labels(fields, expected_reason):
    predecessor = {"spec": {"project": "s3://bucket/p"}, "status": {"state": "Succeeded"}}
    observed = ObservedState(NOW, predecessor=predecessor, ray_cluster={"spec": {}})
    decision = decide_round(make_round(after="zero", **fields), observed)
    assert (decision.reason, decision.create_job) == (expected_reason, True)


@pytest.mark.parametrize(
    ("termination", "expected"),
    [
        ({"exitCode": 3}, ("Waiting", "WaitingForLabels", 0)),
        ({"exitCode": 2}, ("Failed", "BadInput", None)),
        ({"exitCode": 1}, ("Retrying", "AttemptFailed", 2)),
        ({"exitCode": 137, "reason": "OOMKilled"}, ("Starting", "LabelCheckOutOfMemory", None)),
    ],
)
def test_decide_round_maps_label_check_exit_to_state(termination, expected):
    round = make_round(after="zero", status={"failures": 1})
    check = make_job(name=round.label_check_name, conditions=[{"type": "Failed", "status": "True"}])
    pod = add_labels(make_worker(1, phase="Failed"), {JOB_LABEL: round.label_check_name})
    pod = add_container_statuses(pod, {"name": "ray", "state": {"terminated": termination}})
    decision = decide_round(round, ObservedState(NOW, pods=[pod], label_checks=[check]))
    assert (decision.state, decision.reason, decision.status_updates.get("failures")) == expected
