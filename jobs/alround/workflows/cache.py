"""`alround cache`: lists a cache's parts, and deletes only those that the user names."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from alround.core.command_results import CachePart
from alround.errors import InputError, StorageError, format_truncated_list
from alround.filesystem.location import MAX_CONCURRENT_REQUESTS, FileInfo, Location
from alround.store.formats import read_parquet
from alround.workflows.context import RoundContext
from alround.workflows.reprocessing import compute_config_key


def list_cache_parts(context: RoundContext) -> list[CachePart]:
    """Return every part of the spec's cache, with its size and whether the spec uses it."""
    root, used_directories = context.cache.root, _find_used_directories(context)
    return [
        _summarise_part(name, files, root / name in used_directories, _read_about(root, files))
        for name, files in context.cache.list_parts().items()
    ]


def find_cache_parts(context: RoundContext, names: Sequence[str]) -> list[CachePart]:
    """Return the named parts. Raises `InputError` for an unknown name."""
    root, used_directories = context.cache.root, _find_used_directories(context)
    return [
        _summarise_part(name, files, root / name in used_directories)
        for name, files in _find_part_files(context, names).items()
    ]


def delete_cache_parts(context: RoundContext, names: Sequence[str]) -> list[CachePart]:
    """Delete the named parts, and return them. Deletes nothing if a name is unknown."""
    root, files_by_part = context.cache.root, _find_part_files(context, names)
    locations = [root / file.name for files in files_by_part.values() for file in files]
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
        list(threads.map(Location.delete, locations))
    return [_summarise_part(name, files, is_used=False) for name, files in files_by_part.items()]


def _find_part_files(context: RoundContext, names: Sequence[str]) -> dict[str, list[FileInfo]]:
    files_by_part = context.cache.list_parts()
    names = list(dict.fromkeys(name.rstrip("/") for name in names))
    if unknown_names := [name for name in names if name not in files_by_part]:
        raise InputError(
            f"--prune: {context.cache.root} has no part {format_truncated_list(unknown_names)}. "
            "`alround cache` lists them."
        )
    return {name: files_by_part[name] for name in names}


def _summarise_part(name: str, files: list[FileInfo], is_used: bool, about: str = "") -> CachePart:
    byte_count = sum(file.size for file in files)
    return CachePart(name=name, files=len(files), bytes=byte_count, used=is_used, about=about)


def _find_used_directories(context: RoundContext) -> set[Location]:
    cache, models = context.cache, context.resolve_models()
    entries = [entry for entry in context.project.read_log() if entry.detector]
    detectors = (entry.detector for entry in entries if entry.detector)
    return {
        cache.get_tile_directory(models.proposal.key),
        cache.get_tile_directory(models.on_demand_key),
        cache.open_header_cache().directory,
        cache.open_profile_cache().directory,
        cache.open_digest_cache().directory,
        *(cache.get_detection_directory(detector.file) for detector in detectors),
        *(cache.get_chunk_directory(compute_config_key(context, e, models)) for e in entries),
    }


def _read_about(root: Location, files: list[FileInfo]) -> str:
    """Return the description that a part's first file carries, if any."""
    with suppress(StorageError):
        if files[0].name.startswith(("tiles/", "scenes/")):
            metadata = read_parquet(root / files[0].name, []).schema.metadata
            return str(metadata.get(b"about", b"").decode())
    return ""
