import re

from alround.core.inference_usage import InferenceUsage
from alround.core.progress import Progress
from alround_operator.metrics import StatusCache, StatusCollector
from alround_operator.runtime import telemetry
from alround_operator.runtime.controller import WatchEvent
from alround_specs.status import Report
from scripts.generate import CHART_DIRECTORY, ROOT

LABELS = {"namespace": "team", "round": "one"}


def make_resource(name="one", **status):
    return {"metadata": {"namespace": "team", "name": name}, "status": status}


def collect_samples(cache, is_leader=True):
    """Return the labels and value of each sample of `cache`'s rounds, by metric name."""
    samples = {}
    for metric in StatusCollector(cache, StatusCache(), lambda: is_leader).collect():
        for sample in metric.samples:
            samples.setdefault(sample.name, []).append((sample.labels, sample.value))
    return samples


def test_driver_progress_becomes_round_metrics():
    fields = {}
    progress = Progress(lambda **update: fields.update(update))
    with progress.track_stage("precompute"):
        for step, tile_count in ("precompute", 100), ("embed", 10), ("embed", 30):
            usage = InferenceUsage(tile_count=tile_count, elapsed_seconds=4, gpu_seconds=8)
            progress.add_inference_usage(step, usage)
    status = Report().model_copy(update=fields).model_dump(exclude_none=True)
    cache = StatusCache()
    resource = make_resource(state="Running", reason="Running", failures=1, **status)
    cache.record_event(WatchEvent(resource, is_deletion=False))
    samples = collect_samples(cache)
    assert samples["alround_round_stage"] == [(LABELS | {"stage": "precompute"}, 1)]
    assert samples["alround_round_tiles_per_second"] == [(LABELS, 5)]
    assert samples["alround_round_gpu_seconds_total"] == [(LABELS, 24)]
    assert samples["alround_round_failures"] == [(LABELS, 1)]
    assert collect_samples(cache, is_leader=False) == {}


def test_deleted_and_unlisted_rounds_have_no_metrics():
    cache = StatusCache()
    resources = [make_resource(name, state="Failed", stage="score") for name in ("one", "a", "b")]
    list(cache.record_listing(resources))
    list(cache.record_listing(resources[:2]))
    cache.record_event(WatchEvent(resources[1], is_deletion=True))
    samples = collect_samples(cache)
    assert [labels["round"] for labels, _ in samples["alround_round_state"]] == ["one"]
    assert ({"state": "Failed"}, 1) in samples["alround_rounds"]
    assert "alround_round_stage" not in samples


def test_alerts_and_documentation_name_exported_metrics():
    collectors = [
        StatusCollector(StatusCache(), StatusCache(), lambda: True),
        *(telemetry.LEADER, telemetry.RECONCILE_SECONDS, telemetry.ERRORS),
    ]
    exported_names = {metric.name for collector in collectors for metric in collector.collect()}

    def find_metric_names(path):
        names = re.findall(r"alround_\w+", path.read_text())
        return {name.removesuffix("_total") for name in names}

    assert find_metric_names(CHART_DIRECTORY / "files/alerts.yaml") <= exported_names
    assert find_metric_names(ROOT / "docs/monitoring.md") == exported_names
