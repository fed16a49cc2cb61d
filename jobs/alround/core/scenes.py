"""Value types for scenes and tiles. None holds pixels."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from alround.core.scene_columns import PackedRow
from alround.filesystem.location import FileInfo, Location
from alround.geometry.raster_header import RasterHeader
from alround.geometry.windows import Bounds, TileView, Window
from alround.hashing import hash_bytes, hash_values

TILE_ID_PATTERN = r"t[0-9a-f]{20}"
RPC_SIDECAR_SUFFIXES = (".rpb", "_rpc.txt")


class AssetVersion(NamedTuple):
    """The sizes and versions of an asset's files, used to detect a change."""

    version: str  # a hash of the files that can affect pixels: all except `rpc_files`
    files: tuple[FileInfo, ...]  # the asset, then its sidecars (masks, world files and RPCs)

    @property
    def rpc_files(self) -> tuple[FileInfo, ...]:
        return tuple(file for file in self.files[1:] if is_rpc_sidecar(file))

    def drop_rpc_files(self) -> "AssetVersion":
        """Return the version of the files that GDAL opens."""
        if len(self.files) == 1:
            return self
        return self._replace(files=tuple(f for f in self.files if f not in self.rpc_files))

    def get_locations(self, asset: Location) -> list[Location]:
        """Return the location of each of `files`, given that of the asset."""
        return [asset, *(asset.parent / file.name for file in self.files[1:])]


def is_rpc_sidecar(file: FileInfo) -> bool:
    return file.name.lower().endswith(RPC_SIDECAR_SUFFIXES)


@dataclass(frozen=True, slots=True)
class SceneSource:
    """A scene as the archive lists it."""

    name: str  # its path relative to the archive, or its STAC id
    assets: tuple[Location, ...]  # one file, or three for red, green and blue
    bands: tuple[int, ...] | None = None
    nodata: float | None = None
    date: datetime | None = None  # in UTC
    bounds: Bounds | None = None
    properties: Mapping[str, Any] = field(default_factory=dict)  # by `normalise_property_key`
    header: RasterHeader | None = None
    asset_versions: tuple[AssetVersion, ...] = ()  # one per asset; empty until storage is listed
    row: PackedRow | None = None  # all its properties, if detections are to be written


def normalise_property_key(name: str) -> str:
    """Return `name` without letter case or surrounding whitespace."""
    return str(name).strip().casefold()


@dataclass(frozen=True, slots=True)
class Scene:
    """A listed scene whose size and georeferencing are known."""

    source: SceneSource
    header: RasterHeader

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def window(self) -> Window:
        return Window(0, 0, self.header.width, self.header.height)

    @property
    def image_id(self) -> str:
        """An identifier that is equal for copies of an image without a CRS."""
        return self.header.content or self.name

    @property
    def date(self) -> datetime | None:
        return self.source.date or self.header.date


class Rendering(NamedTuple):
    """The conversion of a scene's bands to 8-bit RGB. It is fixed per scene, so tiles match.

    The field names are stored, and the field order is hashed into cache keys.
    """

    bands: tuple[int, ...]  # 1-based indices, read from each asset
    stretch: tuple[tuple[float, float], ...] | None  # per band, the values that map to 0 and 255
    palette: bool
    orientation: int  # EXIF orientation, 1 to 8
    alpha: int | None  # 1-based band index
    masked: bool  # has an internal or sidecar mask
    nodata: float | None
    collar_only: bool  # `nodata` is also a valid colour, and masks only the imagery's border


class RasterProfile(NamedTuple):
    """The result of inspecting a scene's files. The field order is hashed into cache keys."""

    fingerprint: str
    rendering: Rendering


@dataclass(frozen=True, slots=True)
class Tile:
    """Everything needed to read a tile."""

    scene: Scene
    raster: RasterProfile
    view: TileView
    prompts: bytes | None = None  # SAM2 box prompts from a file: (N, 5) float32, xyxy and score

    @property
    def id(self) -> str:
        return compute_tile_id(self.scene.name, self.view.window)

    @property
    def key(self) -> str:
        """The cache key, which changes with the tile's pixels or prompts."""
        prompt_hashes = [] if self.prompts is None else [hash_bytes(self.prompts)]
        return hash_values(self.raster, self.view, *prompt_hashes)


class RejectedScene(NamedTuple):
    """A scene that is unusable or excluded. The field names are stored."""

    scene: str
    reason: str


def compute_tile_id(scene_name: str, window: Sequence[int]) -> str:
    """Return an id that matches `TILE_ID_PATTERN`."""
    # The prefix prevents annotation tools from parsing an id as a frame number.
    # The text is that of `hash_values(scene_name, window)`, which takes twice as long.
    return f"t{hash_bytes(f'[{_encode_json(scene_name)}, {list(window)}]'.encode())}"


_encode_json = lru_cache(maxsize=1)(json.dumps)
