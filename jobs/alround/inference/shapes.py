"""The sizes of a tile in the models.

A tile is resized to its *input shape*, and placed at the top left of a *padded shape*. A token is
16 input pixels wide, and a mask cell is 4. Every shape is (rows, columns).
"""

Shape = tuple[int, int]

TOKEN_PX = 16
CELLS_PER_TOKEN = 4
CELL_PX = TOKEN_PX // CELLS_PER_TOKEN
ENCODER_STRIDE_PX = 32
MAX_ENLARGEMENT = 2
PADDING_STEP_PX = 256


def compute_input_shape(tile_shape: tuple[int, ...], max_side: int) -> Shape:
    """Return SAM2's input shape in pixels. Unlike stock SAM2's, it keeps the aspect ratio."""
    scale = min(max_side / max(tile_shape), MAX_ENLARGEMENT) / ENCODER_STRIDE_PX
    rows, cols = (max(1, round(side * scale)) * ENCODER_STRIDE_PX for side in tile_shape)
    return rows, cols


def compute_padded_shape(input_shape: Shape) -> Shape:
    """Return the smallest shape that holds `input_shape`, has sides that are multiples of
    `PADDING_STEP_PX`, and has an aspect ratio of at most 2.
    """
    min_side = max(input_shape) // 2
    rows, cols = (
        -(-max(side, min_side) // PADDING_STEP_PX) * PADDING_STEP_PX for side in input_shape
    )
    return rows, cols
