"""The scene cache: metadata read from each raster, so that the raster is opened only once."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Generic, TypeVar

import pyarrow as pa
from pydantic import TypeAdapter

from alround.core.scenes import SceneSource
from alround.errors import CorruptFileError, NotFoundError
from alround.filesystem.location import Location
from alround.geometry.raster_header import RasterHeader
from alround.hashing import hash_bytes, hash_values
from alround.store.formats import read_parquet, to_parquet

Metadata = TypeVar("Metadata")

# Raise this with any change to how a header is read, or a rendering is chosen or applied.
SCENES_VERSION = 1
COLUMNS = ["scene", "version", "fact"]


class SceneCache(Generic[Metadata]):
    """One type of metadata for the scenes of one archive."""

    def __init__(
        self, parent: Location, archive: Location, metadata_type: type[Metadata], stored_name: str
    ) -> None:
        """`stored_name` is hashed into the directory's name, so it must never change."""
        self.directory = parent / hash_values(SCENES_VERSION, str(archive), stored_name)
        self._description = f"{stored_name.lower()}s of {archive}"
        self._adapter = TypeAdapter(metadata_type)

    def has_scene(self, name: str) -> bool:
        """Return whether any version of the scene is cached."""
        return name in self._json_by_scene

    def get_metadata(self, source: SceneSource) -> Metadata | None:
        """Return the cached metadata, or None if `source` is new or has changed."""
        return self._get_version(source.name, self._compute_version(source))

    def write_metadata(
        self, sources: Mapping[str, SceneSource], metadata_by_scene: Mapping[str, Metadata]
    ) -> None:
        """Add one file that holds `metadata_by_scene`. `sources` is by scene name too."""
        columns = [
            list(metadata_by_scene),
            [self._compute_version(sources[name]) for name in metadata_by_scene],
            [self._adapter.dump_json(value).decode() for value in metadata_by_scene.values()],
        ]
        content = to_parquet(pa.table(columns, COLUMNS), about=self._description)
        (self.directory / f"{hash_bytes(content)}.parquet").write(content)

    def _compute_version(self, source: SceneSource) -> str:
        return _hash_version(source)

    def _get_version(self, name: str, version: str) -> Metadata | None:
        text = self._json_by_scene.get(name, {}).get(version)
        return None if text is None else self._adapter.validate_json(text)

    @cached_property
    def _json_by_scene(self) -> dict[str, dict[str, str]]:
        """By scene name, and then by version."""
        json_by_scene: dict[str, dict[str, str]] = {}
        for file in self.directory.list_files():
            with suppress(CorruptFileError, NotFoundError):  # its scenes are opened again
                table = read_parquet(self.directory / file.name, COLUMNS, file.size)
                for name, version, text in zip(*table.to_pydict().values(), strict=True):
                    json_by_scene.setdefault(name, {})[version] = text
        return json_by_scene


class HeaderCache(SceneCache[RasterHeader]):
    """Headers also depend on RPC sidecars, so their version has a suffix for those."""

    def get_metadata(self, source: SceneSource) -> RasterHeader | None:
        version = self._compute_version(source)
        header = self._get_version(source.name, version)
        if header or source.asset_versions[0].rpc_files:
            return header
        # Format 1 has no suffix, and kept only an affine fit of control points and RPCs.
        header = self._get_version(source.name, version.removesuffix("/"))
        return header if header and not header.error_px else None

    def _compute_version(self, source: SceneSource) -> str:
        rpc_files = source.asset_versions[0].rpc_files
        return f"{_hash_version(source)}/{hash_values(rpc_files) if rpc_files else ''}"


def _hash_version(source: SceneSource) -> str:
    size = source.header and (source.header.width, source.header.height)
    assets = [str(asset) for asset in source.assets]
    versions = [version.drop_rpc_files() for version in source.asset_versions]
    return hash_values(assets, versions, source.bands, source.nodata, size)
