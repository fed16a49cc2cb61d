"""Compares a benchmark's measurements with its targets."""

import resource
import sys


def get_peak_memory_gb() -> float:
    """Return this process's peak resident memory."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def require_at_least(name: str, measured: float, target: float) -> tuple[str, bool]:
    """Return a description, and whether `measured` is at least `target`."""
    return f"{name}: {measured:.3f} (at least {target:g})", measured >= target


def require_at_most(name: str, measured: float, target: float) -> tuple[str, bool]:
    """Return a description, and whether `measured` is at most `target`."""
    return f"{name}: {measured:.3f} (at most {target:g})", measured <= target


def report_targets(*results: tuple[str, bool]) -> None:
    """Print each result, and exit with 1 if any target is missed."""
    for line, is_met in results:
        print(f"{line}: {'met' if is_met else 'MISSED'}")
    sys.exit(not all(is_met for _, is_met in results))
