"""Pauses Python's cycle collector for code that allocates many objects and few cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Each full collection traverses every object, so millions of them make it slow.

    As a decorator, it resumes after the function's local values are freed, and never visits those.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
