"""Input shapes and padded shapes."""

import pytest
from PIL import Image

from alround.inference.shapes import compute_input_shape, compute_padded_shape


@pytest.mark.parametrize(
    ("tile_shape", "input_shape", "padded_shape"),
    [
        ((1024, 1024), (1024, 1024), (1024, 1024)),
        ((1200, 2048), (608, 1024), (768, 1024)),
        ((200, 5), (384, 32), (512, 256)),
        ((40, 3000), (32, 1024), (512, 1024)),
    ],
)
def test_tile_shape_gives_expected_model_shapes(tile_shape, input_shape, padded_shape):
    assert compute_input_shape(tile_shape, 1024) == input_shape
    assert compute_padded_shape(input_shape) == padded_shape


def test_tiles_of_at_least_512_px_have_five_padded_shapes():
    sides = range(1, 4097, 29)
    tile_shapes = [(rows, cols) for rows in sides for cols in sides if max(rows, cols) >= 512]
    assert (
        len({compute_padded_shape(compute_input_shape(shape, 1024)) for shape in tile_shapes}) == 5
    )


def test_nwpu_has_at_most_six_padded_shapes(data):
    tile_shapes = [Image.open(path).size[::-1] for path in data.glob("nwpu-vhr10/images/*")]
    assert len(tile_shapes) == 650
    assert (
        len({compute_padded_shape(compute_input_shape(shape, 1024)) for shape in tile_shapes}) <= 6
    )
