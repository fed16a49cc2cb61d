"""COCO's compressed run-length code, for many masks at once."""

import numpy as np

from alround.arrays import Array
from alround.geometry.mask_runs import BITS_PER_CHARACTER, CONTINUATION_BIT, FIRST_CHARACTER


def encode_runs(boundary_bits: Array) -> tuple[Array, Array]:
    """Return the concatenated uint8 codes of N masks, and the (N,) length of each in bytes.

    `boundary_bits` is (N, cell cols, cell rows / 8), from `find_run_boundaries`, without padding.
    """
    mask_count, cols, byte_rows = boundary_bits.shape
    cell_count = cols * byte_rows * 8
    boundaries = _find_set_bits(boundary_bits.ravel())
    mask_ends = np.arange(1, mask_count + 1) * cell_count
    boundary_counts = np.searchsorted(boundaries, mask_ends)
    run_lengths = np.diff(np.insert(boundaries, boundary_counts, mask_ends), prepend=0)
    run_offsets = np.concatenate([[0], boundary_counts + np.arange(1, mask_count + 1)])

    # From a mask's fourth run on, COCO stores the difference from the run two before.
    run_numbers = np.arange(len(run_lengths)) - np.repeat(run_offsets[:-1], np.diff(run_offsets))
    values = run_lengths - np.roll(run_lengths, 2) * (run_numbers > 2)
    characters, character_offsets = _encode_integers(values.astype(np.int32))
    return characters, np.diff(character_offsets[run_offsets])


def _find_set_bits(packed: Array) -> Array:
    """Return the indices of the set bits, of which there are few, so zero words are skipped."""
    words = packed.view(np.uint32)
    word_indices = np.flatnonzero(words != 0)
    bits = np.unpackbits(words[word_indices].view(np.uint8), bitorder="little")
    bit_indices = np.flatnonzero(bits.view(np.bool_))
    return np.asarray(word_indices[bit_indices >> 5] << 5 | bit_indices & 31)


def _encode_integers(values: Array) -> tuple[Array, Array]:
    """Return signed `values` as groups of five bits, lowest first, and each value's offset."""
    _, magnitude_bits = np.frexp(values ^ (values >> 31))
    lengths = magnitude_bits // BITS_PER_CHARACTER + 1
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    characters = np.empty(offsets[-1], np.uint8)
    positions = offsets[:-1]
    while len(values):
        has_more = lengths > 1
        characters[positions] = (values & 31) + has_more * CONTINUATION_BIT + FIRST_CHARACTER
        remaining = np.flatnonzero(has_more)
        values = values[remaining] >> BITS_PER_CHARACTER
        positions, lengths = positions[remaining] + 1, lengths[remaining] - 1
    return characters, offsets
