"""The operator on a real API server: start latency, memory at 1,000 rounds, and idle writes."""

import argparse
import re
import statistics
import tempfile
import time
from pathlib import Path

from alround_operator.controllers.round.resource import RAY_JOB_KIND, ROUND_KIND, ROUND_LABEL
from benchmarks.targets import report_targets, require_at_most
from testkit.control_plane import ControlPlane, OperatorProcess, run_control_plane
from testkit.factories import make_document
from testkit.servers import wait_until

SAMPLE_COUNT = 30
WAIT_TIMEOUT_SECONDS = 300
# Everything that the operator has permission to modify, except its Lease.
WRITABLE_RESOURCES = (
    "alcampaigns", "alrounds", "rayjobs", "events", "roles", "rolebindings", "serviceaccounts",
    "networkpolicies",
)  # fmt: skip
WRITE_VERBS = ("POST", "PUT", "PATCH", "APPLY", "DELETE")


def time_round_start(
    control_plane: ControlPlane, namespace: str, name: str, *, is_campaign: bool = False
) -> float:
    """Return the seconds from creating a round, or a campaign, until its RayJob exists."""
    manifest = make_document(name, project="s3://bucket/p", archive={"uri": "s3://bucket/a"})
    manifest["metadata"]["namespace"] = namespace
    if is_campaign:
        manifest |= {"kind": "ALCampaign", "spec": {"template": {"spec": manifest["spec"]}}}
    selector = f"{ROUND_LABEL}={name}-1" if is_campaign else f"{ROUND_LABEL}={name}"
    start_time = time.perf_counter()
    control_plane.client.create_object(manifest)
    while not control_plane.client.list_cached_objects(RAY_JOB_KIND, namespace, selector):
        time.sleep(0.01)
    return time.perf_counter() - start_time


def wait_for_steady_state(control_plane: ControlPlane, namespace: str) -> None:
    """Wait for each round's last change: without KubeRay, to `KubeRaySilent` after a minute."""

    def are_all_rounds_steady() -> bool:
        time.sleep(5)  # listing every round is expensive
        rounds = control_plane.client.iter_objects(ROUND_KIND, namespace)
        return all(round["status"].get("reason") == "KubeRaySilent" for round in rounds)

    wait_until(are_all_rounds_steady, WAIT_TIMEOUT_SECONDS)
    time.sleep(2)  # the last Event is created after the last status update


def wait_for_reconciles(operator: OperatorProcess, reconcile_count: int) -> None:
    metric = "alround_reconcile_seconds_count"
    target_count = operator.read_metric(metric) + reconcile_count

    def is_reached() -> bool:
        time.sleep(5)  # a scrape has several series for each round
        return operator.read_metric(metric) >= target_count

    wait_until(is_reached, WAIT_TIMEOUT_SECONDS)


def read_peak_memory_mb(process_id: int) -> float:
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kuberay", type=Path, help="a directory with KubeRay's CRDs")
    parser.add_argument("--rounds", type=int, default=1000)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        run_control_plane(Path(directory), options.kuberay) as control_plane,
    ):
        namespace = control_plane.create_namespace()
        with control_plane.run_operator() as operator:
            start_seconds = [
                time_round_start(control_plane, namespace, f"round-{index}")
                for index in range(options.rounds)
            ]
            campaign_seconds = [
                time_round_start(control_plane, namespace, f"campaign-{index}", is_campaign=True)
                for index in range(SAMPLE_COUNT)
            ]
            wait_for_steady_state(control_plane, namespace)
            start_write_count = control_plane.count_requests(WRITABLE_RESOURCES, WRITE_VERBS)
            wait_for_reconciles(operator, 2 * options.rounds)
            total_write_count = control_plane.count_requests(WRITABLE_RESOURCES, WRITE_VERBS)
            peak_memory_mb = read_peak_memory_mb(operator.process.pid)
    print(
        f"{start_write_count:.0f} writes to start {options.rounds} rounds; "
        f"slowest start {max(start_seconds):.2f} s; "
        f"median from a campaign's apply to its RayJob {statistics.median(campaign_seconds):.3f} s"
    )
    first_seconds = statistics.median(start_seconds[:SAMPLE_COUNT])
    last_seconds = statistics.median(start_seconds[-SAMPLE_COUNT:])
    report_targets(
        require_at_most("median seconds from apply to RayJob, first rounds", first_seconds, 0.1),
        require_at_most("median seconds from apply to RayJob, last rounds", last_seconds, 0.1),
        require_at_most("the operator's peak memory in MB", peak_memory_mb, 100),
        require_at_most("writes in two idle resyncs", total_write_count - start_write_count, 0),
    )


if __name__ == "__main__":
    main()
