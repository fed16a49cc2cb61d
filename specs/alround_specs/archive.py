"""`spec.archive`: a round's imagery, filters and tiling."""

from typing import Annotated

from pydantic import Field

from alround_specs.fields import (
    CONDITION_PATTERN,
    ArchiveUri,
    Date,
    Name,
    StrictModel,
    Uri,
    ValidationRule,
)


class Filter(StrictModel):
    bbox: list[Annotated[float, Field(ge=-180, le=180)]] | None = Field(
        None, min_length=4, max_length=4
    )
    """West, south, east and north, in degrees. Tiles that intersect the box are included. For a box
    that crosses the antimeridian, west is greater than east."""
    area: Uri | None = None
    """A GeoJSON, GeoPackage or GeoParquet file. Tiles that intersect any of its geometries are
    included."""
    since: Date | None = None
    """The earliest acquisition date, inclusive, as YYYY-MM-DD in UTC."""
    until: Date | None = None
    """The latest acquisition date, inclusive, as YYYY-MM-DD in UTC."""
    max_cloud: float | None = Field(default=None, ge=0, le=100)
    """The maximum cloud cover of a scene, in percent."""
    where: list[Annotated[str, Field(max_length=1024, pattern=CONDITION_PATTERN)]] = Field(
        [], max_length=20
    )
    """Conditions on STAC properties or table columns, such as `gsd <= 0.6` or
    `platform = landsat-8, landsat-9`. The operators are `=`, `!=`, `<`, `<=`, `>` and `>=`."""

    rules = (
        ValidationRule(
            "bbox is [west, south, east, north], and must satisfy -90 <= south < north <= 90",
            "!has(self.bbox) || size(self.bbox) != 4 || "
            "-90.0 <= self.bbox[1] && self.bbox[1] < self.bbox[3] && self.bbox[3] <= 90.0",
            lambda self: not self.bbox or -90 <= self.bbox[1] < self.bbox[3] <= 90,
        ),
        ValidationRule(
            "since must not be after until",
            "!has(self.since) || !has(self.until) || self.since <= self.until + 'T00:00:00Z'",
            lambda self: not (self.since and self.until) or self.since <= self.until,
        ),
    )


class Archive(StrictModel):
    uri: ArchiveUri
    """A directory (searched recursively), a glob or one raster; a STAC file or API; or a table of
    hrefs."""
    tile_size: int = Field(default=1024, ge=64, le=4096)
    """The tile side length, in pixels. A scene no larger than this is one tile, at its native
    size."""
    overlap: int | None = Field(default=None, ge=0, le=2048)
    """The overlap between adjacent tiles, in pixels. By default an eighth of `tileSize`: 128 at
    1024."""
    resolution: float | None = Field(default=None, ge=0.001, le=100_000)
    """The tile resolution, in metres per pixel. By default, each scene's native resolution."""
    bands: list[Annotated[int, Field(ge=1)]] | None = Field(None, min_length=1, max_length=3)
    """The 1-based band indices for red, green and blue, or one index for greyscale. By default the
    bands whose name, wavelength or colour interpretation matches. Required for a multispectral
    scene that has none of those."""
    assets: list[Name] | None = Field(None, min_length=1, max_length=3)
    """The key of the STAC asset to render, or three keys for red, green and blue. By default,
    assets are chosen by role and band name."""
    crs: str | None = Field(default=None, min_length=1, max_length=4096)
    """The CRS of scenes that have a geotransform but no CRS, as with a world file. For example,
    `EPSG:26911`."""
    filter: Filter = Filter()
    """Restricts the scenes and tiles. A scene that lacks a filtered property is excluded and
    counted."""

    @property
    def overlap_px(self) -> int:
        return self.tile_size // 8 if self.overlap is None else self.overlap

    rules = (
        ValidationRule(
            "overlap must be at most half of tileSize",
            "2 * self.?overlap.orValue(0) <= self.?tileSize.orValue(1024)",
            lambda self: 2 * self.overlap_px <= self.tile_size,
        ),
        ValidationRule(
            "bands must list one or three bands",
            "size(self.?bands.orValue([])) != 2",
            lambda self: len(self.bands or []) != 2,
        ),
        ValidationRule(
            "assets must list one or three assets. With three, bands must not be set",
            "size(self.?assets.orValue([])) < 2 || size(self.assets) == 3 && !has(self.bands)",
            lambda self: len(self.assets or []) < 2 or (len(self.assets) == 3 and not self.bands),
        ),
    )
