"""Fragment weights against hand-computed values."""

import pytest
import torch

from alround.inference.fragments import compute_fragment_weights


def test_fragment_weights_match_hand_computed_values():
    # In rank order: a car park, part of it, a car (too small), a pond (dissimilar), a speck.
    mask_intersections = torch.diag(torch.tensor([1000.0, 400, 15, 400, 3]))
    mask_intersections[1:4, 0] = mask_intersections[0, 1:4] = torch.tensor([300, 15, 400])
    directions = torch.eye(3)[[0, 0, 0, 1, 2]]
    xyxy = torch.arange(5.0)[:, None] + torch.tensor([0, 0, 1, 1])
    pairs = torch.eye(5), mask_intersections, directions @ directions.T
    weights = compute_fragment_weights(xyxy[None], *(matrix[None] for matrix in pairs))
    assert weights[0].tolist() == pytest.approx([1, 0.5, 1, 1, 0.5])
