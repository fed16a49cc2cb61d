"""Converts the instances of many scenes to longitude and latitude, and measures their areas."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.geometry.georeferencing import Georeferencer, project_to_lonlat
from alround.geometry.instances import Instances
from alround.geometry.raster_header import RasterHeader

# Of the WGS 84 ellipsoid. A sphere's areas are wrong by up to 0.9%.
SEMI_MAJOR_AXIS_M, SQUARED_ECCENTRICITY = 6_378_137.0, 0.00669437999014
# Indices into xyxy of a box's closed ring, counter-clockwise in a north-up scene.
RING_INDICES = np.array([[0, 1], [0, 3], [2, 3], [2, 1], [0, 1]])
# A little-endian polygon with one ring of five points.
WKB_BOX_HEADER = b"\x01" + np.array([3, 1, 5], "<u4").tobytes()


class PlacedInstances(NamedTuple):
    """The values are None or NaN for an instance that cannot be georeferenced."""

    wkb: Array  # (N,) bytes, in degrees
    bounds: Array  # (N, 4) west, south, east and north
    areas_m2: Array


def place_instances(
    headers: Sequence[RasterHeader], scene_indices: Array, boxes: Instances
) -> PlacedInstances:
    """Return where `boxes` are. Each is in the pixels of `headers[scene_indices[i]]`."""
    rings = Georeferencer(headers).compute_lonlat(scene_indices, boxes.xyxy[:, RING_INDICES])
    bounds = np.hstack([rings.min(axis=1), rings.max(axis=1)])
    x, y = np.moveaxis(rings - rings[:, :1], -1, 0)
    signed_areas = (x[:, :-1] * y[:, 1:] - x[:, 1:] * y[:, :-1]).sum(axis=1) / 2
    rings = np.where(signed_areas[:, None, None] < 0, rings[:, ::-1], rings)
    wkb, areas = _encode_rings(rings), np.abs(signed_areas)
    wkb[np.isnan(areas)] = None

    # The rest need shapely, which takes ten times as long.
    scene_sides = np.array([max(header.width, header.height) for header in headers])
    box_sides = (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]).max(axis=1)
    complex_mask = ~np.isnan(areas) & (
        ~shapely.is_missing(boxes.get_shapes())
        | (box_sides > scene_sides[scene_indices] / 4)
        | (bounds[:, 2] - bounds[:, 0] > 180)
    )
    for scene_index in np.unique(scene_indices[complex_mask]):
        mask = complex_mask & (scene_indices == scene_index)
        shapes = project_to_lonlat(headers[scene_index], list(boxes.take(mask).to_polygons()))
        wkb[mask], bounds[mask] = shapely.to_wkb(shapes), shapely.bounds(shapes)
        areas[mask] = shapely.area(shapes)
    latitudes = bounds[:, 1::2].mean(axis=1)
    return PlacedInstances(wkb, bounds, areas * _compute_square_degree_areas(latitudes))


def _encode_rings(rings: Array) -> Array:
    """Return the WKB of a polygon for each of (N, 5, 2) rings."""
    records = np.empty(len(rings), [("header", "S13"), ("points", "<f8", (5, 2))])
    records["header"], records["points"] = WKB_BOX_HEADER, rings
    return np.asarray(records.view(f"V{records.itemsize}").astype(object))


def _compute_square_degree_areas(latitudes: Array) -> Array:
    """Return the square metres in a square degree at each latitude."""
    radians = np.radians(latitudes)
    radius_products = (
        SEMI_MAJOR_AXIS_M**2
        * (1 - SQUARED_ECCENTRICITY)
        / (1 - SQUARED_ECCENTRICITY * np.sin(radians) ** 2) ** 2
    )
    return np.asarray(radius_products * np.cos(radians) * np.radians(1) ** 2)
