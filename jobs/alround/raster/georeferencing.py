"""Reads a raster's affine transform, ground control points or RPCs."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.transform import RPCTransformer

from alround.arrays import Array
from alround.core.scenes import SceneSource
from alround.raster.reader_process import suspend_read_timeout

# The time to solve a thin-plate spline is cubic in its point count.
MAX_CONTROL_POINTS = 1000
MAX_RPC_FILE_BYTES = 1 << 20
# Below this residual, control points are equivalent to their affine fit.
AFFINE_TOLERANCE_PX = 1e-3


class Georeferencing(NamedTuple):
    """The fields of `RasterHeader` with the same names."""

    crs: str | None = None
    transform: tuple[float, ...] | None = None
    error_px: float = 0
    control_points: tuple[tuple[float, float, float, float], ...] = ()
    rpcs: tuple[tuple[str, str], ...] = ()


def read_georeferencing(dataset: Any) -> Georeferencing:
    """Return the affine transform, or else the control points, or else the RPCs, as GDAL does."""
    if not dataset.transform.is_identity:
        return Georeferencing(_format_crs(dataset.crs), tuple(dataset.transform)[:6])
    control_points, crs = dataset.gcps
    if len(control_points) >= 3:
        return _convert_control_points(control_points, crs)
    return _convert_rpcs(dataset.rpcs, dataset.shape) if dataset.rpcs else Georeferencing()


def read_rpc_sidecar(source: SceneSource, shape: tuple[int, int]) -> Georeferencing:
    """Return the RPCs in the first asset's sidecar, if any. Raises ValueError if it is invalid."""
    rpc_files = source.asset_versions[0].rpc_files
    if not rpc_files:
        return Georeferencing()
    name, size = rpc_files[0].name, min(rpc_files[0].size, MAX_RPC_FILE_BYTES)
    with suspend_read_timeout():
        content = (source.assets[0].parent / name).read(0, size) if size else b""
    # GDAL parses a sidecar only next to a raster of certain formats, and in certain letter cases.
    with tempfile.TemporaryDirectory() as directory, rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=0):
        path = Path(directory, "a.tif")
        rasterio.open(path, "w", width=1, height=1, count=1, dtype="uint8").close()
        sidecar_name = "a.RPB" if name.lower().endswith(".rpb") else "a_rpc.txt"
        path.with_name(sidecar_name).write_bytes(content.removeprefix(b"\xef\xbb\xbf"))
        with rasterio.open(path) as dataset:
            georeferencing = _convert_rpcs(dataset.rpcs, shape) if dataset.rpcs else None
    if not (georeferencing and georeferencing.transform):
        raise ValueError(f"sidecar {name} has no valid RPCs: replace or remove it")
    return georeferencing


def _convert_control_points(control_points: list[Any], crs: Any) -> Georeferencing:
    points = np.array([(point.col, point.row, point.x, point.y) for point in control_points], float)
    fit = _fit_affine(points, crs)
    if fit.transform is None or _are_collinear(points[:, :2]) or _are_collinear(points[:, 2:]):
        return Georeferencing()
    if fit.error_px < AFFINE_TOLERANCE_PX:
        return fit._replace(error_px=0)
    points = _unwrap_longitudes(points, crs)
    # A spline has no solution if two points share a pixel or a position.
    for columns in slice(0, 2), slice(2, 4):
        points = points[np.unique(points[:, columns], axis=0, return_index=True)[1]]
    if len(points) > MAX_CONTROL_POINTS:
        points = np.random.default_rng(0).choice(points, MAX_CONTROL_POINTS, replace=False)
    return fit._replace(control_points=tuple(map(tuple, points.tolist())))


def _convert_rpcs(rpcs: Any, shape: tuple[int, int]) -> Georeferencing:
    height, width = shape
    pixels = [(width * i / 2, height * j / 2) for i, j in np.ndindex(3, 3)]
    with RPCTransformer(rpcs) as transformer:
        coordinates = [transformer.xy(row, column, rpcs.height_off, "ul") for column, row in pixels]
    fit = _fit_affine(np.hstack([pixels, coordinates]), CRS.from_epsg(4326))
    return fit._replace(rpcs=tuple(rpcs.to_gdal().items())) if fit.transform else fit


def _fit_affine(points: Array, crs: Any) -> Georeferencing:
    """Fit to (N, 4) columns, rows, x and y. Stored identities and tiles depend on the result."""
    if not np.isfinite(points).all():
        return Georeferencing()
    targets = _unwrap_longitudes(points, crs)[:, 2:]
    design_matrix = np.column_stack([points[:, :2], np.ones(len(points))])
    coefficients = np.linalg.lstsq(design_matrix, targets)[0]
    residuals_px = (design_matrix @ coefficients - targets) @ np.linalg.pinv(coefficients[:2])
    transform = tuple(coefficients.T.ravel().tolist())
    return Georeferencing(_format_crs(crs), transform, float(np.hypot(*residuals_px.T).max()))


def _are_collinear(xy: Array) -> bool:
    return bool(np.linalg.matrix_rank(xy - xy[0], rtol=1e-7) < 2)


def _unwrap_longitudes(points: Array, crs: Any) -> Array:
    if not (crs and crs.is_geographic):
        return points
    return np.column_stack([points[:, :2], np.unwrap(points[:, 2], period=360), points[:, 3]])


def _format_crs(crs: Any) -> str | None:
    if not crs:
        return None
    epsg_code = crs.to_epsg(confidence_threshold=100)
    return f"EPSG:{epsg_code}" if epsg_code else str(crs.to_wkt())
