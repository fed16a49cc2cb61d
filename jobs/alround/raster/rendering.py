"""Chooses a scene's conversion to 8-bit RGB, once per scene, from a sample of its pixels."""

import math
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags

from alround.arrays import Array
from alround.core.scenes import RasterProfile, RejectedScene, Rendering, SceneSource
from alround.hashing import hash_bytes, hash_values
from alround.raster.bands import (
    build_band_order_error,
    choose_bands,
    find_alpha_band,
    find_named_bands,
    read_bands,
)
from alround.raster.datasets import apply_to_datasets
from alround.raster.orientation import get_orientation, get_oriented_size
from alround.raster.reader_process import suspend_read_timeout
from alround.raster.sampling import get_sampling_block_bytes, sample_windows

STRETCH_PERCENTILES = (2, 98)
FINGERPRINT_SAMPLE_BYTES = 65_536
MIN_HAZE_RATIO = 1.3


def inspect_raster(source: SceneSource) -> RasterProfile | RejectedScene:
    """Return the scene's fingerprint and rendering."""

    def build_profile(datasets: list[Any]) -> RasterProfile:
        return RasterProfile(_compute_fingerprint(source), _choose_rendering(datasets, source))

    return apply_to_datasets(source, build_profile, get_sampling_block_bytes(source))


def _compute_fingerprint(source: SceneSource) -> str:
    # Includes content, because two surveys' files can have the same name, size and time.
    sample_hashes = []
    with suspend_read_timeout():
        for asset, version in zip(source.assets, source.asset_versions, strict=True):
            offset = version.files[0].size // 2
            sample_hashes.append(hash_bytes(asset.read(offset, offset + FINGERPRINT_SAMPLE_BYTES)))
    return hash_values([version.version for version in source.asset_versions], sample_hashes)


def _choose_rendering(datasets: list[Any], source: SceneSource) -> Rendering:
    dataset = datasets[0]
    bands = choose_bands(datasets, source)
    orientation = get_orientation(dataset)
    _check_listed_size(source, *get_oriented_size(dataset, orientation))
    first_band_index = bands[0] - 1
    has_palette = dataset.colorinterp[first_band_index] == ColorInterp.palette
    has_mask = dataset.mask_flag_enums[first_band_index] == [MaskFlags.per_dataset]
    is_eight_bit = all(asset.dtypes[band - 1] == "uint8" for asset in datasets for band in bands)
    alpha_band = find_alpha_band(dataset, bands)

    nodata = dataset.nodatavals[first_band_index]
    if nodata is None:
        nodata = source.nodata
    # White roofs also have the value 255.
    collar_only = not has_palette and is_eight_bit and nodata == 255
    if nodata is None and not (has_palette or alpha_band or has_mask):
        # A black collar is often not declared.
        nodata = 0
        collar_only = True

    rendering = Rendering(
        bands=bands,
        stretch=None,
        palette=has_palette,
        orientation=orientation,
        alpha=alpha_band,
        masked=has_mask,
        nodata=float(nodata) if nodata is not None and math.isfinite(nodata) else None,
        collar_only=collar_only,
    )
    return rendering if has_palette or is_eight_bit else _add_stretch(rendering, datasets, source)


def _check_listed_size(source: SceneSource, width: int, height: int) -> None:
    header = source.header
    if header and (width, height) != (header.width, header.height):
        raise ValueError(
            f"size {width} x {height} does not match proj:shape ({header.width} x {header.height})"
        )


def _add_stretch(rendering: Rendering, datasets: list[Any], source: SceneSource) -> Rendering:
    """Return `rendering` with a stretch, and with reversed bands if BGRN is mistagged as RGB."""
    dataset = datasets[0]
    bands = rendering.bands
    low, high = _compute_value_ranges(datasets, rendering)
    is_default_order = bands == (1, 2, 3) and not find_named_bands(dataset, source)
    spectral_band_count = dataset.count - bool(rendering.alpha)
    if is_default_order and spectral_band_count > 3 and _is_blue_first(low, high):
        if spectral_band_count > 4:  # the first may be a coastal band
            raise build_band_order_error(dataset.count)
        bands = bands[::-1]
        low = low[::-1]
        high = high[::-1]
    # A per-band offset removes haze, and a shared gain preserves the colour balance.
    low = np.minimum(low, low.min() + (high - low).max())
    span = float((high - low).max()) or 1
    stretch = tuple((offset, offset + span) for offset in low.tolist())
    return rendering._replace(bands=bands, stretch=stretch)


def _is_blue_first(low: Array, high: Array) -> bool:
    """Detect BGR satellite products: haze gives blue the highest, narrowest range."""
    is_first_haziest = low[0] > low[1] > low[2] > 0 and low[0] > MIN_HAZE_RATIO * low[2]
    return bool(is_first_haziest and high[0] - low[0] < high[2] - low[2])


def _compute_value_ranges(datasets: list[Any], rendering: Rendering) -> tuple[Array, Array]:
    """Return the low and high percentiles of the valid pixels, each of shape `(band_count,)`."""

    def read_valid_pixels(**read_options: Any) -> Array:
        pixels, unmasked, nodata_mask = read_bands(datasets, rendering, **read_options)
        if not rendering.collar_only and rendering.nodata:
            nodata_mask = (pixels == rendering.nodata).any(axis=0)
        return np.asarray(pixels[:, unmasked & ~nodata_mask], float)

    dataset = datasets[0]
    sample = np.hstack([read_valid_pixels(window=window) for window in sample_windows(dataset)])
    if not sample.size:  # the windows missed a narrow strip of data, or the scene has none
        sample = read_valid_pixels(out_shape=(min(dataset.height, 1024), min(dataset.width, 1024)))
    if not sample.size:
        return np.zeros(len(sample)), np.ones(len(sample))
    low, high = np.percentile(sample, STRETCH_PERCENTILES, axis=1)
    if (high > low).any():
        return low, high
    # In a scene that is constant except for a few pixels, those must remain visible.
    return sample.min(axis=1), sample.max(axis=1)
