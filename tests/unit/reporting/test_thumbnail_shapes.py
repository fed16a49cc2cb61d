"""Thumbnails draw the true shapes of pre-labels."""

import base64
import io

import numpy as np
import pytest
import shapely
from PIL import Image

from alround.geometry.instances import Instances
from alround.reporting.html.images import MAX_THUMBNAIL_PX, render_thumbnail

DIAMOND = shapely.Polygon([(100, 20), (180, 100), (100, 180), (20, 100)])
HOLE = shapely.box(80, 80, 120, 120)


@pytest.mark.parametrize(
    ("x", "y", "is_drawn"),
    [(60, 60, True), (80, 100, True), (20, 20, False), (300, 250, True)],
    ids=["side", "hole", "corner of the bounds", "upright box"],
)
def test_render_thumbnail_draws_each_outline(x, y, is_drawn):
    xyxy = np.array([DIAMOND.bounds, (250, 250, 350, 350)]) * 2
    shapes = np.array([shapely.transform(DIAMOND - HOLE, lambda xy: xy * 2), None])
    image = Image.new("RGB", (2 * MAX_THUMBNAIL_PX,) * 2)
    uri = render_thumbnail(image, Instances.from_xyxy(xyxy, shapes), True, 1)
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).convert("L"))
    assert (pixels[y - 2 : y + 3, x - 2 : x + 3].max() > 100) == is_drawn
