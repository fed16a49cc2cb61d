"""Features that a proposal's embedding lacks: its size, shape, colour and neighbours.

Shapes: B tiles of K proposals.
"""

import torch
from torch import Tensor

from alround.inference.box_geometry import compute_areas

MIN_NESTED_FRACTION, MAX_PART_RATIO, MAX_PEER_RATIO = 0.8, 8, 1.65
CELL_VARIANCE = 1 / 12


def compute_mask_features(masks: Tensor, colours: Tensor, cell_px: Tensor) -> Tensor:
    """Return (B, K, 9) features of (B, K, cols, rows) float masks.

    `colours` is (B, 3, rows, cols) from 0 to 1, and `cell_px` is (B,) tile pixels for each cell.
    Length, width and their ratio follow the mask's own axes, so rotation does not change them.
    """
    column_counts, row_counts = masks.sum(3), masks.sum(2)
    areas = column_counts.sum(2).clamp(min=1)
    x_offsets, x_variance = _compute_moments(column_counts, areas)
    y_offsets, y_variance = _compute_moments(row_counts, areas)
    rows = torch.arange(masks.shape[3], device=masks.device, dtype=masks.dtype)
    column_moments = masks @ rows + column_counts * y_offsets[..., :1]
    covariance = (column_moments * x_offsets).sum(2) / areas
    mean_variance = (x_variance + y_variance) / 2 + CELL_VARIANCE
    spread = torch.hypot((x_variance - y_variance) / 2, covariance)
    length = (mean_variance + spread).sqrt()
    width = (mean_variance - spread).clamp(min=CELL_VARIANCE).sqrt()
    solidity = areas * CELL_VARIANCE / (length * width)
    fill = areas / ((column_counts > 0).sum(2) * (row_counts > 0).sum(2)).clamp(min=1)

    channels = torch.cat([colours, colours.mean(1, keepdim=True) ** 2], dim=1)
    means = masks.flatten(2) @ channels.mT.flatten(2).mT / areas[..., None]
    mean_colours = means[..., :3]
    contrast = (means[..., 3] - mean_colours.mean(2) ** 2).clamp(min=1e-5).sqrt()
    scale = cell_px[:, None]
    positive = torch.stack([length * scale, width * scale, length / width, solidity, contrast], 2)
    return torch.cat([positive.log(), fill[..., None], mean_colours], dim=2)


def _compute_moments(counts: Tensor, areas: Tensor) -> tuple[Tensor, Tensor]:
    """From a (B, K, L) histogram, return each bin's offset from the mean, and the variance."""
    positions = torch.arange(counts.shape[2], device=counts.device, dtype=counts.dtype)
    offsets = positions - ((counts * positions).sum(2) / areas)[..., None]
    return offsets, (counts * offsets**2).sum(2) / areas


def compute_neighbour_features(
    xyxy: Tensor, box_intersections: Tensor, similarities: Tensor, present_mask: Tensor
) -> Tensor:
    """Return (B, K, 4): each proposal's greatest similarity to a proposal that contains it, to
    one that it contains and to a separate one of its size, and the log count of those it contains.

    `box_intersections` and the cosine `similarities` are (B, K, K).
    """
    areas = compute_areas(xyxy).clamp(min=1)[..., None]
    is_self = torch.eye(xyxy.shape[1], dtype=torch.bool, device=xyxy.device)
    is_pair = present_mask[:, :, None] & present_mask[:, None] & ~is_self
    area_ratios = areas / areas.mT
    is_inside = is_pair & (box_intersections > MIN_NESTED_FRACTION * areas)
    is_part = is_inside & (area_ratios > 1 / MAX_PART_RATIO)
    has_similar_area = area_ratios.maximum(area_ratios.mT) < MAX_PEER_RATIO
    is_peer = is_pair & (box_intersections == 0) & has_similar_area
    maxima = [(similarities * relation).amax(2) for relation in (is_part, is_part.mT, is_peer)]
    return torch.stack([*maxima, is_inside.sum(1).float().log1p()], dim=2)
