"""File suffixes and band names that identify RGB imagery."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

RASTER_SUFFIXES = {".tif", ".tiff", ".jp2", ".jpg", ".jpeg", ".png", ".webp", ".bmp"}
RGB_COLOURS = ("red", "green", "blue")
# The asset keys of Sentinel-2 and of Landsat 8 and 9, for items without band metadata.
COLOUR_BY_BAND_KEY = {"b04": "red", "b03": "green", "b02": "blue"}
# The accepted central wavelengths of red, green and blue. The band nearest the middle is used.
RGB_WAVELENGTH_RANGES_NM = ((620, 700), (520, 590), (440, 520))
MAX_WAVELENGTH_UM = 20  # a larger value is in nanometres


def find_rgb_bands(band_names: Sequence[str]) -> tuple[int, ...] | None:
    """Return the 1-based indices of the red, green and blue bands, or None if one is missing."""
    if all(colour in band_names for colour in RGB_COLOURS):
        return tuple(band_names.index(colour) + 1 for colour in RGB_COLOURS)
    return None


def find_rgb_wavelengths(wavelengths: Sequence[Any]) -> tuple[int, ...] | None:
    """Return the 1-based indices of the red, green and blue bands, or None if one is missing.

    `wavelengths` has each band's central wavelength in micrometres or nanometres, or None.
    """
    nanometres_by_band = {}
    for band, wavelength in enumerate(wavelengths, 1):
        with suppress(TypeError, ValueError):
            value = float(wavelength)
            nanometres_by_band[band] = value if value > MAX_WAVELENGTH_UM else 1000 * value
    bands = []
    for low, high in RGB_WAVELENGTH_RANGES_NM:
        candidates = [
            (abs(nanometres - (low + high) / 2), band)
            for band, nanometres in nanometres_by_band.items()
            if low <= nanometres < high
        ]
        if not candidates:
            return None
        bands.append(min(candidates)[1])
    return tuple(bands)
