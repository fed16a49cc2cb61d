"""The choice of red, green and blue in a multispectral scene."""

import numpy as np
import pytest
import rasterio

from alround.errors import InputError
from testkit.factories import make_noise, open_archive, write_raster
from testkit.web import make_stac_item, write_items
from tests.support.archives import load_catalogue

WORLDVIEW_NM = [427, 478, 546, 608, 659, 724, 833, 949]


def write_stack(path, band_count, dtype="uint16", photometric="MINISBLACK", **profile):
    pixels = make_noise(band_count).astype(dtype)
    return write_raster(path, pixels, photometric=photometric, **profile)


def write_hazy_stack_tagged_as_rgb(path, band_count):
    pixels = make_noise(band_count).astype(np.uint16) * 16
    pixels[:3] = pixels[:3] * np.reshape([0.9, 0.95, 1], (3, 1, 1)) + [[[3000]], [[2200]], [[1200]]]
    return write_raster(path, pixels, photometric="RGB")


def load_bands(path, **archive):
    return open_archive(path, **archive)[0].raster.rendering.bands


@pytest.mark.parametrize(
    ("band_count", "dtype"), [(4, "uint16"), (5, "uint8"), (8, "uint16"), (13, "float32")]
)
def test_untagged_multispectral_scene_requires_bands(tmp_path, band_count, dtype):
    with pytest.raises(InputError, match=rf"{band_count} bands is ambiguous.*spec\.archive\.bands"):
        load_catalogue(write_stack(tmp_path / "a.tif", band_count, dtype))


@pytest.mark.parametrize(
    ("band_count", "dtype", "expected"),
    [
        (2, "uint16", (1,)),
        (3, "uint8", (1, 2, 3)),
        (3, "uint16", (1, 2, 3)),
        (4, "uint8", (1, 2, 3)),
    ],
)
def test_untagged_conventional_scene_needs_no_bands(tmp_path, band_count, dtype, expected):
    assert load_bands(write_stack(tmp_path / "a.tif", band_count, dtype)) == expected


def test_spec_bands_resolve_ambiguous_order(tmp_path):
    assert load_bands(write_stack(tmp_path / "a.tif", 8), bands=[5, 3, 2]) == (5, 3, 2)


@pytest.mark.parametrize(
    ("domain", "tag", "scale"),
    [("IMAGERY", "CENTRAL_WAVELENGTH_UM", 1e-3), (None, "wavelength", 1)],
)
def test_wavelengths_take_precedence_over_band_numbers(tmp_path, domain, tag, scale):
    with rasterio.open(write_stack(tmp_path / "a.tif", 8), "r+") as dataset:
        dataset.descriptions = [f"B{band}" for band in dataset.indexes]
        for band, nanometres in enumerate(WORLDVIEW_NM, 1):
            dataset.update_tags(band, ns=domain, **{tag: nanometres * scale})
    assert load_bands(tmp_path) == (5, 3, 2)


@pytest.mark.parametrize(
    ("field", "key"), [("eo:bands", "center_wavelength"), ("bands", "eo:center_wavelength")]
)
def test_stac_wavelengths_select_bands(tmp_path, field, key):
    write_stack(tmp_path / "a.tif", 8)
    bands = [{key: nanometres / 1000} for nanometres in WORLDVIEW_NM]
    item = make_stac_item("a", {"image": {"href": "./a.tif", field: bands}})
    assert load_bands(write_items(tmp_path / "items.json", item)) == (5, 3, 2)


def test_blue_first_scene_mistagged_as_rgb_is_reversed(tmp_path):
    assert load_bands(write_hazy_stack_tagged_as_rgb(tmp_path / "a.tif", 4)) == (3, 2, 1)


def test_eight_band_scene_mistagged_as_rgb_requires_bands(tmp_path):
    with pytest.raises(InputError, match=r"spec\.archive\.bands"):
        load_bands(write_hazy_stack_tagged_as_rgb(tmp_path / "a.tif", 8))
