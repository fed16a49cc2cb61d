"""Prometheus metrics for each round and campaign, derived from their statuses at scrape time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from alround_operator.runtime.client import KubernetesObject
from alround_operator.runtime.controller import WatchEvent
from alround_operator.runtime.work_queue import ObjectKey
from alround_specs.status import State

# By status field: the metric's name after its kind's prefix, and its description.
ROUND_METRICS = {
    "tilesDone": ("tiles_done", "Tiles with proposals, including cached ones"),
    "tilesTotal": ("tiles", "Tiles in the archive"),
    "tilesPerSecond": ("tiles_per_second", "Mean throughput of the latest model step"),
    "gpuSeconds": ("gpu_seconds_total", "Time for which this attempt's model actors held a GPU"),
    "failures": ("failures", "Failed attempts that count against compute.retries"),
    "detectorAP": ("detector_ap", "The detector's AP at IoU 0.5, from 0 to 100"),
}
CAMPAIGN_METRICS = {
    "tilesLabelled": ("tiles_labelled", "Assigned tiles that have been returned with labels"),
    "detectorAP": ("detector_ap", "The latest detector's AP at IoU 0.5, from 0 to 100"),
}
CACHED_FIELDS = {"state", "reason", "stage", *ROUND_METRICS, *CAMPAIGN_METRICS}

Statuses = Mapping[ObjectKey, Mapping[str, Any]]


class StatusCache:
    """The `CACHED_FIELDS` of every object of one kind. Thread-safe."""

    def __init__(self) -> None:
        self._statuses: dict[ObjectKey, dict[str, Any]] = {}

    def record_event(self, event: WatchEvent) -> None:
        if event.is_deletion:
            self._statuses.pop(ObjectKey.from_object(event.resource), None)
        else:
            self._record_status(event.resource)

    def record_listing(self, resources: Iterable[KubernetesObject]) -> Iterator[KubernetesObject]:
        """Yield and record `resources`, and then drop the objects that they do not include."""
        absent_keys = set(self.copy_statuses())
        for resource in resources:
            absent_keys.discard(ObjectKey.from_object(resource))
            self._record_status(resource)
            yield resource
        for key in absent_keys:
            self._statuses.pop(key, None)

    def copy_statuses(self) -> Statuses:
        return self._statuses.copy()  # atomic, so a watch thread cannot resize it meanwhile

    def _record_status(self, resource: KubernetesObject) -> None:
        status = resource["status"]
        fields = {field: status[field] for field in CACHED_FIELDS if field in status}
        self._statuses[ObjectKey.from_object(resource)] = fields


class StatusCollector(Collector):
    """A standby lists no objects, so only the leader exports these metrics."""

    def __init__(
        self, rounds: StatusCache, campaigns: StatusCache, is_leader: Callable[[], bool]
    ) -> None:
        self._rounds = rounds
        self._campaigns = campaigns
        self._is_leader = is_leader

    def collect(self) -> Iterator[Metric]:
        if not self._is_leader():
            return
        rounds = self._rounds.copy_statuses()
        yield _build_round_counts(rounds)
        yield _build_round_stages(rounds)
        yield from _build_object_metrics("round", rounds, ROUND_METRICS)
        campaigns = self._campaigns.copy_statuses()
        yield from _build_object_metrics("campaign", campaigns, CAMPAIGN_METRICS)


def _build_round_counts(statuses: Statuses) -> Metric:
    counts = Counter(status.get("state") for status in statuses.values())
    metric = GaugeMetricFamily("alround_rounds", "ALRounds in each state", labels=["state"])
    for state in get_args(State):
        metric.add_metric([state], counts[state])
    return metric


def _build_round_stages(statuses: Statuses) -> Metric:
    labels = ["namespace", "round", "stage"]
    metric = GaugeMetricFamily("alround_round_stage", "1 for the running stage", labels=labels)
    for key, status in statuses.items():
        if status.get("state") == "Running" and "stage" in status:
            metric.add_metric([*key, status["stage"]], 1)
    return metric


def _build_object_metrics(
    kind: str, statuses: Statuses, definitions: Mapping[str, tuple[str, str]]
) -> Iterator[Metric]:
    labels = ["namespace", kind]
    states = GaugeMetricFamily(
        f"alround_{kind}_state", "1 for the current state", labels=[*labels, "state", "reason"]
    )
    for key, status in statuses.items():
        if "state" in status:
            states.add_metric([*key, status["state"], status.get("reason", "")], 1)
    yield states
    for field, (name, description) in definitions.items():
        family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        metric = family(f"alround_{kind}_{name}", description, labels=labels)
        for key, status in statuses.items():
            if field in status:
                metric.add_metric(key, status[field])
        yield metric
