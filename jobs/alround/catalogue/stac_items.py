"""Parses a STAC item into a `SceneSource`: selects its RGB assets, and reads their metadata."""

import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from alround.catalogue.dates import parse_date
from alround.core.bands import (
    COLOUR_BY_BAND_KEY,
    RASTER_SUFFIXES,
    RGB_COLOURS,
    find_rgb_bands,
    find_rgb_wavelengths,
)
from alround.core.scenes import RejectedScene, SceneSource, normalise_property_key
from alround.errors import format_truncated_list
from alround.filesystem.location import Location
from alround.geometry.raster_header import RasterHeader
from alround.geometry.windows import Bounds

_RASTER_HREF = re.compile(rf"({'|'.join(map(re.escape, RASTER_SUFFIXES))})(\?|$)", re.IGNORECASE)
_NON_IMAGERY_ROLE = re.compile(
    "thumbnail|overview|preview|browse|metadata|mask|udm|cloud|^qa", re.IGNORECASE
)

Json = dict[str, Any]


def parse_item(
    item: Json, location: Location, asset_keys: Sequence[str] | None
) -> SceneSource | RejectedScene:
    """Return the scene of an item read from `location`. `asset_keys` is spec.archive.assets."""
    name = str(item.get("id", location) if isinstance(item, dict) else location)
    try:
        return _build_source(name, item, location, asset_keys)
    except ValueError as error:
        return RejectedScene(name, str(error))
    except (AttributeError, KeyError, TypeError, IndexError, OverflowError) as error:
        return RejectedScene(name, f"malformed STAC item ({error!r})")


def parse_header(fields: Json) -> RasterHeader | None:
    """Return the header in the projection extension's fields (v1 or v2), or None if incomplete."""
    crs = fields.get("proj:code") or fields.get("proj:wkt2")
    if epsg := fields.get("proj:epsg"):
        crs = crs or f"EPSG:{int(epsg)}"
    if not crs and (projjson := fields.get("proj:projjson")):
        crs = json.dumps(projjson)
    shape = fields.get("proj:shape")
    transform = fields.get("proj:transform")
    if not (crs and shape and transform):
        return None
    height, width = map(int, shape)
    if min(height, width) < 1 or len(transform) < 6:
        raise ValueError("proj:shape must be positive, and proj:transform have at least 6 values")
    return RasterHeader(width, height, str(crs), tuple(map(float, transform[:6])))


def parse_bounds(bbox: Any) -> Bounds | None:
    """Return a STAC bbox with `east >= west`, or None if it is missing or not in degrees."""
    if not bbox:
        return None
    if isinstance(bbox, dict):  # stac-geoparquet
        bbox = [bbox[edge] for edge in ("xmin", "ymin", "xmax", "ymax")]
    axis_count = len(bbox) // 2  # 3 if it has elevations
    west, south, east, north = map(float, (*bbox[:2], *bbox[axis_count : axis_count + 2]))
    if not (abs(west) <= 360 and abs(east) <= 360 and -91 <= south <= north <= 91):
        return None
    return west, south, east + 360 * (east < west), north


def normalise_properties(properties: Json) -> Json:
    """Return the properties that are not None, with normalised keys."""
    return {
        normalise_property_key(key): value for key, value in properties.items() if value is not None
    }


def _build_source(
    name: str, item: Json, location: Location, asset_keys: Sequence[str] | None
) -> SceneSource:
    properties = item.get("properties") or {}
    all_assets = {key: asset for key, asset in (item.get("assets") or {}).items() if asset}
    if missing := [key for key in asset_keys or () if key not in all_assets]:
        raise ValueError(
            f"asset '{missing[0]}' of spec.archive.assets is missing; "
            f"the item has {format_truncated_list(all_assets, 20)}"
        )
    assets = [all_assets[key] for key in asset_keys or _select_asset_keys(all_assets)]
    is_single_asset = len(assets) == 1
    # An asset's fields override the item's.
    fields = properties | {key: value for key, value in assets[0].items() if value is not None}
    bands = _get_bands(assets[0]) or (_get_bands(properties) if is_single_asset else [])
    nodata = (bands or [{}])[0].get("nodata", fields.get("nodata"))
    date = properties.get("datetime") or properties.get("start_datetime")
    return SceneSource(
        name=name,
        assets=tuple(_resolve_asset(asset["href"], location) for asset in assets),
        bands=_find_rgb_indices(bands) if is_single_asset else None,
        nodata=None if nodata is None else float(nodata),
        date=parse_date(date) if date else None,
        bounds=parse_bounds(item.get("bbox")),
        properties=normalise_properties(
            {"id": name, "collection": item.get("collection"), **properties}
        ),
        header=parse_header(fields),
    )


def _select_asset_keys(assets: dict[str, Json]) -> list[str]:
    """Return the key of one asset, or the keys of a red, a green and a blue asset."""
    keys = [key for key, asset in assets.items() if _is_imagery(key, asset)]
    # A band may be offered at several resolutions, so the highest comes first.
    keys.sort(key=lambda key: (-(assets[key].get("proj:shape") or [0])[0], key))
    band_names = {key: _get_band_names(_get_bands(assets[key])) for key in keys}
    for key in keys:
        if "visual" in (key.lower(), *(assets[key].get("roles") or ())):
            return [key]
    for key in keys:
        if find_rgb_bands(band_names[key]):
            return [key]
    key_by_band: dict[str, str] = {}
    for key in keys:
        if len(band_names[key]) <= 1:
            for name in (*band_names[key], key.lower()):
                key_by_band.setdefault(COLOUR_BY_BAND_KEY.get(name, name), key)
    if all(colour in key_by_band for colour in RGB_COLOURS):
        return [key_by_band[colour] for colour in RGB_COLOURS]
    if len(keys) == 1 or "pan" in key_by_band:
        return [key_by_band.get("pan", keys[0])]
    if not keys:
        raise ValueError("no raster asset other than thumbnails and masks")
    raise ValueError(
        f"no RGB asset: set spec.archive.assets to keys from {format_truncated_list(keys, 20)}"
    )


def _is_imagery(key: str, asset: Json) -> bool:
    roles = asset.get("roles") or [key]
    if any(map(_NON_IMAGERY_ROLE.search, roles)) or key.lower() == "thumbnail":
        return False
    media_type = asset.get("type") or ""
    return media_type.startswith("image/") or bool(_RASTER_HREF.search(asset["href"]))


def _get_bands(fields: Json) -> list[Json]:
    """Return STAC 1.1's `bands`, or 1.0's `eo:bands` merged with `raster:bands`."""
    eo_bands = fields.get("eo:bands") or []
    raster_bands = fields.get("raster:bands") or []
    merged_bands = [eo | raster for eo, raster in zip(eo_bands, raster_bands, strict=False)]
    return list(fields.get("bands") or merged_bands or eo_bands or raster_bands)


def _find_rgb_indices(bands: list[Json]) -> tuple[int, ...] | None:
    return find_rgb_bands(_get_band_names(bands)) or find_rgb_wavelengths(
        [band.get("eo:center_wavelength") or band.get("center_wavelength") for band in bands]
    )


def _get_band_names(bands: list[Json]) -> list[str]:
    return [
        str(band.get("eo:common_name") or band.get("common_name") or band.get("name")).lower()
        for band in bands
    ]


def _resolve_asset(href: str, item_location: Location) -> Location:
    # The standard requires percent-encoding, but most writers do not encode paths.
    literal_location = item_location.resolve_href(href)
    if "%" in href and not literal_location.is_web and not literal_location.is_file():
        return item_location.resolve_href(unquote(href))
    return literal_location
