"""Reads COCO's compressed run-length code, for many masks at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alround.arrays import Array

BITS_PER_CHARACTER, FIRST_CHARACTER = 5, ord("0")
SIGN_BIT, CONTINUATION_BIT = 0x10, 0x20


class MaskRuns(NamedTuple):
    """Arrays with an element for each vertical run of set cells, in the order of the masks."""

    mask_indices: Array
    columns: Array
    tops: Array
    bottoms: Array  # exclusive


def decode_runs(codes: Sequence[bytes], row_count: int) -> MaskRuns:
    """Return the runs of masks that have `row_count` rows, without drawing them."""
    values, value_ends = _decode_integers(np.frombuffer(b"".join(codes), np.uint8))
    value_counts = np.diff(np.searchsorted(value_ends, np.cumsum([0, *map(len, codes)])))
    # Values alternate between a gap and a run. A mask's last gap is not needed.
    run_counts = value_counts // 2
    mask_indices = np.repeat(np.arange(len(codes)), run_counts)
    first_runs = (np.cumsum(run_counts) - run_counts)[mask_indices]
    run_numbers = np.arange(len(mask_indices)) - first_runs
    gap_indices = (np.cumsum(value_counts) - value_counts)[mask_indices] + 2 * run_numbers

    def accumulate(steps: Array) -> Array:
        totals = np.cumsum(steps)
        return np.asarray(totals - (totals - steps)[first_runs])

    # From a mask's fourth value on, COCO stores the difference from the value two before.
    first_gaps = values[gap_indices] * (run_numbers == 0)
    gaps = first_gaps + accumulate(values[gap_indices] - first_gaps)
    lengths = accumulate(values[gap_indices + 1])
    ends = accumulate(gaps + lengths)
    return _split_at_columns(mask_indices, ends - lengths, ends, row_count)


def _decode_integers(characters: Array) -> tuple[Array, Array]:
    """Return signed integers from groups of five bits, and the index of each one's last group."""
    groups = characters.astype(np.int64) - FIRST_CHARACTER
    ends = np.flatnonzero((groups & CONTINUATION_BIT) == 0)
    lengths = np.diff(ends, prepend=-1)
    starts = ends + 1 - lengths
    shifts = BITS_PER_CHARACTER * (np.arange(len(groups)) - np.repeat(starts, lengths))
    values = np.add.reduceat((groups & 31) << shifts, starts)
    return values - ((groups[ends] & SIGN_BIT) << (shifts[ends] + 1)), ends


def _split_at_columns(mask_indices: Array, starts: Array, ends: Array, row_count: int) -> MaskRuns:
    """A run of the code continues from the bottom of one column at the top of the next."""
    first_columns = starts // row_count
    column_counts = (ends - 1) // row_count - first_columns + 1
    run_indices = np.repeat(np.arange(len(starts)), column_counts)
    first_parts = np.cumsum(column_counts) - column_counts
    columns = np.arange(len(run_indices)) + (first_columns - first_parts)[run_indices]
    tops = np.maximum(starts[run_indices] - columns * row_count, 0)
    bottoms = np.minimum(ends[run_indices] - columns * row_count, row_count)
    return MaskRuns(mask_indices[run_indices], columns, tops, bottoms)
