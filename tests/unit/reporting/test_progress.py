"""`ConsoleProgress` when standard error is not a terminal."""

import logging
import re
import threading

import pytest
from rich.console import Console

from alround.reporting.progress import ConsoleProgress
from testkit.servers import wait_until


@pytest.fixture
def progress(monkeypatch, caplog):
    monkeypatch.setattr(Console, "is_terminal", False)
    caplog.set_level(logging.INFO, "alround")
    return ConsoleProgress()


@pytest.fixture
def wait_for_repeats(monkeypatch, caplog):
    """Shortens the log interval. A function that waits until two lines match its pattern."""
    monkeypatch.setattr("alround.reporting.progress.LOG_INTERVAL_SECONDS", 0.01)

    def wait_for_pattern(pattern):
        def count_matches():
            return sum(bool(re.fullmatch(pattern, line)) for line in caplog.messages)

        wait_until(lambda: count_matches() >= 2, timeout_seconds=10)

    return wait_for_pattern


def run_step(progress, name, tile_count):
    with progress.track_step(name, tile_count) as advance:
        advance(tile_count)


def test_stage_with_many_steps_logs_one_line(progress, caplog):
    with progress.track_stage("detect"):
        for step_name in ["train", "evaluate"] * 10:
            run_step(progress, step_name, 5)
    (line,) = caplog.messages
    assert re.fullmatch(r"detect: finished in \d+\.\d s", line)


def test_stage_logs_tile_count_of_step_with_same_name(progress, caplog):
    with progress.track_stage("precompute"):
        run_step(progress, "inspect", 3)
        run_step(progress, "precompute", 1200)
    (line,) = caplog.messages
    assert re.fullmatch(r"precompute: finished in \d+\.\d s, 1,200 tiles", line)


def test_step_outside_stage_logs_one_line(progress, caplog):
    run_step(progress, "export", 7)
    (line,) = caplog.messages
    assert re.fullmatch(r"export: finished in \d+\.\d s, 7 tiles", line)


def test_running_step_logs_progress_periodically(progress, wait_for_repeats):
    with progress.track_stage("detect"), progress.track_step("evaluate", 10) as advance:
        advance(3)
        wait_for_repeats("detect: evaluate 3/10 tiles")
        advance(4)
        wait_for_repeats(r"detect: evaluate 7/10 tiles, [\d,.]+/s, [\d:]+ left")


def test_step_that_does_not_advance_logs_periodically(progress, wait_for_repeats):
    with progress.track_stage("precompute"), progress.track_step("precompute", 10):
        wait_for_repeats("precompute: 0/10 tiles")


def test_stage_between_steps_logs_elapsed_time_periodically(progress, wait_for_repeats, caplog):
    with progress.track_stage("detect"):
        run_step(progress, "train", 5)
        caplog.clear()
        wait_for_repeats(r"detect: running for [\d:]+")


def test_no_line_announces_tiles_to_do(progress, wait_for_repeats, caplog):
    with progress.track_stage("detect"), progress.track_step("evaluate", 10):
        wait_for_repeats("detect: .*")
    assert "to do" not in "\n".join(caplog.messages)


def run_failing_stage(progress):
    with (
        pytest.raises(RuntimeError, match="step failed"),
        progress.track_stage("detect"),
        progress.track_step("detect", 10),
    ):
        raise RuntimeError("step failed")


def test_failed_stage_logs_no_finished_line(progress, caplog):
    run_failing_stage(progress)
    assert caplog.messages == []


def test_failed_stage_stops_its_logging_thread(progress):
    initial_threads = set(threading.enumerate())
    run_failing_stage(progress)
    assert set(threading.enumerate()) <= initial_threads
