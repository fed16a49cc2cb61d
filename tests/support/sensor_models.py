"""Generates control points and RPCs whose exact mapping is known."""

import numpy as np
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from testkit.factories import make_noise, write_raster

WIDTH, HEIGHT = 120, 100  # of `make_noise`


def compute_swath_lonlat(pixels, west=10, pixel_degrees=1e-3):
    """Return degrees for (N, 2) pixels, with a cubic distortion of several pixels."""
    columns, rows = np.transpose(pixels)
    longitudes = west + pixel_degrees * (columns + 0.3 * rows + 1e-5 * columns**3)
    latitudes = 60 - pixel_degrees * (rows + 2e-3 * (columns - 60) ** 2)
    return np.column_stack([(longitudes + 180) % 360 - 180, latitudes])


def make_control_points(**swath):
    pixels = [(x, y) for y in range(0, HEIGHT + 1, 10) for x in range(0, WIDTH + 1, 10)]
    return [
        GroundControlPoint(row, column, *lonlat)
        for (column, row), lonlat in zip(pixels, compute_swath_lonlat(pixels, **swath), strict=True)
    ]


def write_swath(path, control_points=None, **swath):
    control_points = control_points or make_control_points(**swath)
    return write_raster(path, make_noise(), gcps=control_points, crs="EPSG:4326")


def make_rpcs(long_off=-155):
    """Return the RPCs of `compute_rpc_pixels`. The terms start 1, longitude, latitude, height."""
    samp_num_coeff, line_num_coeff, denominator = np.zeros((3, 20))
    samp_num_coeff[[1, 3, 8, 11]] = 1, 0.5, 0.1, -0.02
    line_num_coeff[[2, 7]] = -1, 0.1
    denominator[0] = 1
    return RPC(
        height_off=300,
        height_scale=500,
        lat_off=20,
        lat_scale=0.001,
        long_off=long_off,
        long_scale=0.001,
        line_off=49.5,
        line_scale=50,
        samp_off=59.5,
        samp_scale=60,
        err_bias=1,
        err_rand=1,
        line_num_coeff=line_num_coeff.tolist(),
        samp_num_coeff=samp_num_coeff.tolist(),
        line_den_coeff=denominator.tolist(),
        samp_den_coeff=denominator.tolist(),
    )


def compute_rpc_pixels(lonlat, long_off=-155):
    x = ((lonlat[:, 0] - long_off + 180) % 360 - 180) / 0.001
    y = (lonlat[:, 1] - 20) / 0.001
    return np.column_stack([60 + 60 * (x + 0.1 * y**2 - 0.02 * x**3), 50 + 50 * (0.1 * x**2 - y)])


def write_rpc_sidecar(path, **rpc_options):
    """Write an .RPB or _RPC.TXT file, according to the suffix of `path`."""
    is_rpb = path.suffix.lower() == ".rpb"
    option = {"RPB" if is_rpb else "RPCTXT": "YES"}
    raster = write_raster(
        path.parent / "temporary.tif", make_noise(), rpcs=make_rpcs(**rpc_options), **option
    )
    raster.with_name("temporary.RPB" if is_rpb else "temporary_RPC.TXT").replace(path)
    raster.unlink()
    return path
