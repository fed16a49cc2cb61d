"""Batched resizing against PyTorch's operators."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from alround.inference.resampling import compute_area_taps, resize_images

SHAPES = st.tuples(st.integers(1, 60), st.integers(1, 60))


@given(st.lists(st.tuples(SHAPES, SHAPES), min_size=1, max_size=3), st.booleans())
def test_resize_images_matches_torch_for_each_image(shape_pairs, use_area):
    source_sizes, target_sizes = torch.tensor(shape_pairs).unbind(1)
    images = torch.full((len(shape_pairs), 2, 60, 60), 255.0)
    expected = torch.zeros(len(shape_pairs), 2, 64, 61)
    for index, ((rows, cols), target) in enumerate(shape_pairs):
        image = images[index, :, :rows, :cols].uniform_(generator=torch.Generator().manual_seed(0))
        expected[index, :, : target[0], : target[1]] = (
            F.adaptive_avg_pool2d(image, target)
            if use_area
            else F.interpolate(image[None], target, mode="bilinear", antialias=True)[0]
        )
    options = {"compute_taps": compute_area_taps} if use_area else {}
    max_scale = float((source_sizes / target_sizes).max())
    actual = resize_images(images, source_sizes, target_sizes, (64, 61), max_scale, **options)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
