"""Areas, overlaps and non-maximum suppression of xyxy boxes, on the device. Shapes broadcast."""

import torch
from torch import Tensor
from torchvision.ops import nms

# Static suppression compares this many of a tile's best boxes, or four for each box that it keeps.
MIN_SUPPRESSION_BOXES = 2048
SUPPRESSION_ITERATIONS = 12


def compute_areas(xyxy: Tensor) -> Tensor:
    """Return the (...) areas of (..., 4) boxes."""
    left, top, right, bottom = xyxy.unbind(-1)
    return (right - left).clamp(min=0) * (bottom - top).clamp(min=0)


def compute_intersections(first: Tensor, second: Tensor) -> Tensor:
    """Return the (...) intersection areas of two (..., 4) sets of boxes."""
    width = first[..., 2].minimum(second[..., 2]) - first[..., 0].maximum(second[..., 0])
    height = first[..., 3].minimum(second[..., 3]) - first[..., 1].maximum(second[..., 1])
    return width.clamp(min=0) * height.clamp(min=0)


def compute_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the (...) intersections over union of two (..., 4) sets of boxes."""
    intersections = compute_intersections(first, second)
    unions = compute_areas(first) + compute_areas(second) - intersections
    return intersections / unions.clamp(min=1e-9)


def suppress_overlaps(
    xyxy: Tensor, scores: Tensor, max_iou: float, keep_count: int, *, static_shapes: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Greedy non-maximum suppression of (B, N, 4) boxes, of which those scored -inf are absent.

    Returns the (B, K) indices of each tile's best survivors, best first; their (B,) counts, past
    which the indices have no meaning; and a (B,) mask of the tiles whose result is exact. Without
    `static_shapes`, all are.
    """
    scores, order = scores.sort(dim=1, descending=True, stable=True)
    xyxy, present_mask = xyxy.take_along_dim(order[..., None], 1), scores > -torch.inf
    if static_shapes:
        survivor_mask, exact_mask = _iterate_suppression(xyxy, present_mask, max_iou, keep_count)
    else:
        survivor_mask = torch.zeros_like(present_mask)
        for survivors, boxes, box_scores, is_present in zip(
            survivor_mask, xyxy, scores, present_mask, strict=True
        ):
            survivors[nms(boxes[is_present], box_scores[is_present], max_iou)] = True
        exact_mask = torch.ones_like(present_mask[:, 0])
    ranks = (~survivor_mask).int().argsort(dim=1, stable=True)[:, :keep_count]
    return order.gather(1, ranks), survivor_mask.sum(1).clamp(max=keep_count), exact_mask


def _iterate_suppression(
    xyxy: Tensor, present_mask: Tensor, max_iou: float, keep_count: int
) -> tuple[Tensor, Tensor]:
    """Greedy suppression of ranked boxes is the only fixed point of "a box survives if no better
    survivor overlaps it". Any prefix that an iteration leaves unchanged is therefore final.
    """
    box_count = max(MIN_SUPPRESSION_BOXES, 4 * keep_count)
    has_more_boxes = present_mask[:, box_count : box_count + 1].any(1)
    xyxy, present_mask = xyxy[:, :box_count], present_mask[:, :box_count]
    is_suppressed_by = (compute_iou(xyxy[:, :, None], xyxy[:, None]) > max_iou).tril(-1)
    survivor_mask = previous_mask = present_mask
    for _ in range(SUPPRESSION_ITERATIONS):
        previous_mask = survivor_mask
        survivor_mask = present_mask & ~(is_suppressed_by & previous_mask[:, None]).any(2)
    is_relevant = survivor_mask.cumsum(1) - survivor_mask.long() < keep_count
    has_converged = ~((survivor_mask != previous_mask) & is_relevant).any(1)
    return survivor_mask, has_converged & ~(has_more_boxes & (survivor_mask.sum(1) < keep_count))
