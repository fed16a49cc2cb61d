"""Two rounds race to commit in one project, while a third project's round shares their cache."""

import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from testkit.servers import wait_until
from tests.support.round_driver import RUN_TIMEOUT_SECONDS
from tests.support.rounds import read_picked_ids


@pytest.fixture(scope="module")
def race(create_driver, inject_fault):
    first = create_driver(name="one")
    second = create_driver(name="two", bucket=first.bucket)
    other = create_driver(name="three", bucket=first.bucket, project=f"{first.bucket}/other")
    competitors = [first, second]
    have_both_selected = threading.Event()

    def delay_first_commit(method, path):
        # This counts drivers rather than requests, since a client repeats a request that is held.
        if method == "PUT" and path.endswith("/project/log/000000.json"):
            with suppress(TimeoutError):
                wait_until(
                    lambda: all("select: finished" in driver.read_log() for driver in competitors),
                    RUN_TIMEOUT_SECONDS,
                )
                have_both_selected.set()

    with inject_fault(delay_first_commit), ExitStack() as stack:
        for driver in first, second, other:
            driver.start_process()
            stack.callback(driver.kill_process)
        for driver in first, second, other:
            driver.wait_for_exit()
    assert have_both_selected.is_set()
    batches = [read_picked_ids(driver.project, driver.name) for driver in competitors]
    return SimpleNamespace(competitors=competitors, batches=batches, other=other)


def test_round_that_commits_first_selects_baseline_batch(baseline, race):
    assert read_picked_ids(baseline.project, baseline.name) in race.batches


def test_round_that_commits_second_repeats_selection(race):
    selection_counts = [driver.read_log().count("select: finished") for driver in race.competitors]
    assert sorted(selection_counts) == [1, 2]


def test_racing_rounds_select_disjoint_batches(race):
    assert len({*race.batches[0], *race.batches[1]}) == 6


def test_concurrent_cache_writes_do_not_change_result(baseline, race):
    assert race.other.read_result() == baseline.read_result()
