"""Lists an archive's scenes from its raster files, STAC documents or tables."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from alround.catalogue.stac import STAC_SUFFIXES, iter_items
from alround.catalogue.stac_items import parse_item
from alround.catalogue.tables import TABLE_SUFFIXES, read_table
from alround.core.bands import RASTER_SUFFIXES
from alround.core.scenes import (
    RPC_SIDECAR_SUFFIXES,
    AssetVersion,
    RejectedScene,
    SceneSource,
    is_rpc_sidecar,
)
from alround.errors import SpecFieldError
from alround.filesystem.location import MAX_CONCURRENT_REQUESTS, FileInfo, Location
from alround.hashing import hash_values
from alround_specs.archive import Archive

# Like a VRT, these formats can direct GDAL to any other file or host.
UNSUPPORTED_SUFFIXES = {".vrt", ".img", ".ntf", ".nitf", ".ecw", ".sid", ".heic", ".dng"}
SIDECAR_SUFFIXES = (
    *(".msk", ".aux.xml", ".wld"),
    *(".tfw", ".tifw", ".jgw", ".jpgw", ".jpw", ".pgw", ".pngw", ".j2w", ".bpw"),
    *RPC_SIDECAR_SUFFIXES,
)
STAC_ROOT_NAMES = ("catalog.json", "collection.json")


def list_sources(
    archive: Location, spec: Archive, excluded_directories: Sequence[Location] = ()
) -> Iterator[SceneSource | RejectedScene]:
    """Return the archive's scenes, skipping the files under `excluded_directories`."""
    if archive.is_web:
        if archive.suffix in RASTER_SUFFIXES:
            return iter([SceneSource(archive.name, (archive,))])
        return _iter_document_sources([archive], spec)
    root, matching_files, listed_files = archive.match_files()
    files = [
        file
        for file in matching_files
        if not any(directory.contains(root / file.name) for directory in excluded_directories)
    ]
    file_names = {file.name for file in files}
    for name in STAC_ROOT_NAMES:
        if root == archive and name in file_names and b'"stac_version"' in (root / name).read():
            return _iter_document_sources([root / name], spec)
    if rasters := _filter_by_suffix(files, RASTER_SUFFIXES | UNSUPPORTED_SUFFIXES):
        return _iter_raster_sources(root, rasters, listed_files)
    if documents := _filter_by_suffix(files, STAC_SUFFIXES | TABLE_SUFFIXES):
        return _iter_document_sources([root / file.name for file in documents], spec)
    raise SpecFieldError(
        f"spec.archive.uri: found no raster, STAC or table at {archive}. "
        "Check the path; a relative path is resolved against the spec's directory."
    )


def attach_asset_versions(sources: Sequence[SceneSource]) -> list[SceneSource | RejectedScene]:
    """Return `sources` with `asset_versions` set, rejecting those with a missing asset.

    Makes one listing per directory, and one request per HTTP asset.
    """
    assets = {asset for source in sources if not source.asset_versions for asset in source.assets}
    locations = {asset if asset.is_web else asset.parent for asset in assets}
    versions: dict[Location, AssetVersion] = {}

    def fetch_versions(location: Location) -> dict[Location, AssetVersion]:
        if location.is_web:
            return _fetch_url_version(location)
        return _fetch_directory_versions(location, assets)

    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
        for location_versions in threads.map(fetch_versions, locations):
            versions |= location_versions

    def attach_versions(source: SceneSource) -> SceneSource | RejectedScene:
        if missing := [asset for asset in source.assets if asset not in versions]:
            reason = f"asset {missing[0]} is missing or requires credentials"
            return RejectedScene(source.name, reason)
        return replace(source, asset_versions=tuple(versions[asset] for asset in source.assets))

    return [source if source.asset_versions else attach_versions(source) for source in sources]


def _iter_document_sources(
    documents: list[Location], spec: Archive
) -> Iterator[SceneSource | RejectedScene]:
    stac_documents = []
    for document in documents:
        if document.suffix in TABLE_SUFFIXES:
            yield from read_table(document, spec)
        else:
            stac_documents.append(document)
    for item in iter_items(stac_documents, spec):
        if isinstance(item, RejectedScene):
            yield item
        else:
            yield parse_item(item.content, item.location, spec.assets)


def _iter_raster_sources(
    root: Location, rasters: list[FileInfo], listed_files: list[FileInfo]
) -> Iterator[SceneSource | RejectedScene]:
    for file, version in _iter_asset_versions(rasters, listed_files):
        printable_name = os.fsencode(file.name).decode(errors="replace")
        if printable_name != file.name:
            yield RejectedScene(printable_name, "file name is not valid UTF-8: rename the file")
        elif (suffix := _get_suffix(file)) in UNSUPPORTED_SUFFIXES:
            yield RejectedScene(file.name, f"unsupported format {suffix}: convert it to GeoTIFF")
        else:
            properties = {"folder": posixpath.dirname(file.name)}
            yield SceneSource(
                file.name, (root / file.name,), properties=properties, asset_versions=(version,)
            )


def _fetch_url_version(url: Location) -> dict[Location, AssetVersion]:
    size_and_version = url.stat()
    if size_and_version is None:
        return {}
    file = FileInfo(url.name, *size_and_version)
    return {url: AssetVersion(hash_values(str(url), size_and_version), (file,))}


def _fetch_directory_versions(
    directory: Location, assets: set[Location]
) -> dict[Location, AssetVersion]:
    listed_files = directory.list_files(depth=1)
    asset_files = (file for file in listed_files if directory / file.name in assets)
    versions = _iter_asset_versions(asset_files, listed_files)
    return {directory / file.name: version for file, version in versions}


def _iter_asset_versions(
    asset_files: Iterable[FileInfo], listed_files: list[FileInfo]
) -> Iterator[tuple[FileInfo, AssetVersion]]:
    sidecars_by_stem: dict[str, list[FileInfo]] = defaultdict(list)
    for file in listed_files:
        lower_case_name = file.name.lower()
        for suffix in SIDECAR_SUFFIXES:
            if lower_case_name.endswith(suffix):
                sidecars_by_stem[file.name[: -len(suffix)].lower()].append(file)
    for asset_file in asset_files:
        name = asset_file.name.lower()
        stem = posixpath.splitext(name)[0]
        sidecars = sidecars_by_stem.get(name, []) + sidecars_by_stem.get(stem, [])
        files = tuple(
            file._replace(name=posixpath.basename(file.name)) for file in (asset_file, *sidecars)
        )
        # The hash is part of each tile's cache key, and RPCs change no pixel.
        hashed_sidecars = [file for file in sidecars if not is_rpc_sidecar(file)]
        yield asset_file, AssetVersion(hash_values(asset_file, hashed_sidecars), files)


def _filter_by_suffix(files: list[FileInfo], suffixes: set[str]) -> list[FileInfo]:
    return [file for file in files if _get_suffix(file) in suffixes]


def _get_suffix(file: FileInfo) -> str:
    return posixpath.splitext(file.name)[1].lower()
