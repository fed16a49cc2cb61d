"""SAM2's image encoder, without the work whose result goes unused.

Padding does not reach a tile's features. Stock Hiera fills a partial window with zeros after layer
normalisation, so padding is zeroed at that point, and hidden from global attention.

Tokens are (B, H, W, C) throughout.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers.models.sam2.modeling_sam2 import do_pool, window_partition, window_unpartition

from alround.inference.attention import build_key_bias, compute_attention
from alround.inference.resampling import GridResampler, Normaliser, build_extent_mask
from alround.inference.shapes import TOKEN_PX

PATCH_PX = 4
# Windows are independent, so a CPU processes them a strip at a time, within its cache.
CPU_STRIP_TOKENS = 2048


class ImageFeatures(NamedTuple):
    """A batch's features, with a row for each token so that a window is one gather."""

    rows: int  # of the padded token grid
    cols: int
    token_sizes: Tensor  # (B, 2) rows and columns of tokens that each tile covers
    extent_mask: Tensor | None  # (B * rows * cols,) false on padding; None if there is none
    tokens: Tensor  # (B * rows * cols, C)
    detail_2x: Tensor  # (B * rows * cols, 4 * C / 4)
    detail_4x: Tensor  # (B * rows * cols, 16 * C / 8)


class ImageEncoder:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        """`model` is a float32 `Sam2Model`. Its vision encoder is converted to `dtype`."""
        convs, decoder = model.vision_encoder.neck.convs, model.mask_decoder
        self._projection_4x = _merge_convs(convs[3], decoder.conv_s0, decoder.upscale_conv2, dtype)
        self._projection_2x = _merge_convs(convs[2], decoder.conv_s1, decoder.upscale_conv1, dtype)
        self._token_bias = model.no_memory_embedding[0] + model.prompt_encoder.no_mask_embed.weight
        self._convs, self._dtype = convs, dtype
        self.backbone = model.vision_encoder.to(dtype).backbone
        self._normalise = Normaliser(model.device)
        self._position_resampler = GridResampler(
            lambda _: self.backbone.pos_embed.shape[-1],
            lambda side: side // PATCH_PX,
            model.device,
            mode="bicubic",
        )

    def encode(self, pixels: Tensor, input_sizes: Tensor, *, is_padded: bool) -> ImageFeatures:
        """Encode (B, 3, H, W) `pixels` from 0 to 255, of which each tile fills its input size."""
        pixels = self._normalise(pixels).to(self._dtype)
        if is_padded:
            pixels = pixels * build_extent_mask(input_sizes, pixels.shape[2:])[:, None]
        tokens = self.backbone.patch_embed(pixels.contiguous(memory_format=torch.channels_last))
        tokens = tokens + self._compute_positions(input_sizes, *tokens.shape[1:3])
        stage_outputs = []
        for index, block in enumerate(self.backbone.blocks):
            stride = pixels.shape[2] // tokens.shape[1]
            if is_padded:
                extent_mask = build_extent_mask(input_sizes // stride, tokens.shape[1:3])
                tokens = _run_block(block, tokens, extent_mask)
            else:
                tokens = _run_block_in_strips(block, tokens)
            if index in self.backbone.stage_ends:
                stage_outputs.append(tokens)
        return self._run_neck(stage_outputs, input_sizes // TOKEN_PX, is_padded)

    def _compute_positions(self, input_sizes: Tensor, rows: int, cols: int) -> Tensor:
        background = self.backbone.pos_embed.permute(0, 2, 3, 1)
        background = self._position_resampler.resample(background, input_sizes, (rows, cols))
        window: Tensor = self.backbone.pos_embed_window.permute(0, 2, 3, 1)
        side = window.shape[1]
        return background.to(self._dtype) + window.tile(1, rows // side, cols // side, 1)

    def _run_neck(
        self, stage_outputs: list[Tensor], token_sizes: Tensor, is_padded: bool
    ) -> ImageFeatures:
        stride_4, stride_8, stride_16, stride_32 = stage_outputs
        batch_size, rows, cols, _ = stride_16.shape
        stride_16, stride_32 = (
            F.linear(tokens, conv.weight.flatten(1), conv.bias)
            for tokens, conv in ((stride_16, self._convs[1]), (stride_32, self._convs[0]))
        )
        upsampled = stride_32[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
        tokens = stride_16 + upsampled.reshape(stride_16.shape) + self._token_bias
        tokens = tokens.flatten(0, 2).to(self._dtype)
        extent_mask = None
        if is_padded:
            extent_mask = build_extent_mask(token_sizes, (rows, cols)).flatten()
            tokens = torch.where(extent_mask[:, None], tokens, 0)
        detail_2x = F.linear(stride_8, *self._projection_2x).view(batch_size, rows, 2, cols, 2, -1)
        detail_4x = F.linear(stride_4, *self._projection_4x)
        detail_4x = detail_4x.view(batch_size, rows, 2, 2, cols, 2, 2, -1)
        return ImageFeatures(
            rows,
            cols,
            token_sizes,
            extent_mask,
            tokens,
            detail_2x.transpose(2, 3).reshape(len(tokens), -1),
            detail_4x.permute(0, 1, 4, 2, 5, 3, 6, 7).reshape(len(tokens), -1),
        )


def _merge_convs(
    first: Any, second: Any, upscale: Any, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Return two 1 x 1 convolutions as one weight and bias, which includes `upscale`'s bias."""
    outer = second.weight.flatten(1)
    bias = outer @ first.bias + second.bias + upscale.bias
    return (outer @ first.weight.flatten(1)).to(dtype), bias.to(dtype)


def _run_block_in_strips(block: Any, tokens: Tensor) -> Tensor:
    if not (block.window_size and tokens.is_cpu):
        return _run_block(block, tokens)
    rows = block.window_size * max(1, CPU_STRIP_TOKENS // (block.window_size * tokens.shape[2]))
    return torch.cat([_run_block(block, strip.contiguous()) for strip in tokens.split(rows, 1)], 1)


def _run_block(block: Any, tokens: Tensor, extent_mask: Tensor | None = None) -> Tensor:
    normalised, window, stride = block.layer_norm1(tokens), block.window_size, block.query_stride
    key_bias = None
    if extent_mask is not None:
        normalised = torch.where(extent_mask[..., None], normalised, 0)
        key_bias = None if window else build_key_bias(extent_mask.flatten(1), tokens.dtype)
    if block.dim != block.dim_out:
        tokens = do_pool(block.proj(normalised), stride)
    if window:
        normalised, _ = window_partition(normalised, window)
    queries, keys, values = block.attn.qkv(normalised).chunk(3, -1)
    queries = do_pool(queries, stride)
    attended = compute_attention(
        queries.flatten(1, 2),
        keys.flatten(1, 2),
        values.flatten(1, 2),
        block.attn.num_attention_heads,
        key_bias,
    ).reshape(queries.shape)
    if window:
        window, shape = queries.shape[1], tokens.shape[1:3]
        padded_shape = [length + -length % window for length in shape]
        attended = window_unpartition(attended, window, padded_shape, shape)
    tokens = torch.add(tokens, block.attn.proj(attended))
    hidden = F.gelu(block.mlp.proj_in(block.layer_norm2(tokens)))
    return tokens.add_(block.mlp.proj_out(hidden))
