"""Retries of storage requests that fail with a transient error."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}


def call_with_retry(
    request: Callable[[], T],
    delays_seconds: Sequence[float],
    is_transient: Callable[[Exception], bool],
) -> T:
    """Return `request()`, retrying after each delay while it raises a transient error."""
    for delay_seconds in delays_seconds:
        try:
            return request()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(delay_seconds)
    return request()
