"""A raster's size and georeferencing."""

from datetime import datetime
from typing import NamedTuple


class RasterHeader(NamedTuple):
    """A scene's size and georeferencing, from its file or from the catalogue that lists it.

    The field order is stored. With `control_points` or `rpcs`, `transform` is only their affine
    fit: it gives the scene's identity, orientation and pixel size, but not a pixel's position.
    """

    width: int
    height: int
    crs: str | None = None
    transform: tuple[float, ...] | None = None  # affine, in rasterio's order
    error_px: float = 0  # the largest residual of the affine fit
    content: str | None = None  # without a CRS in the file: a hash that is equal for its copies
    date: datetime | None = None
    camera: str | None = None
    control_points: tuple[tuple[float, float, float, float], ...] = ()  # column, row, x and y
    rpcs: tuple[tuple[str, str], ...] = ()  # the items of GDAL's RPC metadata domain

    @property
    def is_affine(self) -> bool:
        return not (self.control_points or self.rpcs)

    def to_affine_fit(self) -> "RasterHeader":
        """Return the header that format 1 used for this scene."""
        return self._replace(control_points=(), rpcs=())
