"""SAM2's mask decoder, run on a window of image tokens around each prompt.

Stock SAM2 decodes all 64 x 64 tokens for every prompt. Aerial objects are small, so a window is
enough. The weights are unchanged, and a full window gives the stock result to rounding.

Shapes: P prompts, Q query tokens, T tokens in a window, C channels, h heads of d channels.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from alround.inference.attention import build_key_bias, compute_attention
from alround.inference.sam2.encoder import ImageFeatures
from alround.inference.shapes import CELLS_PER_TOKEN, TOKEN_PX

MASKS_PER_PROMPT = 3


class Windows(NamedTuple):
    """The tokens around each prompt. A window overlaps padding only if its tile is smaller."""

    origins_xy: Tensor  # (P, 2), in tokens
    tile_sizes_xy: Tensor  # (P, 2) columns and rows of tokens in the prompt's tile
    token_indices: Tensor  # (P, rows, cols) into the rows of `ImageFeatures`


def locate_windows(
    features: ImageFeatures, prompts_px: Tensor, tile_indices: Tensor, side: int
) -> Windows:
    """Return windows of up to `side` x `side` tokens, for (P, 2) points or (P, 4) xyxy boxes."""
    rows, cols = min(side, features.rows), min(side, features.cols)
    centres_xy = prompts_px.unflatten(1, (-1, 2)).mean(1) / TOKEN_PX
    tile_sizes_xy = features.token_sizes[tile_indices].flip(1)
    origins_xy = (centres_xy - side / 2).round().long().minimum(tile_sizes_xy - side).clamp(min=0)
    left, top = origins_xy.unbind(1)
    first_indices = (tile_indices * features.rows + top) * features.cols + left
    row_offsets = torch.arange(rows, device=left.device)[:, None] * features.cols
    offsets = row_offsets + torch.arange(cols, device=left.device)
    return Windows(origins_xy, tile_sizes_xy, first_indices[:, None, None] + offsets)


class MaskDecoder:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        """`model` is a `Sam2Model`. Its mask decoder is converted to `dtype`."""
        # The prompt encoder stays in float32: half precision would move a point by pixels.
        self._prompt_encoder = model.prompt_encoder
        self._decoder = decoder = model.mask_decoder.to(dtype)
        self.transformer = decoder.transformer
        positions = model.get_image_wide_positional_embeddings()[0].permute(1, 2, 0)
        self._positions = positions.to(dtype).contiguous()
        self._output_tokens = torch.cat(
            [decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight]
        )
        # A 2 x 2 transposed convolution of stride 2 is a matrix product that yields four cells.
        self._upscale_2x, self._upscale_4x = (
            conv.weight.permute(0, 2, 3, 1).flatten(1)
            for conv in (decoder.upscale_conv1, decoder.upscale_conv2)
        )

    def decode(
        self, features: ImageFeatures, prompts_px: Tensor, windows: Windows
    ) -> tuple[Tensor, Tensor]:
        """Return logits (P, 3, cell rows, cell cols), which are -inf on padding, and predicted
        IoUs (P, 3), both in float32, for (P, 2) points or (P, 4) xyxy boxes.
        """
        _, rows, cols = windows.token_indices.shape
        token_indices = windows.token_indices.flatten(1)
        key_bias = None
        if features.extent_mask is not None:
            key_bias = build_key_bias(features.extent_mask[token_indices], features.tokens.dtype)
            key_bias = key_bias[:, 0]
        queries, keys = self._run_transformer(
            self._embed_prompts(prompts_px),
            F.embedding(token_indices, features.tokens),
            self._gather_positions(features, token_indices),
            key_bias,
        )
        logits = self._compute_logits(features, token_indices, queries, keys)
        if key_bias is not None:
            logits = torch.where(key_bias[..., None] == 0, logits, -torch.inf)
        logits = logits.view(-1, MASKS_PER_PROMPT, rows, cols, 2, 2, 2, 2)
        logits = logits.permute(0, 1, 2, 4, 6, 3, 5, 7).reshape(
            -1, MASKS_PER_PROMPT, rows * CELLS_PER_TOKEN, cols * CELLS_PER_TOKEN
        )
        return logits.float(), self._decoder.iou_prediction_head(queries[:, 0])[:, 1:].float()

    def _gather_positions(self, features: ImageFeatures, token_indices: Tensor) -> Tensor:
        # Padding may extend past the model's own grid, and its positions are never used.
        side = len(self._positions)
        rows = (token_indices // features.cols % features.rows).clamp(max=side - 1)
        cols = (token_indices % features.cols).clamp(max=side - 1)
        return F.embedding(rows * side + cols, self._positions.flatten(0, 1))

    def _embed_prompts(self, prompts_px: Tensor) -> Tensor:
        """Return (P, Q, C): the output tokens, then each prompt's own."""
        if prompts_px.shape[1] == 4:
            embedded, _ = self._prompt_encoder(None, None, prompts_px[None], None)
        else:
            labels = torch.ones_like(prompts_px[None, :, :1], dtype=torch.long)
            embedded, _ = self._prompt_encoder(prompts_px[None, :, None], labels, None, None)
        output_tokens = self._output_tokens.expand(len(prompts_px), -1, -1)
        return torch.cat([output_tokens, embedded[0].to(output_tokens.dtype)], dim=1)

    def _run_transformer(
        self, prompts: Tensor, keys: Tensor, positions: Tensor, key_bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The two-way transformer, on (P, Q, C) prompt tokens and (P, T, C) image tokens.

        Returns the four queries of `_select_outputs`, and the image tokens.
        """
        queries = prompts
        for layer in self.transformer.layers:
            if layer.skip_first_layer_pe:
                queries = _attend_among_queries(layer.self_attn, queries, queries)
            else:
                queries = queries + _attend_among_queries(
                    layer.self_attn, queries + prompts, queries
                )
            queries = layer.layer_norm1(queries)
            positioned_keys = keys + positions
            attended = _attend_to_image(
                layer.cross_attn_token_to_image, queries + prompts, positioned_keys, keys, key_bias
            )
            queries = layer.layer_norm2(queries + attended)
            queries = layer.layer_norm3(queries + layer.mlp(queries))
            keys = _update_image(
                layer.cross_attn_image_to_token, queries + prompts, queries, positioned_keys, keys
            )
            keys = layer.layer_norm4(keys)
        queries, prompts = _select_outputs(queries), _select_outputs(prompts)
        attention = self.transformer.final_attn_token_to_image
        attended = _attend_to_image(attention, queries + prompts, keys + positions, keys, key_bias)
        return self.transformer.layer_norm_final_attn(queries + attended), keys

    def _compute_logits(
        self, features: ImageFeatures, token_indices: Tensor, queries: Tensor, keys: Tensor
    ) -> Tensor:
        """Return logits of shape (P, 3, T, 16)."""
        norm = self._decoder.upscale_layer_norm
        channel_count = len(norm.weight)
        cells = F.embedding(token_indices.flatten(), features.detail_2x)
        cells = cells.addmm_(keys.flatten(0, 1), self._upscale_2x).view(-1, channel_count)
        cells = F.gelu(F.layer_norm(cells, (channel_count,), norm.weight, norm.bias, norm.eps))
        fine_cells = F.embedding(token_indices.flatten(), features.detail_4x).view(len(cells), -1)
        fine_cells = F.gelu(fine_cells.addmm_(cells, self._upscale_4x))
        heads = self._decoder.output_hypernetworks_mlps
        kernels = torch.stack([heads[index](queries[:, index]) for index in (1, 2, 3)], dim=1)
        logits = kernels @ fine_cells.view(len(queries), -1, kernels.shape[-1]).mT
        return logits.view(len(queries), MASKS_PER_PROMPT, -1, CELLS_PER_TOKEN**2)


def _select_outputs(queries: Tensor) -> Tensor:
    """Return the IoU token and the three mask tokens that suit ambiguous prompts.

    Token 0 is the object score, and token 2 the single-mask output.
    """
    return torch.cat([queries[:, 1:2], queries[:, 3:6]], dim=1)


def _attend_among_queries(attention: Any, positioned_queries: Tensor, queries: Tensor) -> Tensor:
    attended = compute_attention(
        attention.q_proj(positioned_queries),
        attention.k_proj(positioned_queries),
        attention.v_proj(queries),
        attention.num_attention_heads,
    )
    output: Tensor = attention.o_proj(attended)
    return output


# Both cross-attentions have 8 queries and up to 4,096 image tokens. Moving the image-side
# projections onto the queries is the same sum in another order, at half the arithmetic.


def _attend_to_image(
    attention: Any, queries: Tensor, positioned_keys: Tensor, keys: Tensor, key_bias: Tensor | None
) -> Tensor:
    head_shape = attention.num_attention_heads, attention.head_dim
    projected = attention.q_proj(queries).unflatten(-1, head_shape) * attention.scaling
    # The key projection's bias adds the same amount to every score, so softmax cancels it.
    key_weight = attention.k_proj.weight.view(*head_shape, -1)
    scores = (
        torch.einsum("pqhd,hdc->pqhc", projected, key_weight).flatten(1, 2) @ positioned_keys.mT
    )
    if key_bias is not None:
        scores = scores + key_bias
    pooled = (scores.softmax(-1) @ keys).unflatten(1, (-1, head_shape[0]))
    values = torch.einsum("pqhc,hdc->pqhd", pooled, attention.v_proj.weight.view(*head_shape, -1))
    output: Tensor = attention.o_proj(values.flatten(2) + attention.v_proj.bias)
    return output


def _update_image(
    attention: Any,
    positioned_queries: Tensor,
    queries: Tensor,
    positioned_keys: Tensor,
    keys: Tensor,
) -> Tensor:
    """Add to `keys`, in place, their attention to the queries."""
    head_count, head_shape = attention.num_attention_heads, (-1, attention.head_dim)
    projected = attention.k_proj(positioned_queries).unflatten(-1, head_shape) * attention.scaling
    query_weight = attention.q_proj.weight.unflatten(0, head_shape)
    directions = torch.einsum("pqhd,hdc->pqhc", projected, query_weight)
    offsets = (projected * attention.q_proj.bias.view(head_shape)).sum(-1)
    scores = directions.flatten(1, 2) @ positioned_keys.mT + offsets.flatten(1)[..., None]
    weights = scores.unflatten(1, (-1, head_count)).softmax(1).flatten(1, 2)
    values = torch.einsum(
        "pqhd,chd->pqhc",
        attention.v_proj(queries).unflatten(-1, head_shape),
        attention.o_proj.weight.unflatten(1, head_shape),
    )
    # Each head's weights sum to 1, so the output bias can be divided among the heads.
    values = values + attention.o_proj.bias / head_count
    return keys.baddbmm_(weights.mT, values.flatten(1, 2))
