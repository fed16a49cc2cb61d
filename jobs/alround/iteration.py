"""Iteration over sequences."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
Result = TypeVar("Result")


def batched(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Yield consecutive slices of `size` items. The last may be shorter."""
    return (items[start : start + size] for start in range(0, len(items), size))


@dataclass(frozen=True)
class LazyMap(Generic[T, Result]):
    """Like `map`, but with a length, from which an executor estimates the remaining work."""

    function: Callable[[T], Result]
    items: Sequence[T]

    def __iter__(self) -> Iterator[Result]:
        return map(self.function, self.items)

    def __len__(self) -> int:
        return len(self.items)
