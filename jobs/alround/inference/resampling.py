"""Resizes a padded batch in which each image has its own size, with no loop over images.

Images lie at the top left of the padding. A `sizes` tensor is (B, 2), as rows and columns.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from alround.inference.shapes import ENCODER_STRIDE_PX, Shape

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MAX_INPUT_SIDE_PX = 2048

# From target indices (L, 1), tap numbers (K,) and source and target lengths (B, 1, 1), to the
# source indices and unnormalised weights of the taps, each (B, L, K).
Filter = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def compute_bilinear_taps(
    target_indices: Tensor, taps: Tensor, source_lengths: Tensor, target_lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the taps of `F.interpolate(mode="bilinear", antialias=True)`."""
    scale = source_lengths / target_lengths
    radius, centres = scale.clamp(min=1), (target_indices + 0.5) * scale
    source_indices = (centres - radius + 0.5).long().clamp(min=0) + taps
    return source_indices, (1 - (source_indices + 0.5 - centres).abs() / radius).clamp(min=0)


def compute_area_taps(
    target_indices: Tensor, taps: Tensor, source_lengths: Tensor, target_lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the taps of `F.adaptive_avg_pool2d`."""
    source_indices = target_indices * source_lengths // target_lengths + taps
    covered_mask = source_indices * target_lengths < (target_indices + 1) * source_lengths
    return source_indices, covered_mask.float()


def resize_images(
    images: Tensor,
    source_sizes: Tensor,
    target_sizes: Tensor,
    padded_shape: Shape,
    max_scale: float,
    compute_taps: Filter = compute_bilinear_taps,
) -> Tensor:
    """Return (B, C, *padded_shape) float32 images that are zero outside `target_sizes`.

    `images` is (B, C, H, W), and its padding is never read. `max_scale` bounds the ratio of a
    source length to its target length.
    """
    is_area = compute_taps is compute_area_taps
    tap_count = math.ceil(max_scale if is_area else 2 * max(max_scale, 1)) + 1
    taps = torch.arange(tap_count, device=images.device)
    images = images.float()
    for axis, padded_length in enumerate(padded_shape):
        source_lengths = source_sizes[:, axis, None, None]
        target_lengths = target_sizes[:, axis, None, None]
        target_indices = torch.arange(padded_length, device=images.device)[:, None]
        source_indices, weights = compute_taps(target_indices, taps, source_lengths, target_lengths)
        weights = weights * ((source_indices < source_lengths) & (target_indices < target_lengths))
        weights = weights / weights.sum(2, keepdim=True).clamp(min=1e-9)
        images = _combine_rows(images, source_indices.minimum(source_lengths - 1), weights).mT
    return images


def _combine_rows(images: Tensor, row_indices: Tensor, weights: Tensor) -> Tensor:
    """Return (B, C, L, W): weighted sums of rows, for (B, L, K) `row_indices` and `weights`."""
    batch_size, channel_count, rows, cols = images.shape
    plane_indices = torch.arange(batch_size * channel_count, device=images.device)
    flat_indices = plane_indices.view(batch_size, channel_count, 1, 1) * rows + row_indices[:, None]
    mixed = F.embedding_bag(
        flat_indices.flatten(0, 2),
        images.contiguous().view(-1, cols),
        mode="sum",
        per_sample_weights=weights[:, None].expand_as(flat_indices).flatten(0, 2),
    )
    return mixed.view(batch_size, channel_count, -1, cols)


class GridResampler:
    """Resamples a small grid whose source and target lengths follow from a tile's input size.

    The interpolation matrix of each possible input side is computed once, by `F.interpolate`.
    """

    def __init__(
        self,
        get_source_length: Callable[[int], int],
        get_target_length: Callable[[int], int],
        device: torch.device,
        **interpolation: Any,
    ) -> None:
        sides = range(ENCODER_STRIDE_PX, MAX_INPUT_SIDE_PX + 1, ENCODER_STRIDE_PX)
        matrices = torch.zeros(
            len(sides), get_target_length(sides[-1]), get_source_length(sides[-1])
        )
        for matrix, side in zip(matrices, sides, strict=True):
            source_length, target_length = get_source_length(side), get_target_length(side)
            identity = torch.eye(source_length)[None, None]
            resized = F.interpolate(identity, (target_length, source_length), **interpolation)
            matrix[:target_length, :source_length] = resized[0, 0]
        self._matrices = matrices.to(device)

    def resample(self, grids: Tensor, input_sizes: Tensor, padded_shape: Shape) -> Tensor:
        """Return (B, *padded_shape, C) float32, zero-padded, from (B or 1, H, W, C) `grids`."""
        _, rows, cols, channel_count = grids.shape
        matrices = self._matrices[input_sizes // ENCODER_STRIDE_PX - 1]
        vertical = matrices[:, 0, : padded_shape[0], :rows]
        horizontal = matrices[:, 1, : padded_shape[1], :cols]
        resampled = (vertical @ grids.float().flatten(2)).unflatten(2, (cols, channel_count))
        return torch.matmul(horizontal[:, None], resampled)


def build_extent_mask(sizes: Tensor, padded_shape: tuple[int, ...]) -> Tensor:
    """Return a (B, rows, cols) mask that is false on padding."""
    rows, cols = (torch.arange(length, device=sizes.device) for length in padded_shape)
    return (rows < sizes[:, :1])[:, :, None] & (cols < sizes[:, 1:])[:, None]


class Normaliser:
    """Standardises (B, 3, H, W) pixels from 0 to 255, with constants that stay on the device."""

    def __init__(
        self, device: torch.device, mean: Any = IMAGENET_MEAN, std: Any = IMAGENET_STD
    ) -> None:
        self._mean, self._std = (torch.tensor([mean, std])[..., None, None] * 255).to(device)

    def __call__(self, pixels: Tensor) -> Tensor:
        return pixels.sub(self._mean).div(self._std)
