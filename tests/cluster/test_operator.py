"""The operator on a real API server. The tests set each RayJob's final status themselves."""

import json
import uuid

import pytest

from alround_operator.controllers.round.resource import ROUND_KIND
from testkit.control_plane import OPERATOR_NAMESPACE, CommandError
from testkit.servers import wait_until
from tests.support.kuberay import run_fake_kuberay
from tests.support.namespace_client import get_true_conditions
from tests.support.operator_factories import POD_SETTINGS, make_round_manifest
from tests.support.ray_jobs import build_job_pods, find_validation_errors

RECONCILE_COUNT_METRIC = "alround_reconcile_seconds_count"
FULL_COMPUTE = {
    "image": "registry.example/alround:1",
    "imagePullSecrets": ["pull"],
    "workers": 8,
    "minWorkers": 1,
    "gpusPerWorker": 2,
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "spot", "operator": "Exists", "effect": "NoSchedule"}],
    **dict.fromkeys(
        ["headPod", "submitterPod", "workerPod", "fallbackWorkerPod", "cpuWorkerPod"], POD_SETTINGS
    ),
    "serviceAccountName": "default",
    "secrets": ["storage"],
    "volumes": [{"claim": "imagery", "mountPath": "/imagery", "readOnly": True}],
    "fsGroup": 1000,
    "models": {"claim": "models", "mirror": "https://mirror.example", "offline": True},
}


@pytest.fixture(scope="module", autouse=True)
def operator(control_plane):
    with control_plane.run_operator(resyncSeconds=3) as operator:
        yield operator
    records = [json.loads(line) for line in operator.log_path.read_text().splitlines()]
    assert not [record for record in records if record["level"] != "info"]


@pytest.fixture
def starting_status(namespace):
    """The status of round `one` after its RayJob was created."""
    namespace.apply_round()
    return namespace.wait_for_reason("Starting")


@pytest.fixture
def succeeded_status(namespace, starting_status):
    """The status of round `one` after its RayJob succeeded."""
    namespace.finish_job()
    return namespace.wait_for_reason("Published")


def is_authorised(namespace, service_account, *request):
    user = f"--as=system:serviceaccount:{service_account}"
    try:
        return bool(namespace.run_kubectl("auth", "can-i", user, *request))
    except CommandError:
        return False


@pytest.fixture(scope="module")
def pod_classes(control_plane):
    """The PriorityClass and the RuntimeClass that `POD_SETTINGS` names."""
    control_plane.run_kubectl("create", "priorityclass", "batch", "--value=1")
    header = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
    control_plane.apply_manifests(
        "default", header | {"metadata": {"name": "batch"}, "handler": "runc"}
    )


@pytest.mark.usefixtures("pod_classes")
@pytest.mark.parametrize(
    "compute", [{}, FULL_COMPUTE, {"queue": "gpus", "workers": 4}, {"workers": 0}]
)
def test_ray_job_passes_kuberay_and_pod_security_validation(namespace, compute):
    name = "7" + "x" * 62
    label_source = {"labelStudio": {"url": "http://studio", "tokenSecret": "studio"}}
    namespace.apply_round(name, compute=compute, labels=[label_source])
    namespace.wait_for_reason("Starting", name)
    (job,) = namespace.list_jobs().values()
    assert find_validation_errors(job) == []
    pods = build_job_pods(job)
    namespace.validate_manifests(*pods.values())
    del pods["head"]["spec"]["securityContext"]
    with pytest.raises(CommandError, match="violates PodSecurity"):
        namespace.validate_manifests(pods["head"])


def test_status_changes_from_reconciling_to_succeeded(starting_status, succeeded_status):
    assert get_true_conditions(starting_status) == {"Reconciling"}
    assert get_true_conditions(succeeded_status) == {"Ready", "Succeeded"}
    assert succeeded_status["resultURI"] == "s3://bucket/p/rounds/one/"


@pytest.mark.usefixtures("succeeded_status")
def test_succeeded_round_rejects_spec_changes(namespace):
    for change in {"budget": {"tiles": 4}}, {"classes": ["added"]}:
        with pytest.raises(CommandError, match="is immutable after the round has succeeded"):
            namespace.apply_round(**change)


def test_succeeded_round_does_not_rerun_after_compute_change(namespace, succeeded_status):
    job_name = succeeded_status["rayJob"]
    namespace.run_kubectl("delete", "rayjob", job_name)
    namespace.apply_round(compute={"image": "newer:1"})
    assert namespace.wait_for_reason("Published")["rayJob"] == job_name
    assert not namespace.list_jobs()
    events = namespace.run_kubectl("describe", "alround", "one").partition("Events:")[2]
    assert events.count("Starting") == 1
    assert events.count("Published") == 1


@pytest.mark.usefixtures("succeeded_status")
def test_kubectl_get_shows_state_and_reason(namespace):
    row = namespace.run_kubectl("get", "alr").splitlines()[1]
    assert row.split()[:3] == ["one", "Succeeded", "Published"]


@pytest.mark.usefixtures("starting_status")
def test_resync_does_not_write_unchanged_round(control_plane, namespace, operator):
    def count_list_requests():
        return control_plane.count_requests(["alrounds"], ["LIST"])

    resource = namespace.get_round()
    reconcile_count = operator.read_metric(RECONCILE_COUNT_METRIC)
    list_count = count_list_requests()
    # Each resync starts with a list, so two have completed when the third starts.
    wait_until(lambda: count_list_requests() >= list_count + 3)
    assert operator.read_metric(RECONCILE_COUNT_METRIC) > reconcile_count
    assert namespace.get_round() == resource


def test_operator_writes_only_status_subresource(control_plane, namespace):
    manifest = make_round_manifest()
    namespace.apply_manifests(manifest)
    namespace.wait_for_reason("Starting")
    resource = control_plane.client.get_object(ROUND_KIND, namespace.name, "one")
    assert resource["spec"] == manifest["spec"]
    assert "finalizers" not in resource["metadata"]
    field_managers = {
        entry["manager"]
        for entry in resource["metadata"]["managedFields"]
        if entry.get("subresource") != "status"
    }
    assert field_managers == {"kubectl-client-side-apply"}


def test_ray_job_does_not_inherit_round_labels(namespace):
    manifest = make_round_manifest()
    manifest["metadata"]["labels"] = {"app.kubernetes.io/instance": "argo-app"}
    namespace.apply_manifests(manifest)
    namespace.wait_for_reason("Starting")
    assert "argo-app" not in json.dumps(namespace.list_jobs())


@pytest.mark.usefixtures("starting_status")
def test_metrics_count_rounds_by_state(operator):
    assert operator.read_metric('alround_rounds{state="Starting"}') >= 1


def test_health_endpoint_succeeds(operator):
    assert operator.fetch_text("/healthz") == ""


def test_bad_input_is_terminal_until_spec_is_edited(namespace):
    namespace.apply_round()
    failed_job_name = namespace.finish_job(exit_code=2)
    assert get_true_conditions(namespace.wait_for_reason("BadInput")) == {"Stalled"}
    assert list(namespace.list_jobs()) == [failed_job_name]
    namespace.apply_round(budget={"tiles": 4})
    new_job_name = namespace.wait_for_reason("Starting")["rayJob"]
    assert new_job_name != failed_job_name
    assert list(namespace.list_jobs()) == [new_job_name]


def test_crash_is_retried_up_to_retry_limit(namespace):
    namespace.apply_round(compute={"retries": 1, "retrySeconds": 3})
    first_job_name = namespace.finish_job(exit_code=1)
    namespace.wait_for_reason("AttemptFailed")
    assert namespace.finish_job(exit_code=1) != first_job_name
    assert namespace.wait_for_reason("RetriesExhausted")["message"].endswith("last log line")


@pytest.mark.usefixtures("starting_status")
def test_suspend_deletes_ray_job_until_unset(namespace):
    namespace.apply_round(suspend=True)
    assert get_true_conditions(namespace.wait_for_reason("Suspended")) == {"Suspended"}
    assert not namespace.list_jobs()
    namespace.apply_round(suspend=False)
    namespace.wait_for_reason("Starting")


@pytest.mark.usefixtures("starting_status")
def test_deleting_round_deletes_all_children(namespace):
    def list_children():
        kinds = "rayjobs,roles,rolebindings,serviceaccounts,networkpolicies"
        return namespace.run_kubectl("get", kinds, "-l", "alround.io/round", "-o", "name").split()

    assert len({child.partition("/")[0] for child in list_children()}) == 5
    namespace.run_kubectl("delete", "alround", "one")
    wait_until(lambda: not list_children())


def test_dependent_round_reports_cycle_until_it_is_removed(namespace):
    namespace.apply_round("two", after="one")
    namespace.wait_for_reason("PredecessorMissing", "two")
    namespace.apply_round("one", after="two")
    assert namespace.wait_for_reason("Cycle", "two")["message"].endswith("two -> one -> two")
    namespace.apply_round("one")
    namespace.wait_for_reason("WaitingForPredecessor", "two")


def test_dependent_round_starts_after_failed_predecessor_succeeds(namespace):
    namespace.apply_round("one")
    namespace.apply_round("two", after="one")
    namespace.finish_job("one", exit_code=2)
    namespace.wait_for_reason("PredecessorFailed", "two")
    assert len(namespace.list_jobs()) == 1
    namespace.apply_round("one", classes=["corrected"])
    namespace.finish_job("one")
    namespace.wait_for_reason("CheckingLabels", "two")


@pytest.mark.parametrize(
    ("compute", "reason", "expected_message"),
    [
        ({"image": "alround:typo"}, "ImagePullFailed", "cannot pull image alround:typo"),
        ({"secrets": ["storage"]}, "SecretMissing", 'secret "storage" not found'),
    ],
)
def test_pod_startup_problem_fails_round_at_deadline(namespace, compute, reason, expected_message):
    with run_fake_kuberay(namespace):
        namespace.apply_round(compute=compute | {"startDeadlineSeconds": 6})
        assert expected_message in namespace.wait_for_reason(reason)["message"]
        namespace.run_kubectl("wait", "--for=condition=Stalled", "alround/one")
        assert expected_message in namespace.wait_for_reason(reason)["message"]
        wait_until(lambda: not namespace.list_jobs())


def test_refused_pod_is_reported_as_problem_only_if_worker_is_missing(namespace, starting_status):
    job_name = starting_status["rayJob"]
    job = namespace.list_jobs()[job_name]
    cluster_spec = job["spec"]["rayClusterSpec"]
    cluster = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "cluster"}}
    head = build_job_pods(job)["head"]
    namespace.apply_manifests(cluster | {"spec": cluster_spec}, head)
    refusal = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreateWorkerPod"}
    refusal |= {"message": "exceeded quota", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    namespace.patch_status(
        "rayjob",
        job_name,
        jobDeploymentStatus="Running",
        jobStatus="RUNNING",
        rayClusterName="cluster",
        rayClusterStatus={"conditions": [refusal]},
    )
    assert "CPU workers: exceeded quota" in namespace.wait_for_reason("Running")["message"]
    cluster_spec["workerGroupSpecs"][0]["replicas"] = 1
    namespace.apply_manifests(cluster | {"spec": cluster_spec})
    assert namespace.wait_for_reason("PodRefused")["state"] == "Running"


def test_quota_blocks_round_until_it_is_deleted(namespace):
    namespace.run_kubectl("create", "quota", "none", "--hard=count/rayjobs.ray.io=0")
    wait_until(lambda: "used" in namespace.run_kubectl("get", "quota", "-o", "json"))
    namespace.apply_round()
    assert "exceeded quota" in namespace.wait_for_reason("CreateRefused")["message"]
    namespace.run_kubectl("delete", "quota", "none")
    namespace.wait_for_reason("Starting")


def test_refusal_by_kueue_says_to_set_queue(namespace):
    """A policy stands in for Kueue's webhook in a namespace that has a default LocalQueue."""
    rule = {"apiGroups": ["ray.io"], "apiVersions": ["v1"], "resources": ["rayjobs"]}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}
    constraints = {
        "resourceRules": [rule | {"operations": ["CREATE"]}],
        "namespaceSelector": selector,
    }
    validation = {"expression": "!has(object.spec.rayClusterSpec.enableInTreeAutoscaling)"}
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": namespace.name}}
    policy = {"matchConstraints": constraints, "validations": [validation]}
    binding = {"policyName": namespace.name, "validationActions": ["Deny"]}
    namespace.apply_manifests(
        header | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        header | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )

    def apply_new_round():
        """The API server loads a new policy asynchronously."""
        namespace.apply_round(name := f"round-{uuid.uuid4().hex}")
        status = wait_until(lambda: "state" in (status := namespace.get_status(name)) and status)
        return status["reason"] == "CreateRefused" and status

    assert "Set spec.compute.queue" in wait_until(apply_new_round)["message"]
    namespace.apply_round(compute={"queue": "default"})
    namespace.wait_for_reason("Starting")


def test_status_reports_spec_error_that_cel_cannot_detect(namespace):
    namespace.apply_round(classes=["é", "É"])
    assert "classes must be unique" in namespace.wait_for_reason("InvalidSpec")["message"]


@pytest.mark.usefixtures("starting_status")
def test_driver_can_patch_only_its_round_status(namespace):
    (job,) = namespace.list_jobs().values()
    driver = f"{namespace.name}:{build_job_pods(job)['head']['spec']['serviceAccountName']}"
    assert is_authorised(namespace, driver, "patch", "alrounds/one", "--subresource=status")
    assert not is_authorised(namespace, driver, "patch", "alrounds/two", "--subresource=status")
    assert not is_authorised(namespace, driver, "patch", "alrounds/one")


@pytest.mark.parametrize(
    ("verb", "resource"),
    [("get", "secrets"), ("create", "pods"), ("patch", "alrounds"), ("escalate", "roles")],
)
def test_operator_lacks_unneeded_permission(namespace, verb, resource):
    assert not is_authorised(namespace, f"{OPERATOR_NAMESPACE}:alround-operator", verb, resource)


def test_standby_does_not_reconcile_without_lease(control_plane, operator):
    def count_lease_reads():
        return control_plane.count_requests(["leases"], ["GET"])

    with control_plane.run_operator(leaseSeconds=2) as standby:
        read_count = count_lease_reads()
        wait_until(lambda: count_lease_reads() >= read_count + 3)
        assert operator.read_metric("alround_leader") == 1
        assert standby.read_metric("alround_leader") == 0
        assert standby.read_metric(RECONCILE_COUNT_METRIC) == 0
