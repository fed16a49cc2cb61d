"""Conversion between scene pixels and longitude and latitude, for any CRS."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import shapely

from alround.arrays import Array
from alround.geometry.gdal_transformers import transform_to_crs, transform_to_pixels
from alround.geometry.raster_header import RasterHeader
from alround.geometry.sphere import (
    CHUNK_SIZE,
    EARTH_RADIUS_M,
    compute_distances,
    expand_bounds,
    wrap_longitudes,
)

UNIT_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
# The centre comes first, since the corners' longitudes are unwrapped relative to it.
CENTRE_AND_CORNERS = np.vstack([[0.5, 0.5], UNIT_CORNERS])
LONGITUDE_SHIFTS = np.array([[-360, 0], [0, 0], [360, 0]])
GLOBAL_BOUNDS = (-180, -90, 180, 90)
# Control points and RPCs are extrapolated up to this fraction of the scene's size beyond its edge.
MAX_EXTRAPOLATION_FRACTION = 0.25


@lru_cache(maxsize=512)
def get_lonlat_transformer(crs: str) -> Any:
    """Return a transformer to lon/lat, or None for a local, non-terrestrial or unknown CRS."""
    import pyproj

    try:
        return pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError:
        return None


class Georeferencer:
    """Converts pixels of many scenes to lon/lat. Scenes with no georeferencing give NaN."""

    def __init__(self, headers: Sequence[RasterHeader]) -> None:
        index_by_crs: dict[str | None, int] = defaultdict(lambda: len(index_by_crs))
        self._crs_indices = np.array(
            [index_by_crs[header.crs if header.transform else None] for header in headers]
        )
        self._crs_names = list(index_by_crs)
        transforms = [header.transform or [np.nan] * 6 for header in headers]
        self._transforms = np.array(transforms, float).reshape(-1, 2, 3)
        self._headers = headers
        self._non_affine_mask = np.array([not header.is_affine for header in headers], bool)
        self._errors_px = np.array([header.error_px for header in headers])

        # Pixel size is measured from the centre pixel to its right and lower neighbours. It
        # determines the tile windows, and always uses the affine transform.
        sizes = np.reshape([(header.width, header.height) for header in headers], (-1, 1, 2))
        self._sizes = sizes[:, 0]
        scene_indices = np.arange(len(headers))
        xy = self._apply_affine(scene_indices, sizes / 2 + [[0, 0], [1, 0], [0, 1]])
        points = self._convert_to_lonlat(scene_indices, xy)
        pixel_m = compute_distances(points[:, :1], points[:, 1:])
        georeferenced_mask = pixel_m.min(axis=1, keepdims=True) > 0
        self._transforms[~georeferenced_mask[:, 0]] = np.nan
        self._non_affine_mask &= georeferenced_mask[:, 0]
        self.pixel_m = np.where(georeferenced_mask, pixel_m, np.nan)  # (scenes, 2) width and height

    def compute_lonlat(self, scene_indices: Array, pixels: Array) -> Array:
        """Return (N, K, 2) degrees for K pixel positions in each of N scenes."""
        xy = self._apply_affine(scene_indices, pixels)
        for scene_index in set(scene_indices[self._non_affine_mask[scene_indices]].tolist()):
            scene_mask = scene_indices == scene_index
            xy[scene_mask] = transform_to_crs(self._headers[scene_index], pixels[scene_mask])
        return self._convert_to_lonlat(scene_indices, xy)

    def _apply_affine(self, scene_indices: Array, pixels: Array) -> Array:
        transforms = self._transforms[scene_indices]
        return np.asarray(pixels @ transforms[:, :, :2].mT + transforms[:, None, :, 2])

    def _convert_to_lonlat(self, scene_indices: Array, xy: Array) -> Array:
        lonlat = np.full_like(xy, np.nan)
        crs_indices = self._crs_indices[scene_indices]
        for crs_index in np.unique(crs_indices):
            crs = self._crs_names[crs_index]
            if crs and (transformer := get_lonlat_transformer(crs)):
                crs_mask = crs_indices == crs_index
                x, y = np.moveaxis(xy[crs_mask], -1, 0)
                lonlat[crs_mask] = np.stack(transformer.transform(x, y), -1)
        valid_mask = np.isfinite(lonlat).all(axis=-1) & (np.abs(lonlat[..., 1]) <= 90)
        lonlat[~valid_mask] = np.nan
        lonlat[..., 0] = wrap_longitudes(lonlat[..., 0])
        return np.asarray(lonlat)

    def compute_bounds(self, scene_indices: Array, windows: Array) -> Array:
        """Return (N, 4) bounds that contain the (N, 4) windows. They may pass 180 degrees."""
        chunk_bounds = [np.zeros((0, 4))]
        for start in range(0, len(scene_indices), CHUNK_SIZE):
            chunk = slice(start, start + CHUNK_SIZE)
            chunk_bounds.append(self._compute_chunk_bounds(scene_indices[chunk], windows[chunk]))
        return np.concatenate(chunk_bounds)

    def _compute_chunk_bounds(self, scene_indices: Array, windows: Array) -> Array:
        pixels = windows[:, None, :2] + windows[:, None, 2:] * CENTRE_AND_CORNERS
        points = self.compute_lonlat(scene_indices, pixels)
        centre_longitudes = points[:, :1, 0]
        points[..., 0] = centre_longitudes + wrap_longitudes(points[..., 0] - centre_longitudes)
        bounds = np.hstack([points.min(axis=1), points.max(axis=1)])

        # In lon/lat an edge curves between its corners, and more so near a pole.
        pixel_m = self.pixel_m[scene_indices]
        diagonal_m = np.hypot(*(pixel_m * windows[:, 2:]).T)
        latitude_tangent = np.tan(np.radians(np.abs(bounds[:, 1::2]).max(axis=1)))
        sagitta_m = diagonal_m**2 * (1 + latitude_tangent) / (8 * EARTH_RADIUS_M)
        if self._non_affine_mask.any():
            # Distortion curves a scene's edge by up to twice the residual of its affine fit.
            scene_fraction = (windows[:, 2:] / self._sizes[scene_indices]).max(axis=1)
            sagitta_m += 2 * self._errors_px[scene_indices] * scene_fraction * pixel_m.max(axis=1)
        bounds = expand_bounds(bounds, sagitta_m)
        # A georeferenced window can have a corner off the Earth, as in a full-disc image.
        bounds[np.isnan(bounds).any(axis=1) & ~np.isnan(diagonal_m)] = GLOBAL_BOUNDS
        return bounds


def project_to_lonlat(header: RasterHeader, outlines: Sequence[Any]) -> list[Any]:
    """Convert shapes from scene pixels to degrees, split at the antimeridian; None on failure."""
    if not len(outlines):
        return []
    # Without more vertices, an edge that spans over 180 degrees would wrap the wrong way.
    densified = shapely.segmentize(outlines, max(header.width, header.height) / 4)
    pixels, shape_indices = shapely.get_coordinates(densified, return_index=True)
    points = Georeferencer([header]).compute_lonlat(np.zeros(1, int), pixels[None])[0]
    invalid_mask = np.bincount(shape_indices, np.isnan(points[:, 0])) > 0
    shapes = shapely.set_coordinates(densified.copy(), np.nan_to_num(points))
    west, _, east, _ = shapely.bounds(shapes).T
    for index in np.flatnonzero((east - west > 180) & ~invalid_mask):
        longitudes, latitudes = points[shape_indices == index].T
        # Exact multiples of 360, since np.unwrap's rounding error would leave the ring open.
        turn_counts = np.round((np.unwrap(longitudes, period=360) - longitudes) / 360)
        unwrapped_points = np.column_stack([longitudes + 360 * turn_counts, latitudes])
        shapes[index] = _split_at_antimeridian(unwrapped_points, densified[index])
    return list(np.where(invalid_mask, None, shapely.orient_polygons(shapes)))


def project_to_pixels(header: RasterHeader, shapes: Array) -> Array:
    """Convert shapes from degrees to the pixels of a georeferenced scene."""
    transformer = get_lonlat_transformer(header.crs)
    transform = np.reshape(header.transform or (), (2, 3))
    half_size = np.array([header.width, header.height]) / 2
    centre = transform @ [*half_size, 1]

    def convert_points(points: Array) -> Array:
        xy = np.column_stack(transformer.transform(*points.T, direction="INVERSE"))
        if transformer.source_crs.is_geographic:  # the scene's longitudes may pass 180
            xy[:, 0] = centre[0] + wrap_longitudes(xy[:, 0] - centre[0])
        pixels = np.asarray((xy - transform[:, 2]) @ np.linalg.inv(transform[:, :2]).T)
        if not header.is_affine:
            # Distant points keep the affine fit, since a polynomial can map them into the scene.
            margin_px = 2 * (MAX_EXTRAPOLATION_FRACTION * half_size + header.error_px)
            near_mask = (np.abs(pixels - half_size) <= half_size + margin_px).all(axis=1)
            pixels[near_mask] = transform_to_pixels(header, xy[near_mask])
        return pixels

    return np.asarray(shapely.transform(shapes, convert_points))


def _split_at_antimeridian(points: Array, template_shape: Any) -> Any:
    """Return `template_shape` with the unwrapped `points`, in parts within `GLOBAL_BOUNDS`."""
    if abs(points[-1, 0] - points[0, 0]) > 180:  # the ring encloses a pole
        pole = np.copysign(90, points[0, 1])
        shape = shapely.Polygon([*points, (points[-1, 0], pole), (points[0, 0], pole)])
    else:
        shape = shapely.set_coordinates(template_shape, points)
    if np.abs(points[:, 0]).max() <= 180:
        return shape
    copies = [
        shapely.transform(shape, lambda xy, shift=shift: xy + shift) for shift in LONGITUDE_SHIFTS
    ]
    parts = shapely.intersection(shapely.make_valid(copies), shapely.box(*GLOBAL_BOUNDS))
    return shapely.union_all(parts[shapely.area(parts) > 0])
