"""Conversion between pixels and CRS coordinates with ground control points or RPCs."""

from functools import lru_cache
from typing import Any

import numpy as np

from alround.arrays import Array
from alround.geometry.raster_header import RasterHeader

# GDAL's default of 0.1 px would distort lengths that are measured over one pixel.
RPC_OPTIONS = {"RPC_PIXEL_ERROR_THRESHOLD": 1e-4, "RPC_MAX_ITERATIONS": 100}


def transform_to_crs(header: RasterHeader, pixels: Array) -> Array:
    """Return (..., 2) coordinates in `header.crs` for (..., 2) pixels; not finite on failure."""
    columns, rows = pixels.reshape(-1, 2).T
    transformer, height_m = get_transformer(header)
    return np.column_stack(transformer.xy(rows, columns, height_m, "ul")).reshape(pixels.shape)


def transform_to_pixels(header: RasterHeader, xy: Array) -> Array:
    """Return (N, 2) pixels for (N, 2) coordinates in `header.crs`."""
    transformer, height_m = get_transformer(header)
    # `op` is the identity: by default, rasterio rounds down to whole pixels.
    rows, columns = transformer.rowcol(*xy.T, height_m, op=np.positive)
    return np.column_stack([columns, rows])


@lru_cache(maxsize=64)
def get_transformer(header: RasterHeader) -> tuple[Any, float]:
    """Return GDAL's transformer for a header that is not affine, and the terrain's height in m."""
    from rasterio.control import GroundControlPoint
    from rasterio.transform import GCPTransformer, RPCTransformer

    if rpcs := dict(header.rpcs):
        return RPCTransformer(rpcs, **RPC_OPTIONS), float(rpcs["HEIGHT_OFF"])
    points = [GroundControlPoint(row, column, x, y) for column, row, x, y in header.control_points]
    # Unlike the default polynomial, the thin-plate spline passes through every control point, and
    # its two directions are inverses.
    return GCPTransformer(points, tps=True), 0
