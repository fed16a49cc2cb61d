"""The report's thumbnails with their boxes, as data URIs."""

import base64
import io
from typing import Any

import shapely
from PIL import Image, ImageDraw

from alround.core.tile_image import TileImage
from alround.geometry.instances import Instances

CLASS_COLOURS = ("#ffe119", "#42d4f4", "#f58231", "#bfef45", "#ff5c8a", "#dcbeff", "#ffffff")
UNCLASSIFIED_COLOUR = "#ff00ff"
MAX_GALLERY_TILES = 1000
MAX_GALLERY_BYTES = 6_000_000
MAX_THUMBNAIL_PX = 384
# An estimate, for the first size that is tried.
THUMBNAIL_PIXELS_PER_BYTE = 3.5


def get_class_colour(class_index: int, is_classified: bool) -> str:
    """Return the CSS colour of a box's outline."""
    return CLASS_COLOURS[class_index % len(CLASS_COLOURS)] if is_classified else UNCLASSIFIED_COLOUR


def convert_to_pillow(image: TileImage) -> Image.Image:
    """Return the RGB pixels. They are stored by plane, which `fromarray` is slow to interleave."""
    return Image.merge("RGB", [Image.fromarray(plane) for plane in image.rgb.transpose(2, 0, 1)])


def render_thumbnail(
    image: Image.Image, boxes: Instances, is_classified: bool, batch_size: int
) -> str:
    """Return `image` with `boxes` as a data URI, within one tile's part of the gallery's bytes."""
    max_bytes = MAX_GALLERY_BYTES // min(batch_size, MAX_GALLERY_TILES)
    side_px = min(MAX_THUMBNAIL_PX, int((max_bytes * THUMBNAIL_PIXELS_PER_BYTE) ** 0.5))
    while True:
        scale = side_px / max(image.size)
        width, height = (max(1, round(length * scale)) for length in image.size)
        thumbnail = image.resize((width, height), reducing_gap=2)
        canvas = ImageDraw.Draw(thumbnail)
        line_width = 2 if side_px > 250 else 1
        _draw_instances(canvas, boxes, scale, is_classified, line_width)
        uri = encode_data_uri(thumbnail, "webp", quality=60, method=2)
        if len(uri) <= max_bytes:
            return uri
        side_px = side_px * 4 // 5


def render_sample(image: Image.Image, boxes: Instances) -> str:
    """Return `image` with `boxes` as a data URI, at its own size."""
    _draw_instances(ImageDraw.Draw(image), boxes, 1, is_classified=True, width_px=3)
    return encode_data_uri(image, "webp", quality=75, method=2)


def _draw_instances(
    canvas: ImageDraw.ImageDraw, boxes: Instances, scale: float, is_classified: bool, width_px: int
) -> None:
    rows = zip(
        (boxes.xyxy * scale).tolist(), boxes.get_shapes(), boxes.classes.tolist(), strict=True
    )
    for box, shape, class_index in rows:
        colour = get_class_colour(class_index, is_classified)
        if shape is None:
            canvas.rectangle(box, outline=colour, width=width_px)
            continue
        for ring in shapely.get_rings(shapely.get_parts(shape)):
            points = shapely.get_coordinates(ring) * scale
            canvas.line(points.ravel().tolist(), fill=colour, width=width_px, joint="curve")


def encode_data_uri(image: Image.Image, image_format: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
