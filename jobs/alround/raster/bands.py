"""Chooses a scene's colour and alpha bands, and reads them with their masks."""

import math
from typing import Any, NamedTuple

import numpy as np
from rasterio.enums import ColorInterp

from alround.arrays import Array
from alround.core.bands import COLOUR_BY_BAND_KEY, find_rgb_bands, find_rgb_wavelengths
from alround.core.scenes import Rendering, SceneSource
from alround.raster.reader_process import reset_read_timeout
from alround.raster.sampling import sample_windows

MAX_BLOCK_BYTES = 1 << 30
# Near-infrared is often tagged as alpha. In a real alpha band, most non-zero values are opaque.
MIN_OPAQUE_FRACTION = 0.8
COLOUR_BY_BAND_NAME = (
    COLOUR_BY_BAND_KEY
    | {"r": "red", "g": "green", "b": "blue"}
    | {key.replace("0", ""): colour for key, colour in COLOUR_BY_BAND_KEY.items()}
)


class BandData(NamedTuple):
    pixels: Array  # (band_count, H, W)
    unmasked: Array  # (H, W), False where a mask, alpha or a non-finite value hides the pixel
    nodata_mask: Array  # (H, W), True where every band has the nodata value


def choose_bands(datasets: list[Any], source: SceneSource) -> tuple[int, ...]:
    """Return the 1-based bands to read from each asset. Raises ValueError for an unusable scene."""
    if len({dataset.shape for dataset in datasets}) > 1:
        raise ValueError("colour assets differ in size: set spec.archive.assets")
    dataset = datasets[0]
    pixel_bytes = dataset.count * (1 if dataset.dtypes[0] == "uint8" else 4)
    if math.prod(dataset.block_shapes[0]) * pixel_bytes > MAX_BLOCK_BYTES:
        raise ValueError("block size exceeds 1 GiB: convert the file to a tiled GeoTIFF")
    if len(datasets) > 1:
        return (1,)
    # Names take precedence over tags, because many writers tag any first three bands as RGB.
    bands = (
        find_named_bands(dataset, source)
        or find_rgb_bands([colour.name for colour in dataset.colorinterp])
        or _get_default_bands(dataset)
    )
    if max(bands) > dataset.count:
        raise ValueError(f"band {max(bands)} is requested, but the file has {dataset.count} bands")
    return bands


def find_named_bands(dataset: Any, source: SceneSource) -> tuple[int, ...] | None:
    """Return the bands set by the spec or STAC, or described in the file as RGB; else None."""
    names = [str(name).strip().lower() for name in dataset.descriptions]
    return (
        source.bands
        or find_rgb_bands(names)
        # Band numbers differ between sensors, so wavelengths take precedence over them.
        or find_rgb_wavelengths([_get_wavelength(dataset, band) for band in dataset.indexes])
        or find_rgb_bands([COLOUR_BY_BAND_NAME.get(name, name) for name in names])
    )


def build_band_order_error(band_count: int) -> ValueError:
    return ValueError(
        f"the order of its {band_count} bands is ambiguous: set spec.archive.bands to the indices "
        "of red, green and blue, such as [3, 2, 1] if blue is first or [5, 3, 2] for 8-band "
        "WorldView"
    )


def _get_default_bands(dataset: Any) -> tuple[int, ...]:
    """Return the conventional bands of an untagged file. Raises ValueError if there are none."""
    band_count = dataset.count - (dataset.colorinterp[-1] == ColorInterp.alpha)
    # Four 8-bit bands are RGB with alpha or near-infrared. Satellite products have more bits.
    if band_count > (4 if dataset.dtypes[0] == "uint8" else 3):
        raise build_band_order_error(dataset.count)
    return (1, 2, 3) if dataset.count >= 3 else (1,)


def _get_wavelength(dataset: Any, band: int) -> str | None:
    """Return GDAL's standard tag, or the one that a conversion from ENVI writes."""
    wavelength: str | None = dataset.get_tag_item("CENTRAL_WAVELENGTH_UM", "IMAGERY", bidx=band)
    return wavelength or dataset.get_tag_item("wavelength", bidx=band)


def find_alpha_band(dataset: Any, colour_bands: tuple[int, ...]) -> int | None:
    """Return the 1-based band that is tagged as alpha and has alpha's values, or None."""
    if ColorInterp.alpha not in dataset.colorinterp:
        return None
    band: int = dataset.colorinterp.index(ColorInterp.alpha) + 1
    if band in colour_bands:
        return None
    samples = [dataset.read(band, window=window) for window in sample_windows(dataset)]
    values = np.concatenate(samples, axis=None)
    visible_values = values[values > 0]
    max_value = visible_values.max(initial=0)
    opaque_mask = visible_values == max_value
    if max_value > 1:  # opaque is 1, or at least 255
        opaque_mask &= visible_values >= 255
    return band if opaque_mask.sum() >= MIN_OPAQUE_FRACTION * len(visible_values) else None


def read_bands(datasets: list[Any], rendering: Rendering, **read_options: Any) -> BandData:
    """Return the pixels and masks. `read_options` are passed to rasterio's `read`."""
    reset_read_timeout()
    planes = [dataset.read(rendering.bands, **read_options) for dataset in datasets]
    pixels = np.concatenate(planes) if len(planes) > 1 else planes[0]
    if pixels.dtype.kind == "c":  # complex radar data
        pixels = np.abs(pixels)
    unmasked = np.ones(pixels.shape[1:], bool)
    if pixels.dtype.kind == "f":
        unmasked &= np.isfinite(pixels).all(axis=0)
    read_options.pop("resampling", None)  # masks use nearest-neighbour resampling
    if rendering.alpha:
        unmasked &= datasets[0].read(rendering.alpha, **read_options) > 0
    if rendering.masked:
        unmasked &= datasets[0].read_masks(rendering.bands[0], **read_options) > 0
    nodata = rendering.nodata
    if nodata is None:
        return BandData(pixels, unmasked, np.zeros_like(unmasked))
    # Comparing integer pixels with a float would convert them all to float64.
    if pixels.dtype.kind in "iu" and nodata == int(nodata):
        nodata = int(nodata)
    with np.errstate(over="ignore"):
        return BandData(pixels, unmasked, (pixels == nodata).all(axis=0))
