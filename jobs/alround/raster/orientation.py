"""EXIF orientation: converts between a file's stored pixels and the upright image."""

from typing import Any

from alround.arrays import Array
from alround.geometry.windows import TileView, Window

# Whether the stored image is transposed, and whether its x and y axes are reversed.
TRANSFORM_BY_ORIENTATION = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


def get_orientation(dataset: Any) -> int:
    """Return the EXIF orientation, or 1 if the file has a transform, which maps stored pixels."""
    tag = dataset.tags().get("EXIF_Orientation", "")
    return int(tag) if tag in list("2345678") and dataset.transform.is_identity else 1


def get_oriented_size(dataset: Any, orientation: int) -> tuple[int, int]:
    """Return the upright width and height in pixels."""
    return (dataset.height, dataset.width) if orientation > 4 else (dataset.width, dataset.height)


def to_stored_view(view: TileView, dataset: Any, orientation: int) -> TileView:
    """Return the view of the stored pixels that corresponds to an upright `view`."""
    is_transposed, is_x_reversed, is_y_reversed = TRANSFORM_BY_ORIENTATION[orientation]
    if is_transposed:
        top, left, height, width = view.window
        output_size = view.height, view.width
    else:
        left, top, width, height = view.window
        output_size = view.width, view.height
    if is_x_reversed:
        left = dataset.width - left - width
    if is_y_reversed:
        top = dataset.height - top - height
    return TileView(Window(left, top, width, height), *output_size)


def to_upright_array(stored: Array, view: TileView, orientation: int) -> Array:
    """Return an (H, W, ...) array read with `to_stored_view`, oriented as `view`. Does not copy."""
    is_transposed, is_x_reversed, is_y_reversed = TRANSFORM_BY_ORIENTATION[orientation]
    upright = stored[:: -1 if is_y_reversed else 1, :: -1 if is_x_reversed else 1]
    if is_transposed:
        upright = upright.swapaxes(0, 1)
    return upright[::-1] if view.flipped else upright
