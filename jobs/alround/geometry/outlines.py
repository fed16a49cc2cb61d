"""The size of object outlines, in metres."""

from typing import Any

import numpy as np
import shapely

from alround.arrays import Array
from alround.geometry.georeferencing import Georeferencer
from alround.geometry.raster_header import RasterHeader
from alround.geometry.sphere import to_cartesian
from alround.geometry.windows import TileView


def measure_outlines(header: RasterHeader, view: TileView, outlines: list[Any]) -> Array:
    """Return (N, 3): area in square metres, and the minimum rectangle's length and width in metres.

    `outlines` are in tile pixels, and take the scale at the tile's centre. The values are NaN if
    the scene is not georeferenced.
    """
    tile_centre = np.array([view.width, view.height]) / 2
    pixels = view.to_scene(np.array([[0, 0], [1, 0], [0, 1]]) + tile_centre)
    lonlat = Georeferencer([header]).compute_lonlat(np.zeros(1, int), pixels[None])[0]
    points = to_cartesian(lonlat)
    if np.isnan(points).any() or not outlines:
        return np.full((len(outlines), 3), np.nan)
    # A 2 x 2 matrix that preserves the lengths of the two unit steps, and the angle between them.
    to_metres = np.linalg.qr(np.transpose(points[1:] - points[0])).R
    polygons = shapely.transform(outlines, lambda xy: xy @ to_metres.T)
    rectangles = shapely.oriented_envelope(polygons)
    corners = np.array([rectangle.exterior.coords[:3] for rectangle in rectangles])
    sides = np.sort(np.linalg.norm(np.diff(corners, axis=1), axis=2))
    return np.column_stack([shapely.area(polygons), sides[:, ::-1]])
