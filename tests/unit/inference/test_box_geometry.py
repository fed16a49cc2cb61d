"""Non-maximum suppression against torchvision."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import nms

from alround.inference import box_geometry

SEEDS = st.integers(0, 2**31)


def generate_boxes(seed, count):
    generator = torch.Generator().manual_seed(seed)
    corners = torch.rand(2, count, 2, generator=generator) * 12
    xyxy = torch.cat([corners, corners + 10 + torch.rand(2, count, 2, generator=generator)], dim=2)
    scores = torch.rand(2, count, generator=generator)
    return xyxy, torch.where(scores < 0.2, -torch.inf, scores)


@given(SEEDS, st.integers(1, 200), st.integers(1, 60), st.booleans(), st.integers(1, 12))
def test_suppression_matches_torchvision_when_reported_exact(
    seed, box_count, keep_count, static_shapes, iteration_count
):
    xyxy, scores = generate_boxes(seed, box_count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(box_geometry, "SUPPRESSION_ITERATIONS", iteration_count)
        patch.setattr(box_geometry, "MIN_SUPPRESSION_BOXES", 50)
        indices, counts, exact_mask = box_geometry.suppress_overlaps(
            xyxy, scores, 0.7, keep_count, static_shapes=static_shapes
        )
    if not static_shapes or (box_count <= 12 and iteration_count == 12):
        assert exact_mask.all()
    for tile in exact_mask.nonzero()[:, 0]:
        present = (scores[tile] > 0).nonzero()[:, 0]
        expected = present[nms(xyxy[tile, present], scores[tile, present], 0.7)][:keep_count]
        assert indices[tile, : counts[tile]].tolist() == expected.tolist()


def suppress_chain(keep_count):
    """Run static suppression on 40 boxes, each of which suppresses only the next."""
    xyxy = torch.arange(40.0)[:, None] * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 9, 9])
    scores = torch.linspace(1, 0.1, 40)
    return box_geometry.suppress_overlaps(
        xyxy[None], scores[None], 0.7, keep_count, static_shapes=True
    )


def test_suppression_reports_chain_longer_than_its_iterations():
    _, _, exact_mask = suppress_chain(keep_count=20)
    assert not exact_mask


def test_suppression_is_exact_when_kept_prefix_has_converged():
    indices, _, exact_mask = suppress_chain(keep_count=3)
    assert (indices.tolist(), exact_mask.tolist()) == ([[0, 2, 4]], [True])
