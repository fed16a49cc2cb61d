"""From prompts to candidate masks: decode in windows, measure, pool and filter.

A filter removes no row, so that shapes stay static. It sets the candidate's score to -inf.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from alround.inference.box_geometry import compute_areas, compute_iou
from alround.inference.hardware import BatchParameters
from alround.inference.masks import compute_pooling_weights, pack_token_columns
from alround.inference.prompts import PromptGroup
from alround.inference.sam2.decoder import MASKS_PER_PROMPT, MaskDecoder, Windows, locate_windows
from alround.inference.sam2.encoder import ImageFeatures
from alround.inference.shapes import CELL_PX, CELLS_PER_TOKEN

MIN_CELLS = 3
MIN_BOX_FILL = 0.1
MAX_TILE_FRACTION = 0.9
MIN_VALID_FRACTION = 0.5
# Steep, so that a filled box is a stable mask.
FILL_LOGITS_PER_CELL = 100


class Candidates(NamedTuple):
    """Three masks for each of P prompts. Each mask is held inside its prompt's window."""

    xyxy: Tensor  # (P, 3, 4), input pixels
    scores: Tensor  # (P, 3) predicted IoU x stability; -inf if filtered out; NaN after an overflow
    embeddings: Tensor  # (P, 3, D) mask-pooled features, less the tile's mean
    origins_xy: Tensor  # (P, 3, 2), in tokens
    masks: Tensor  # (P, 3, window rows, window cols, 4), from `pack_token_columns`


class TokenValues(NamedTuple):
    """What is pooled under each mask, with a row for each token of `ImageFeatures`."""

    centred_features: Tensor  # (tokens, D)
    valid_fractions: Tensor  # (tokens,)


def find_candidates(
    decoder: MaskDecoder,
    features: ImageFeatures,
    values: TokenValues,
    group: PromptGroup,
    parameters: BatchParameters,
) -> Candidates:
    """Return the candidates of every prompt in `group`, decoded a chunk at a time."""
    prompt_count = len(group.coordinates)
    indices = torch.arange(prompt_count, device=group.active_mask.device)
    if not parameters.static_shapes:
        # Prompt 0 is always decoded, so that there is a chunk to take shapes from.
        indices = indices[group.active_mask | (indices == 0)]
    window_token_count = min(group.window, features.rows) * min(group.window, features.cols)
    chunks = [
        _decode_prompts(decoder, features, values, group, chunk_indices)
        for chunk_indices in indices.split(
            max(1, parameters.decoder_token_count // window_token_count)
        )
    ]
    candidates = Candidates(*(torch.cat(parts) for parts in zip(*chunks, strict=True)))
    if not parameters.static_shapes:
        candidates = _scatter_rows(candidates, indices, prompt_count)
    scores = torch.where(group.active_mask[:, None], candidates.scores, -torch.inf)
    return candidates._replace(scores=scores)


def _scatter_rows(columns: Sequence[Tensor], indices: Tensor, row_count: int) -> Candidates:
    return Candidates(
        *(
            column.new_zeros(row_count, *column.shape[1:]).index_copy_(0, indices, column)
            for column in columns
        )
    )


def _decode_prompts(
    decoder: MaskDecoder,
    features: ImageFeatures,
    values: TokenValues,
    group: PromptGroup,
    indices: Tensor,
) -> Candidates:
    prompts_px = group.coordinates[indices]
    windows = locate_windows(features, prompts_px, group.tile_indices[indices], group.window)
    logits, predicted_iou = decoder.decode(features, prompts_px, windows)
    if group.fills_boxes:
        logits = _fill_boxes(logits, prompts_px, windows)

    masks, cell_counts = pack_token_columns(logits > 0)
    areas = cell_counts.sum(2)
    token_weights = compute_pooling_weights(cell_counts)
    token_indices = windows.token_indices.flatten(1)
    window_features = F.embedding(token_indices, values.centred_features)
    embeddings = token_weights.to(window_features.dtype) @ window_features
    valid_fractions = (token_weights * values.valid_fractions[token_indices][:, None]).sum(2)

    window_boxes = compute_mask_boxes(logits)
    origins_xy = windows.origins_xy[:, None].expand(-1, MASKS_PER_PROMPT, -1)
    xyxy = (window_boxes + origins_xy.repeat(1, 1, 2) * CELLS_PER_TOKEN) * CELL_PX
    tile_areas = compute_areas(F.pad(windows.tile_sizes_xy, (2, 0)) * CELLS_PER_TOKEN)
    accepted_mask = (
        ~_is_truncated(window_boxes, windows, group.window)
        & (areas >= MIN_CELLS)
        & (areas >= MIN_BOX_FILL * compute_areas(window_boxes))
        & (areas <= MAX_TILE_FRACTION * tile_areas[:, None])
    ) | group.fills_boxes
    stability = _count_cells(logits > 1) / _count_cells(logits > -1).clamp(min=1)
    # A NaN logit fails every comparison, so an overflow would otherwise look like an empty mask.
    scores = torch.where(logits.amax((2, 3)).isfinite(), predicted_iou * stability, torch.nan)
    if group.scores is not None:  # a box keeps only its best mask
        fit = scores * compute_iou(xyxy, prompts_px[:, None])
        fit = torch.where(accepted_mask, fit, 0)
        accepted_mask = accepted_mask & (fit >= fit.amax(1, keepdim=True))
        scores = scores * group.scores[indices, None]
    accepted_mask = accepted_mask & (valid_fractions >= MIN_VALID_FRACTION)
    scores = torch.where(accepted_mask | scores.isnan(), scores, -torch.inf)
    return Candidates(xyxy, scores, embeddings, origins_xy, masks)


def _fill_boxes(logits: Tensor, boxes_px: Tensor, windows: Windows) -> Tensor:
    """Return (P, 3, rows, cols) logits that cross zero at the edges of the (P, 4) boxes."""
    centres = (boxes_px[:, :2] + boxes_px[:, 2:]) / 2 / CELL_PX
    centres = centres - windows.origins_xy * CELLS_PER_TOKEN
    half_sides = ((boxes_px[:, 2:] - boxes_px[:, :2]) / 2 / CELL_PX).clamp(min=1)
    positions = torch.arange(max(logits.shape[2:]), device=logits.device) + 0.5
    x_depths, y_depths = (half_sides[..., None] - (positions - centres[..., None]).abs()).unbind(1)
    rows, cols = logits.shape[2:]
    depths = torch.minimum(x_depths[:, None, None, :cols], y_depths[:, None, :rows, None])
    return torch.where(logits > -torch.inf, FILL_LOGITS_PER_CELL * depths.to(logits.dtype), logits)


def _count_cells(masks: Tensor) -> Tensor:
    return masks.sum((2, 3), dtype=torch.int32)


def _is_truncated(window_boxes: Tensor, windows: Windows, side: int) -> Tensor:
    """A mask that reaches a window's edge inside the tile is cut off. A larger window finds it."""
    origins_xy, tile_sizes_xy = windows.origins_xy[:, None], windows.tile_sizes_xy[:, None]
    at_start = (window_boxes[..., :2] <= 0) & (origins_xy > 0)
    at_end = (window_boxes[..., 2:] >= side * CELLS_PER_TOKEN) & (origins_xy + side < tile_sizes_xy)
    return (at_start | at_end).any(2)


def compute_mask_boxes(logits: Tensor) -> Tensor:
    """Return (..., 4) xyxy boxes, in cells, with edges where (..., rows, cols) logits cross zero.

    This places an edge within a cell, as upsampling would. An empty mask's box has no meaning.
    """
    column_maxima, row_maxima = logits.amax(-2), logits.amax(-1)
    edges = [
        _find_first_crossing(column_maxima),
        _find_first_crossing(row_maxima),
        column_maxima.shape[-1] - _find_first_crossing(column_maxima.flip(-1)),
        row_maxima.shape[-1] - _find_first_crossing(row_maxima.flip(-1)),
    ]
    return torch.cat(edges, dim=-1)


def _find_first_crossing(profiles: Tensor) -> Tensor:
    first = (profiles > 0).int().argmax(-1, keepdim=True)
    inside = profiles.gather(-1, first)
    outside = profiles.gather(-1, (first - 1).clamp(min=0))
    has_neighbour = (first > 0) & (outside > -torch.inf)
    return first + torch.where(has_neighbour, 0.5 - inside / (inside - outside), 0.0)
