"""Reads rasters in subprocesses, so that a crash or hang in GDAL rejects only one scene."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from alround.core.scenes import RejectedScene

T = TypeVar("T")

TIMEOUT_VARIABLE = "ALROUND_READ_SECONDS"
DEFAULT_TIMEOUT_SECONDS = 120
THREADS_PER_PROCESS = 8  # to hide storage latency

_timeout_seconds = 0  # set in a subprocess: the maximum time without progress in GDAL


class ReaderPool:
    """Keeps idle subprocesses for reuse. Concurrent calls of `run` use separate ones."""

    def __init__(self, inherited_descriptors: Sequence[int] = ()) -> None:
        self._inherited_descriptors = inherited_descriptors
        self._idle_processes: list[_ReaderProcess] = []

    def run(
        self, read_function: Callable[[Any], T], requests: Sequence[tuple[str, Any]]
    ) -> list[T | RejectedScene]:
        """Call `read_function` on the argument of each `(scene_name, argument)` in `requests`.

        Returns results in input order, with a `RejectedScene` for each crash or timeout.
        """
        results: dict[int, T | RejectedScene] = {}
        arguments = {index: argument for index, (_, argument) in enumerate(requests)}
        self._run_batch(read_function, arguments, results)
        # If the subprocess died, any unfinished request may be the cause. Retry each separately.
        for index, (scene_name, argument) in enumerate(requests):
            if index in results:
                continue
            if reason := self._run_batch(read_function, {index: argument}, results):
                results[index] = RejectedScene(scene_name, reason)
        return [results[index] for index in range(len(requests))]

    def stop(self) -> None:
        """Stop the idle subprocesses."""
        while self._idle_processes:
            self._idle_processes.pop().stop()

    def _run_batch(
        self,
        read_function: Callable[[Any], T],
        arguments: Mapping[int, Any],
        results: dict[int, Any],
    ) -> str | None:
        """Add to `results`. Return the exit reason if the subprocess died, and otherwise None."""
        try:
            process = self._idle_processes.pop()
        except IndexError:
            process = _ReaderProcess(self._inherited_descriptors)
        try:
            process.pipe.send((read_function, arguments))
            for _ in arguments:
                index, result = process.pipe.recv()
                if isinstance(result, Exception):
                    raise result
                results[index] = result
        except (EOFError, ConnectionError):
            return process.stop()
        except BaseException:
            process.stop()
            raise
        self._idle_processes.append(process)
        return None


_default_pool = ReaderPool()
run_in_subprocess = _default_pool.run
stop_readers = _default_pool.stop


def reset_read_timeout() -> None:
    """Restart the timer that terminates this reader subprocess. Does nothing elsewhere."""
    if _timeout_seconds:
        signal.alarm(_timeout_seconds)


@contextmanager
def suspend_read_timeout() -> Iterator[None]:
    """Suspend the timer during storage requests, which have separate timeouts."""
    if _timeout_seconds:
        signal.alarm(0)
    try:
        yield
    finally:
        reset_read_timeout()


class _ReaderProcess:
    def __init__(self, inherited_descriptors: Sequence[int]) -> None:
        self.pipe, child_pipe = Pipe()
        self._timeout_seconds = int(os.environ.get(TIMEOUT_VARIABLE, DEFAULT_TIMEOUT_SECONDS))
        arguments = f"{child_pipe.fileno()}, {self._timeout_seconds}"
        code = f"import {__name__} as module; module._serve_requests({arguments})"
        with child_pipe:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                pass_fds=[child_pipe.fileno(), *inherited_descriptors],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )

    def stop(self) -> str:
        """Kill the process. Returns the exit reason, meaningful only if it had already died."""
        self.pipe.close()
        self._process.kill()
        exit_code = self._process.wait()
        if exit_code == -signal.SIGALRM:
            return f"read timed out after {self._timeout_seconds} s ({TIMEOUT_VARIABLE})"
        cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
        return f"reader process crashed ({cause})"


def _serve_requests(descriptor: int, timeout_seconds: int) -> None:
    global _timeout_seconds
    _timeout_seconds = timeout_seconds
    pipe = Connection(descriptor)
    threads = ThreadPoolExecutor(THREADS_PER_PROCESS)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        while True:
            read_function, arguments = pipe.recv()
            reset_read_timeout()
            index_by_future = {
                threads.submit(read_function, argument): index
                for index, argument in arguments.items()
            }
            for future in as_completed(index_by_future):
                reset_read_timeout()
                pipe.send((index_by_future.pop(future), future.exception() or future.result()))
            signal.alarm(0)
    except (EOFError, ConnectionError):  # the parent has exited
        os._exit(0)
