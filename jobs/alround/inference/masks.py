"""Masks on the device: packed into bits, pasted on their tile, and reduced to run boundaries.

A pasted mask is (cell cols, cell rows / 8) bytes, with the top cell in the lowest bit. That is the
column-major order of COCO's run-length code.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from alround.inference.shapes import CELLS_PER_TOKEN, Shape

MAX_EXACT_FLOAT16_INTEGER = 2048


def pack_token_columns(masks: Tensor) -> tuple[Tensor, Tensor]:
    """From Boolean (P, M, cell rows, cell cols) masks, return (P, M, token rows, token cols, 4)
    uint8 with four bits for each column of a token, and (P, M, tokens) float32 cell counts.
    """
    cells = masks.to(torch.uint8).unflatten(2, (-1, CELLS_PER_TOKEN))
    first, second, third, fourth = cells.unflatten(4, (-1, CELLS_PER_TOKEN)).unbind(3)
    cell_counts = (first + second + third + fourth).sum(4, dtype=torch.float32)
    return first + 2 * second + 4 * third + 8 * fourth, cell_counts.flatten(2)


def compute_pooling_weights(cell_counts: Tensor) -> Tensor:
    """Return (..., tokens) weights that average token values under each mask, or 0 if it is empty.

    `cell_counts` is (..., tokens): the mask's cells in each token.
    """
    return cell_counts / cell_counts.sum(-1, keepdim=True).clamp(min=1)


def paste_masks(
    groups: Sequence[Tensor], indices: Tensor, origins_xy: Tensor, token_shape: Shape
) -> Tensor:
    """Return the (B, K, cell cols, cell rows / 8) pasted masks of the (B, K) candidate `indices`.

    Each of `groups` is (B, N, window rows, window cols, 4), from `pack_token_columns`. Candidates
    are numbered across the groups. `origins_xy` is (B, K, 2), in tokens.
    """
    batch_size, keep_count = indices.shape
    # Where each selected candidate starts in its tile's packed tokens, and its window's shape.
    starts = window_rows = window_cols = torch.zeros_like(indices)
    first_candidate = first_token = 0
    for group in groups:
        _, candidate_count, rows, cols, _ = group.shape
        in_group = indices >= first_candidate
        starts = torch.where(
            in_group, first_token + (indices - first_candidate) * rows * cols, starts
        )
        window_rows = torch.where(in_group, rows, window_rows)
        window_cols = torch.where(in_group, cols, window_cols)
        first_candidate += candidate_count
        first_token += candidate_count * rows * cols
    packed_tokens = torch.cat([group.flatten(1, 3) for group in groups], dim=1)

    x = torch.arange(token_shape[1], device=indices.device) - origins_xy[..., :1]
    y = torch.arange(token_shape[0], device=indices.device) - origins_xy[..., 1:]
    x_in_window = (x >= 0) & (x < window_cols[..., None])
    y_in_window = (y >= 0) & (y < window_rows[..., None])
    tile_starts = torch.arange(batch_size, device=indices.device)[:, None] * first_token
    row_starts = (tile_starts + starts)[..., None] + y * y_in_window * window_cols[..., None]
    token_indices = (x * x_in_window)[..., None] + row_starts[:, :, None]
    columns = F.embedding(token_indices, packed_tokens.flatten(0, 1))
    columns = columns * (x_in_window[..., None] & y_in_window[:, :, None])[..., None]
    upper, lower = columns.unflatten(3, (-1, 2)).unbind(4)
    return torch.add(upper, 16 * lower).mT.reshape(batch_size, keep_count, -1, token_shape[0] // 2)


def unpack_masks(pasted: Tensor) -> Tensor:
    """Return (B, K, cell cols, cell rows) float32 zeros and ones."""
    shifts = torch.arange(8, dtype=torch.uint8, device=pasted.device)
    return ((pasted[..., None] >> shifts) & 1).flatten(3).float()


def count_shared_cells(masks: Tensor) -> Tensor:
    """Return the (B, K, K) float32 intersection areas of unpacked masks, exactly."""
    cells = masks.flatten(2)
    if cells.is_cpu:
        return cells @ cells.mT
    # Tensor cores need half precision, so they count in chunks that it represents exactly.
    chunk_size = math.gcd(cells.shape[2], MAX_EXACT_FLOAT16_INTEGER)
    chunks = cells.unflatten(2, (-1, chunk_size)).transpose(1, 2)
    chunks = chunks.to(torch.float16, memory_format=torch.contiguous_format)
    return torch.matmul(chunks, chunks.mT).sum(1, dtype=torch.float32)


def find_run_boundaries(pasted: Tensor, token_sizes: Tensor) -> Tensor:
    """Return bits in the layout of `pasted`, set where a cell differs from the previous cell of
    its tile in column-major order. `token_sizes` is (B, 2). Bits on padding have no meaning.
    """
    top_bits = pasted >> 7
    last_byte_indices = (token_sizes[:, 0] // 2 - 1)[:, None, None, None]
    column_ends = top_bits.take_along_dim(last_byte_indices, 3)
    carries = torch.cat([F.pad(column_ends[:, :, :-1], (0, 0, 1, 0)), top_bits[..., :-1]], dim=3)
    return pasted ^ ((pasted << 1) | carries)
