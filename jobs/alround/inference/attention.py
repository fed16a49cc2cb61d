"""Multi-head attention for the image encoders and SAM2's prompt tokens."""

import torch
from torch import Tensor
from torch.nn import functional as F

CPU_SCORE_COUNT = 1 << 19  # attention scores that stay in a core's cache


def build_key_bias(key_mask: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the (B, 1, 1, T) bias that hides the keys where (B, T) `key_mask` is false."""
    return torch.where(key_mask, 0.0, -torch.inf).to(dtype)[:, None, None]


def compute_attention(
    queries: Tensor, keys: Tensor, values: Tensor, head_count: int, key_bias: Tensor | None = None
) -> Tensor:
    """Return (B, Q, C) from (B, Q, C) `queries` and (B, T, C) `keys` and `values`."""
    queries, keys, values = (
        tokens.unflatten(-1, (head_count, -1)).transpose(1, 2) for tokens in (queries, keys, values)
    )
    if queries.is_cpu and queries.dtype == torch.bfloat16 and key_bias is None:
        attended = _compute_in_blocks(queries, keys, values)
    else:
        attended = F.scaled_dot_product_attention(queries, keys, values, key_bias)
    return attended.transpose(1, 2).flatten(2)


def _compute_in_blocks(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """On a CPU in bfloat16, plain products are up to twice as fast as PyTorch's fused kernel."""
    shape = queries.shape
    queries = (queries * shape[-1] ** -0.5).flatten(0, 1)
    keys, values = keys.flatten(0, 1).mT.contiguous(), values.flatten(0, 1).contiguous()
    row_count = max(1, CPU_SCORE_COUNT // keys.shape[-1])
    head_count, attended = max(1, row_count // shape[2]), queries.new_empty(queries.shape)
    for head in range(0, len(queries), head_count):
        for row in range(0, shape[2], row_count):
            heads, rows = slice(head, head + head_count), slice(row, row + row_count)
            attended[heads, rows] = (queries[heads, rows] @ keys[heads]).softmax(-1) @ values[heads]
    return torch.reshape(attended, shape)
