"""Reads tiles as 8-bit RGB, using windowed reads."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from rasterio.enums import Resampling
from rasterio.windows import Window as RasterWindow

from alround.arrays import Array
from alround.core.scenes import RejectedScene, Rendering, Tile
from alround.core.tile_image import TileImage
from alround.errors import AlroundError
from alround.geometry.windows import TileView, Window
from alround.iteration import batched
from alround.raster.bands import BandData, read_bands
from alround.raster.datasets import BLOCK_BYTES, apply_to_datasets
from alround.raster.orientation import to_stored_view, to_upright_array
from alround.raster.reader_process import run_in_subprocess

TILES_PER_THREAD = 8
# A collar is the nodata border around imagery. Unlike a roof, it extends past this margin around
# a tile, or to the scene's edge, and has at least this length of contact with that boundary.
COLLAR_MARGIN_PX = 256
COLLAR_CONTACT_PX = 128


def group_by_scene(tiles: Sequence[Tile], max_count: int) -> list[Sequence[Tile]]:
    """Split `tiles` into consecutive runs of one scene, each of at most `max_count`."""
    groups = (list(group) for _, group in groupby(tiles, key=lambda tile: tile.scene.name))
    return [run for group in groups for run in batched(group, max_count)]


def read_tile_images(tiles: Sequence[Tile]) -> tuple[dict[str, TileImage], list[RejectedScene]]:
    """Read in a subprocess. Returns the images by tile key, and the scenes that failed."""
    runs = group_by_scene(tiles, TILES_PER_THREAD)
    results = run_in_subprocess(read_tiles, [(run[0].scene.name, run) for run in runs])
    images: dict[str, TileImage] = {}
    rejects = []
    for run, result in zip(runs, results, strict=True):
        if isinstance(result, RejectedScene):
            rejects.append(result)
        else:
            images.update(zip([tile.key for tile in run], result, strict=True))
    return images, rejects


def read_tile_image(tile: Tile) -> TileImage:
    """Read in this process, from a scene known to be readable. Raises AlroundError otherwise."""
    result = read_tiles([tile])
    if isinstance(result, RejectedScene):
        raise AlroundError(f"{result.scene}: {result.reason}. Restore the file, and run again.")
    return result[0]


def read_tiles(tiles: Sequence[Tile]) -> list[TileImage] | RejectedScene:
    """Return the images of `tiles`, which are of one scene. Reads in this process."""
    rendering = tiles[0].raster.rendering
    # A remote request costs milliseconds of CPU time, so a long run uses larger requests.
    block_bytes = BLOCK_BYTES * (1 + len(tiles) // TILES_PER_THREAD)
    return apply_to_datasets(
        tiles[0].scene.source,
        lambda datasets: [_render_view(datasets, rendering, tile.view) for tile in tiles],
        block_bytes,
    )


def _render_view(datasets: list[Any], rendering: Rendering, view: TileView) -> TileImage:
    stored_view = to_stored_view(view, datasets[0], rendering.orientation)
    pixels, unmasked, nodata_mask = _read_view(datasets, rendering, stored_view)
    if rendering.collar_only:
        nodata_mask = _compute_collar_mask(datasets, rendering, stored_view, nodata_mask)
    rgb = _convert_to_rgb(datasets[0], rendering, pixels, unmasked)
    return TileImage(
        to_upright_array(rgb, view, rendering.orientation),
        to_upright_array(unmasked & ~nodata_mask, view, rendering.orientation),
    )


def _read_view(datasets: list[Any], rendering: Rendering, view: TileView) -> BandData:
    return read_bands(
        datasets,
        rendering,
        window=RasterWindow(*view.window),
        out_shape=(view.height, view.width),
        resampling=Resampling.nearest if rendering.palette else Resampling.bilinear,
    )


def _convert_to_rgb(dataset: Any, rendering: Rendering, pixels: Array, unmasked: Array) -> Array:
    """Return an (H, W, 3) uint8 array in which masked pixels are black."""
    if rendering.palette:
        colours = dataset.colormap(rendering.bands[0])
        lookup_table = np.array([colours[index][:3] for index in range(len(colours))], np.uint8)
        pixels = lookup_table.take(pixels[0], axis=0, mode="clip").transpose(2, 0, 1)
    elif rendering.stretch:
        low, high = np.transpose(rendering.stretch)[..., None, None]
        pixels = np.where(unmasked, pixels, low).clip(low, high)
        pixels = ((pixels - low) * (255 / (high - low))).round().astype(np.uint8)
    if not unmasked.all():
        pixels *= unmasked
    if len(pixels) != 3:
        pixels = pixels.repeat(3, axis=0)
    # GDAL and the models both use planar layout, so this is a view and not an interleaved copy.
    return pixels.transpose(1, 2, 0)


def _compute_collar_mask(
    datasets: list[Any], rendering: Rendering, view: TileView, nodata_mask: Array
) -> Array:
    """Return the pixels of `nodata_mask` that belong to a collar."""
    if nodata_mask.all():
        return nodata_mask
    if not _get_border_pixels(nodata_mask).any():
        return np.zeros_like(nodata_mask)
    from scipy.ndimage import label

    padded_view, x_offset, y_offset = _pad_view(view, datasets[0])
    if padded_view != view:
        nodata_mask = _read_view(datasets, rendering, padded_view).nodata_mask
    components, _ = label(nodata_mask)
    contact_px = np.bincount(_get_border_pixels(components), minlength=components.max() + 1)
    is_collar = contact_px >= min(COLLAR_CONTACT_PX, min(components.shape) / 2)
    is_collar[0] = False  # component 0 is the valid pixels
    rows = slice(y_offset, y_offset + view.height)
    columns = slice(x_offset, x_offset + view.width)
    collar_mask: Array = is_collar[components[rows, columns]]
    return collar_mask


def _pad_view(view: TileView, dataset: Any) -> tuple[TileView, int, int]:
    """Return `view` with a margin, clipped to the scene, and the x, y offset of `view` in it."""
    margins = COLLAR_MARGIN_PX * np.array([-1, -1, 1, 1])
    view_xyxy = np.array([[0, 0, view.width, view.height]]) + margins
    max_xyxy = (dataset.width, dataset.height) * 2
    scene_xyxy = view.to_scene(view_xyxy).round().clip(0, max_xyxy).astype(int)
    x0, y0, x1, y1 = view.from_scene(scene_xyxy)[0].round().astype(int).tolist()
    left, top, right, bottom = scene_xyxy[0].tolist()
    window = Window(left, top, right - left, bottom - top)
    return TileView(window, x1 - x0, y1 - y0), -x0, -y0


def _get_border_pixels(image: Array) -> Array:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
