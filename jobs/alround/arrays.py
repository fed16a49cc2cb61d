"""Array type aliases, and array functions that belong to no domain."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]


def normalise_l2(vectors: Floats) -> Floats:
    """Return `vectors` scaled to unit length along the last axis. A zero vector stays zero."""
    scaled: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-9)
    return scaled


def concatenate_ranges(starts: Array, stops: Array) -> Array:
    """Return the integers from each of `starts` up to the matching one of `stops`, in order."""
    lengths = stops - starts
    return np.asarray(np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths))


def find_sorted(sorted_values: Array, values: Array) -> tuple[Array, Array]:
    """Return a mask of the `values` that are in `sorted_values`, and their indices there."""
    indices = np.searchsorted(sorted_values, values)
    found_mask = indices < len(sorted_values)
    found_mask[found_mask] = sorted_values[indices[found_mask]] == values[found_mask]
    return found_mask, indices[found_mask]
