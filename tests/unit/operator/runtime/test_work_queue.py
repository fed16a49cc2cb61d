import threading
import time

import pytest

from alround_operator.runtime.work_queue import ObjectKey, Priority, WorkQueue

ONE, TWO, THREE = (ObjectKey("team", name) for name in ("one", "two", "three"))


@pytest.fixture
def queue():
    return WorkQueue(threading.Event())


def test_pop_key_returns_each_key_once_in_priority_order(queue):
    for key in ONE, TWO, THREE:
        queue.enqueue(key, Priority.LOW)
    queue.enqueue(THREE)
    assert list(iter(queue.pop_key, None)) == [THREE, ONE, TWO]


def test_pop_key_returns_only_expired_timers(queue):
    queue.enqueue_at(ONE, time.time() + 3600)
    queue.enqueue_at(TWO, time.time() - 1)
    assert list(iter(queue.pop_key, None)) == [TWO]
