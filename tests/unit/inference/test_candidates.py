"""Boxes from mask logits."""

import torch

from alround.inference.candidates import compute_mask_boxes


def test_mask_box_edges_lie_where_logits_cross_zero():
    logits = torch.full((1, 4, 6), -1.0)
    logits[0, :2, 2:4] = torch.tensor([3.0, 1])
    assert compute_mask_boxes(logits).tolist() == [[1.75, 0, 4, 2.25]]
