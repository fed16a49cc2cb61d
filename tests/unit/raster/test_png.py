import io

import numpy as np
import pytest
from PIL import Image

from alround.core.tile_image import TileImage
from alround.raster.png import encode_png


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (9, 1), (300, 217)])
@pytest.mark.parametrize("is_planar", [True, False])
def test_encode_png_round_trips_through_pillow(shape, is_planar):
    planes = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    rgb = planes.transpose(1, 2, 0) if is_planar else planes.transpose(1, 2, 0).copy()

    content = encode_png(TileImage(rgb, np.ones(shape, bool)))

    Image.open(io.BytesIO(content)).verify()  # every chunk's checksum
    decoded = Image.open(io.BytesIO(content))
    assert decoded.mode == "RGB"
    np.testing.assert_array_equal(decoded, rgb)
