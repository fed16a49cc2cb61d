"""Encodes tiles as PNG. Pillow takes seven times as long, which would be most of publishing."""

import struct

import numpy as np
from isal import isal_zlib

from alround.core.tile_image import TileImage

SIGNATURE = b"\x89PNG\r\n\x1a\n"
BIT_DEPTH, RGB_COLOUR_TYPE = 8, 2
UP_FILTER = 2  # each byte less the one above it
COMPRESSION_LEVEL = 1


def encode_png(image: TileImage) -> bytes:
    """Return the image's RGB pixels as a PNG file."""
    height, width, _ = image.rgb.shape
    scanlines = np.full((height, 1 + 3 * width), UP_FILTER, np.uint8)
    for channel_index, plane in enumerate(image.rgb.transpose(2, 0, 1)):
        scanlines[:, 1 + channel_index :: 3] = np.diff(plane, axis=0, prepend=np.uint8(0))
    chunks = {
        b"IHDR": struct.pack(">IIBBxxx", width, height, BIT_DEPTH, RGB_COLOUR_TYPE),
        b"IDAT": isal_zlib.compress(scanlines.data, COMPRESSION_LEVEL),
        b"IEND": b"",
    }
    return SIGNATURE + b"".join(_encode_chunk(*chunk) for chunk in chunks.items())


def _encode_chunk(chunk_type: bytes, content: bytes) -> bytes:
    body = chunk_type + content
    return len(content).to_bytes(4) + body + isal_zlib.crc32(body).to_bytes(4)
