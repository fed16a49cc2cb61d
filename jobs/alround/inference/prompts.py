"""Builds SAM2's prompts for a batch, in groups that share a window size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from alround.arrays import Array
from alround.inference.batching import TileBatch, upload_array
from alround.inference.sam2.decoder import locate_windows
from alround.inference.sam2.encoder import ImageFeatures
from alround.inference.shapes import CELLS_PER_TOKEN, TOKEN_PX

# A window is flat, like calm water, if its cells' colours differ by less than this out of 255.
FLAT_LEVELS = 16
BOX_WINDOWS, BOX_MARGIN = (8, 16, 32, 64), 1.25


class PromptGroup(NamedTuple):
    """The same number of prompts for each tile, tile by tile."""

    window: int  # its side in tokens
    coordinates: Tensor  # (P, 2) points or (P, 4) xyxy boxes, in input pixels
    tile_indices: Tensor  # (P,)
    active_mask: Tensor  # (P,) false for a prompt that gives no candidate
    scores: Tensor | None = None  # (P,) for boxes
    fills_boxes: bool = False  # each box is its own mask, whatever SAM2 finds in it


def build_grid_prompts(
    features: ImageFeatures,
    valid_fractions: Tensor,
    colours: Tensor,
    grids: Sequence[tuple[float, int]],
) -> list[PromptGroup]:
    """Return a group for each (spacing in pixels, window) of `grids`.

    Points on nodata or in a flat window are inactive. `valid_fractions` is (B, token count), and
    `colours` is (B, 3, cell rows, cell cols).
    """
    extremes = F.max_pool2d(torch.cat([colours, -colours], dim=1), CELLS_PER_TOKEN)
    extremes = extremes.transpose(0, 1).flatten(1)
    if features.extent_mask is not None:
        extremes = torch.where(features.extent_mask, extremes, -torch.inf)
    groups = []
    for spacing_px, window in grids:
        points_xy, tile_indices, exists_mask = _build_point_grid(features, spacing_px)
        cols, rows = (points_xy // TOKEN_PX).long().unbind(1)
        is_valid = valid_fractions[tile_indices, rows * features.cols + cols] > 0
        windows = locate_windows(features, points_xy, tile_indices, window)
        maxima, negated_minima = extremes[:, windows.token_indices.flatten(1)].amax(2).chunk(2)
        has_contrast = (maxima + negated_minima).amax(0) >= FLAT_LEVELS
        groups.append(
            PromptGroup(window, points_xy, tile_indices, exists_mask & is_valid & has_contrast)
        )
    return groups


def _build_point_grid(features: ImageFeatures, spacing_px: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return (P, 2) points centred in equal cells about `spacing_px` wide, their (P,) tiles, and
    a (P,) mask that is false for the surplus points of a tile smaller than the padded shape.
    """
    device = features.tokens.device
    sizes_xy = features.token_sizes.flip(1)[:, None] * TOKEN_PX
    point_counts = (sizes_xy.double() / spacing_px).round().clamp(min=1)
    steps = [
        torch.arange(max(1, round(token_count * TOKEN_PX / spacing_px)), device=device)
        for token_count in (features.cols, features.rows)
    ]
    steps_xy = torch.stack(torch.meshgrid(*steps, indexing="ij"), dim=2).flatten(0, 1)
    exists_mask = (steps_xy < point_counts).all(2)
    points_xy = (steps_xy + 0.5) * (sizes_xy / point_counts).float() * exists_mask[..., None]
    tile_indices = torch.arange(len(sizes_xy), device=device)[:, None].expand_as(exists_mask)
    return points_xy.flatten(0, 1), tile_indices.flatten(), exists_mask.flatten()


def build_box_prompts(
    batch: TileBatch, boxes: Sequence[Array], max_count: int
) -> list[PromptGroup]:
    """Return each tile's `max_count` best boxes, each in the smallest window that leaves a margin.

    `boxes` has an (N, 5) array for each tile: xyxy in its own pixels, and a score.
    """
    boxes_by_window: dict[int, list[Array]] = {window: [] for window in BOX_WINDOWS}
    for tile, tile_boxes in zip(batch.tiles, boxes, strict=True):
        scale_xy = (np.array(tile.shape) / tile.input_shape)[::-1]
        best = tile_boxes[np.argsort(-tile_boxes[:, 4], kind="stable")[:max_count]]
        best = (best / [*scale_xy, *scale_xy, 1]).astype(np.float32)
        required_sides = (best[:, 2:4] - best[:, :2]).max(axis=1) * BOX_MARGIN / TOKEN_PX + 2
        window_indices = np.searchsorted(BOX_WINDOWS[:-1], required_sides)
        for index, window in enumerate(BOX_WINDOWS):
            boxes_by_window[window].append(best[window_indices == index])
    used_windows = [window for window in BOX_WINDOWS if any(map(len, boxes_by_window[window]))]
    return [
        _pad_boxes(window, boxes_by_window[window], batch.planes.device)
        for window in used_windows or BOX_WINDOWS[:1]
    ]


def _pad_boxes(window: int, boxes: Sequence[Array], device: torch.device) -> PromptGroup:
    box_counts = np.array([len(tile_boxes) for tile_boxes in boxes])
    active_mask = np.arange(max(1, box_counts.max())) < box_counts[:, None]
    padded = np.zeros((active_mask.size, 5), np.float32)
    padded[active_mask.ravel()] = np.concatenate(boxes)
    prompts = upload_array(padded, device)
    tile_indices = torch.arange(active_mask.size, device=device) // active_mask.shape[1]
    is_active = upload_array(active_mask.ravel(), device)
    return PromptGroup(window, prompts[:, :4], tile_indices, is_active, prompts[:, 4])
