"""Progress on standard error: bars on a terminal, and log lines anywhere else."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from threading import Event, Thread

from rich import progress as rich_progress
from rich.console import Console

from alround.core.progress import Progress

logger = logging.getLogger("alround")

LOG_INTERVAL_SECONDS = 15


@dataclass
class _Step:
    name: str
    total_count: int
    unit: str
    finished_count: int = 0
    # The rate is measured from the first result, since starting the workers does not recur.
    first_count: int = 0
    first_time: float = 0
    start_time: float = field(default_factory=time.monotonic)

    def advance(self, count: int) -> None:
        # Capped, because a lost worker's tiles are reported twice.
        self.finished_count = min(self.total_count, self.finished_count + count)
        if not self.first_count:
            self.first_count, self.first_time = self.finished_count, time.monotonic()

    def format_rate(self) -> str:
        """Return the unit, with the rate and the remaining or elapsed time once they are known."""
        remaining_count = self.total_count - self.finished_count
        if not remaining_count:
            seconds = time.monotonic() - self.start_time
            rate = self.total_count / max(seconds, 1e-3)
            return f"{self.unit}, {format_rate(rate)}/s, in {_format_duration(seconds)}"
        if self.finished_count == self.first_count:
            return self.unit
        seconds = time.monotonic() - self.first_time
        rate = (self.finished_count - self.first_count) / max(seconds, 1e-3)
        return (
            f"{self.unit}, {format_rate(rate)}/s, {_format_duration(remaining_count / rate)} left"
        )


class ConsoleProgress(Progress):
    """Away from a terminal, a stage logs its current step periodically, and one line at its end."""

    _stage_name: str | None = None
    _step: _Step | None = None  # the running one
    _stage_totals = ""

    @contextmanager
    def track_stage(self, name: str) -> Iterator[None]:
        with super().track_stage(name), self._log_stage(name):
            yield

    @contextmanager
    def track_step(
        self, name: str, total_count: int, unit: str = "tiles"
    ) -> Iterator[Callable[[int], None]]:
        if not total_count:
            yield lambda _: None
            return
        step = _Step(name, total_count, unit)
        stage: AbstractContextManager[None]
        stage = nullcontext() if self._stage_name else self._log_stage(name)
        with stage, _show_bar(step) as advance:
            self._step = step
            try:
                yield advance
            finally:
                self._step = None
            if name == self._stage_name:
                self._stage_totals = f", {total_count:,} {unit}"

    @contextmanager
    def _log_stage(self, name: str) -> Iterator[None]:
        if Console(stderr=True).is_terminal:
            yield
            return
        start_time, has_ended = time.monotonic(), Event()

        def log_periodically() -> None:
            while not has_ended.wait(LOG_INTERVAL_SECONDS):
                logger.info("%s: %s", name, self._format_progress(time.monotonic() - start_time))

        self._stage_name, self._stage_totals = name, ""
        thread = Thread(target=log_periodically, daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()
            self._stage_name = None
        seconds = time.monotonic() - start_time
        logger.info("%s: finished in %.1f s%s", name, seconds, self._stage_totals)

    def _format_progress(self, elapsed_seconds: float) -> str:
        if (step := self._step) is None:
            return f"running for {_format_duration(elapsed_seconds)}"
        prefix = "" if step.name == self._stage_name else f"{step.name} "
        return f"{prefix}{step.finished_count:,}/{step.total_count:,} {step.format_rate()}"


def format_rate(rate: float) -> str:
    """Return `rate` with two decimals if it is under 10, and otherwise with none."""
    return f"{rate:,.2f}" if rate < 10 else f"{rate:,.0f}"


@contextmanager
def _show_bar(step: _Step) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield step.advance
        return
    display = rich_progress.Progress(
        rich_progress.TextColumn(f"{step.name:<12}"),
        rich_progress.BarColumn(),
        rich_progress.MofNCompleteColumn(),
        rich_progress.TextColumn("{task.fields[rate]}"),
        console=console,
    )
    task_id = display.add_task(step.name, total=step.total_count, rate=step.unit)

    def advance(count: int) -> None:
        step.advance(count)
        display.update(task_id, completed=step.finished_count, rate=step.format_rate())

    with display:
        yield advance


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
