"""A round's telemetry. No result depends on it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from alround.core.inference_usage import InferenceUsage


class Progress:
    """Records stage times and model usage, and displays nothing. See `ConsoleProgress`."""

    def __init__(self, report_status: Callable[..., None] = lambda **_: None) -> None:
        """`report_status` takes the fields of `alround_specs.status.Report` as keywords."""
        self.report_status = report_status
        self.stage_seconds: dict[str, float] = defaultdict(float)
        self.inference_usage: dict[str, InferenceUsage] = defaultdict(InferenceUsage)  # by step

    @contextmanager
    def track_stage(self, name: str) -> Iterator[None]:
        """Report the stage's start, and add its duration to `stage_seconds`."""
        self.report_status(stage=name)
        start_time = time.monotonic()
        yield
        self.stage_seconds[name] += time.monotonic() - start_time

    def add_inference_usage(self, step: str, usage: InferenceUsage) -> None:
        """Add `usage` to the step's total, and report its throughput and all steps' GPU time."""
        self.inference_usage[step].add(usage)
        self.report_status(
            tiles_per_second=self.inference_usage[step].to_record().tiles_per_second,
            gpu_seconds=round(sum(total.gpu_seconds for total in self.inference_usage.values()), 2),
        )

    @contextmanager
    def track_step(
        self, name: str, total_count: int, unit: str = "tiles"
    ) -> Iterator[Callable[[int], None]]:
        """Yield a function to call with the number of units finished since its last call."""
        yield lambda _: None
