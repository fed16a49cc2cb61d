"""Converts the masks of label files to outlines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from alround.arrays import Array

# Removes the steps of a diagonal edge.
SIMPLIFY_TOLERANCE_PX = 0.75
# A larger mask keeps only its box, which bounds the memory that a file can demand.
MAX_MASK_CELLS = 1 << 26


def trace_mask(cells: Array, left: float, top: float) -> Any:
    """Return the exteriors of a Boolean array at `left`, `top`, or None if it is all False."""
    from rasterio import Affine
    from rasterio.features import shapes

    row_indices = np.flatnonzero(cells.any(axis=1))
    if not len(row_indices):
        return None
    cells = np.ascontiguousarray(cells[row_indices[0] : row_indices[-1] + 1])
    transform = Affine.translation(left, top + row_indices[0])
    components = shapes(cells.astype(np.uint8), cells, transform=transform)
    parts = [shapely.Polygon(component["coordinates"][0]) for component, _ in components]
    return shapely.union_all(parts).simplify(SIMPLIFY_TOLERANCE_PX)


def trace_runs(
    run_lengths: Sequence[int], line_length: int, line_count: int, *, by_column: bool
) -> Any:
    """Return the outline of alternating runs of unset and set cells, or None if it has none."""
    if min(run_lengths, default=0) < 0 or sum(run_lengths) > line_length * line_count:
        raise ValueError("a mask's run lengths do not fit its size")
    lengths = np.array(run_lengths[: len(run_lengths) // 2 * 2], np.int64)
    if not lengths[1::2].any():
        return None
    # Only the lines that have a set cell are drawn.
    first_line, lengths[0] = divmod(int(lengths[0]), line_length)
    if lengths.sum() + line_length > MAX_MASK_CELLS:
        return None
    cells = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
    lines = np.pad(cells, (0, -len(cells) % line_length)).reshape(-1, line_length)
    return trace_mask(lines.T, first_line, 0) if by_column else trace_mask(lines, 0, first_line)


def decode_run_lengths(code: str) -> list[int]:
    """Return the run lengths in COCO's compressed string. pycocotools would draw a whole scene."""
    lengths: list[int] = []
    value = shift = 0
    for character in code:
        group = ord(character) - ord("0")
        if not 0 <= group < 0x40 or shift > 64:
            raise ValueError("a mask's `counts` is not a run-length code")
        value |= (group & 0x1F) << shift
        shift += 5
        if not group & 0x20:  # the last group, whose fifth bit is the sign
            value -= (1 << shift) if group & 0x10 else 0
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths
