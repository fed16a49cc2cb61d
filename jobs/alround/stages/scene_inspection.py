"""Reads raster metadata on the workers, for the scenes that the scene cache lacks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from alround.arrays import Array
from alround.catalogue.listing import attach_asset_versions
from alround.compute.runner import Runner
from alround.compute.tile_set import CacheCounts, OpenedScene, TileSet
from alround.core.scenes import RasterProfile, RejectedScene, Scene, SceneSource
from alround.geometry.raster_header import RasterHeader
from alround.iteration import batched
from alround.raster.reader_process import run_in_subprocess
from alround.store.cache import Cache
from alround.store.scene_cache import SceneCache

Metadata = TypeVar("Metadata")
# Has the signature of `SceneCache.write_metadata`.
MetadataWriter = Callable[[Mapping[str, SceneSource], Mapping[str, Metadata]], None]

MAX_SCENES_PER_TASK = 64
# A killed run loses at most this many results.
SCENES_PER_CACHE_FILE = 20_000


class InspectionResult(NamedTuple, Generic[Metadata]):
    sources: dict[str, SceneSource]  # by scene name, with asset versions
    metadata: dict[str, Metadata]  # by scene name
    rejects: list[RejectedScene]
    cached_count: int


class ProfileResult(NamedTuple):
    scenes: dict[str, OpenedScene]  # by name
    rejects: list[RejectedScene]
    cached_count: int


HeaderReader = Callable[[Sequence[SceneSource]], InspectionResult[RasterHeader]]


def read_headers(
    sources: Sequence[SceneSource], cache: Cache, runner: Runner, *, save: bool
) -> InspectionResult[RasterHeader]:
    """Return each source's header. With `save`, new headers are added to `cache`."""
    header_cache = cache.open_header_cache()
    write = header_cache.write_metadata if save else None
    return _inspect_scenes("catalogue", _read_header, sources, header_cache, write, runner)


def open_scenes(tiles: TileSet, tile_indices: Array, cache: Cache, runner: Runner) -> TileSet:
    """Return `tiles` with the scenes of `tile_indices` either opened or rejected."""
    tile_indices = tile_indices[tiles.usable_mask[tile_indices]]
    scene_indices = np.unique(tiles.table.scene_indices[tile_indices])
    return _open_new_scenes(tiles, [tiles.table.scenes[i] for i in scene_indices], cache, runner)


def open_all_scenes(tiles: TileSet, cache: Cache, runner: Runner) -> TileSet:
    """Return `tiles` with every scene of the archive either opened or rejected."""
    scenes = [scene for scene in tiles.grid.scenes if scene.name not in tiles.rejects]
    return _open_new_scenes(tiles, scenes, cache, runner)


def _open_new_scenes(tiles: TileSet, scenes: list[Scene], cache: Cache, runner: Runner) -> TileSet:
    scenes = [scene for scene in scenes if scene.name not in tiles.opened_scenes]
    if not scenes:
        return tiles
    result = inspect_profiles(scenes, cache, runner)
    counts = CacheCounts(
        opened_scenes=len(scenes) - result.cached_count, cached_scenes=result.cached_count
    )
    tiles = tiles.with_opened_scenes(result.scenes).with_counts_added(counts)
    return tiles.with_rejects(result.rejects)


def inspect_profiles(scenes: Sequence[Scene], cache: Cache, runner: Runner) -> ProfileResult:
    """Return the profile of each of `scenes` that can be read, and cache the new ones."""
    profile_cache = cache.open_profile_cache()
    write = profile_cache.write_metadata
    sources = _get_sources_with_headers(scenes)
    result = _inspect_scenes("inspect", _read_profile, sources, profile_cache, write, runner)
    opened_scenes = {
        scene.name: OpenedScene(replace(scene, source=result.sources[scene.name]), profile)
        for scene in scenes
        if (profile := result.metadata.get(scene.name))
    }
    return ProfileResult(opened_scenes, result.rejects, result.cached_count)


def read_pixel_digests(
    scenes: Sequence[Scene], cache: Cache, runner: Runner, *, save: bool
) -> dict[str, str]:
    """Return the pixel digest of each of `scenes` that can be read, by name."""
    digest_cache = cache.open_digest_cache()
    write = digest_cache.write_metadata if save else None
    sources = _get_sources_with_headers(scenes)
    return _inspect_scenes("identify", _read_digest, sources, digest_cache, write, runner).metadata


def load_cached_scenes(scenes: Sequence[Scene], cache: Cache) -> dict[str, OpenedScene]:
    """Return, by name, those of `scenes` whose current profile is cached. Opens no raster."""
    profile_cache = cache.open_profile_cache()
    known_scenes = {scene.name: scene for scene in scenes if profile_cache.has_scene(scene.name)}
    sources = attach_asset_versions(_get_sources_with_headers(list(known_scenes.values())))
    return {
        source.name: OpenedScene(replace(known_scenes[source.name], source=source), profile)
        for source in sources
        if isinstance(source, SceneSource) and (profile := profile_cache.get_metadata(source))
    }


@dataclass(frozen=True)
class _InspectionTask(Generic[Metadata]):
    read_metadata: Callable[[SceneSource], Metadata | RejectedScene]

    def __call__(self, sources: Sequence[SceneSource]) -> dict[str, Metadata | RejectedScene]:
        requests = [(source.name, source) for source in sources]
        results = run_in_subprocess(self.read_metadata, requests)
        return {source.name: result for source, result in zip(sources, results, strict=True)}


def _inspect_scenes(
    step: str,
    read_metadata: Callable[[SceneSource], Metadata | RejectedScene],
    sources: Sequence[SceneSource],
    scene_cache: SceneCache[Metadata],
    write_metadata: MetadataWriter[Metadata] | None,
    runner: Runner,
) -> InspectionResult[Metadata]:
    versioned = attach_asset_versions(sources)
    rejects = [source for source in versioned if isinstance(source, RejectedScene)]
    source_by_name = {
        source.name: source for source in versioned if isinstance(source, SceneSource)
    }
    metadata = {
        name: cached
        for name, source in source_by_name.items()
        if (cached := scene_cache.get_metadata(source))
    }
    cached_count = len(metadata)
    uncached = [source for name, source in source_by_name.items() if name not in metadata]
    partitions = list(batched(uncached, min(MAX_SCENES_PER_TASK, len(uncached) // 16 + 4)))
    executor = runner.executor.select_for_files(len(uncached))
    unsaved: dict[str, Metadata] = {}
    remaining_count = len(uncached)
    with runner.progress.track_step(step, remaining_count, "scenes") as advance:
        for results in executor.map(_InspectionTask(read_metadata), partitions):
            for name, result in results.items():
                if isinstance(result, RejectedScene):
                    rejects.append(result)
                else:
                    metadata[name] = unsaved[name] = result
            advance(len(results))
            remaining_count -= len(results)
            is_due = len(unsaved) >= SCENES_PER_CACHE_FILE or not remaining_count
            if write_metadata and unsaved and is_due:
                write_metadata(source_by_name, unsaved)
                unsaved = {}
    return InspectionResult(source_by_name, metadata, rejects, cached_count)


def _get_sources_with_headers(scenes: Sequence[Scene]) -> list[SceneSource]:
    return [replace(scene.source, header=scene.header) for scene in scenes]


# These import rasterio in the reader process only.
def _read_header(source: SceneSource) -> RasterHeader | RejectedScene:
    from alround.raster.headers import read_header

    return read_header(source)


def _read_digest(source: SceneSource) -> str | RejectedScene:
    from alround.raster.identity import read_pixel_digest

    return read_pixel_digest(source)


def _read_profile(source: SceneSource) -> RasterProfile | RejectedScene:
    from alround.raster.rendering import inspect_raster

    return inspect_raster(source)
