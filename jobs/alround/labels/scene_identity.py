"""Finds the stored scenes in a catalogue, by their pixels and georeferencing."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from alround.core.catalogue import Catalogue
from alround.core.scene_registry import SceneMap, SceneRegistry, StoredScene
from alround.core.scenes import Scene
from alround.geometry.raster_header import RasterHeader

# Returns the pixel digest of each scene that can be read, by name.
DigestReader = Callable[[Sequence[Scene]], Mapping[str, str]]

GEOREFERENCING_TOLERANCE_PX = 0.05


def build_scene_map(
    registry: SceneRegistry,
    catalogue: Catalogue | None,
    read_digests: DigestReader,
    replaced_format_1_names: Collection[str] = (),
) -> SceneMap:
    """Return each stored scene's current name. Without a catalogue, every scene is absent."""
    scenes = catalogue.scenes if catalogue else {}
    name_by_id = _match_by_name(list(registry.scenes.values()), scenes, read_digests)
    unmatched = [stored for stored in registry.scenes.values() if stored.id not in name_by_id]
    if unmatched:
        matched_names = set(name_by_id.values())
        free_scenes = [scene for name, scene in scenes.items() if name not in matched_names]
        name_by_id |= _match_moved_scenes(unmatched, free_scenes, read_digests)
    absent: dict[str, StoredScene] = {}
    for stored in reversed(unmatched):  # the latest scene of a name keeps it
        if stored.id not in name_by_id:
            name = stored.names[-1]
            if name in scenes or name in absent:
                name = f"{name}@{stored.id[:8]}"
            name_by_id[stored.id], absent[name] = name, stored
    used_names = frozenset(stored.names[-1] for stored in absent.values()).intersection(scenes)
    return SceneMap(registry, name_by_id, absent, used_names, frozenset(replaced_format_1_names))


def has_same_grid(first: RasterHeader, second: RasterHeader) -> bool:
    """Return whether the sizes are equal, and the georeferencing too as far as both have it."""
    if (first.width, first.height) != (second.width, second.height):
        return False
    if first.transform is None or second.transform is None:
        return True
    # One CRS can be spelt in several ways, so only EPSG codes are compared.
    codes = {crs for crs in (first.crs, second.crs) if crs and crs.startswith("EPSG:")}
    corners = np.array([[0, first.width, 0], [0, 0, first.height], [1, 1, 1]])
    first_affine, second_affine = np.reshape([first.transform, second.transform], (2, 2, 3))
    offset = np.abs((first_affine - second_affine) @ corners).max()
    pixel_size = np.abs(first_affine[:, :2]).max()
    return len(codes) < 2 and not offset > GEOREFERENCING_TOLERANCE_PX * pixel_size


def _match_by_name(
    stored_scenes: list[StoredScene], scenes: Mapping[str, Scene], read_digests: DigestReader
) -> dict[str, str]:
    pairs = [
        (stored, scenes[name])
        for stored in stored_scenes
        for name in reversed(stored.names)
        if name in scenes and has_same_grid(stored.header, scenes[name].header)
    ]
    unverified = {scene.name: scene for stored, scene in pairs if not _is_known(stored, scene)}
    digests = read_digests(list(unverified.values()))
    name_by_id: dict[str, str] = {}
    matched_names = set()
    for stored, scene in pairs:
        # An unreadable scene cannot be verified, but will be rejected before any label is used.
        is_same = _is_known(stored, scene) or digests.get(scene.name) in (stored.pixel_digest, None)
        if is_same and stored.id not in name_by_id and scene.name not in matched_names:
            name_by_id[stored.id] = scene.name
            matched_names.add(scene.name)
    return name_by_id


def _is_known(stored: StoredScene, scene: Scene) -> bool:
    """Return whether metadata alone shows that two scenes of one name and grid are the same."""
    if stored.header.content and stored.header.content == scene.header.content:
        return True
    source = scene.source
    # An unchanged file, which another version of a JPEG decoder could round differently.
    if (source.assets, source.asset_versions) == (
        stored.source.assets,
        stored.source.asset_versions,
    ):
        return True
    # Another asset of one STAC item shows the same acquisition, with other pixel values.
    return (
        source.date is not None
        and source.date == stored.source.date
        and source.name == stored.source.name
        and source.assets[0].name != stored.source.assets[0].name
    )


def _match_moved_scenes(
    stored_scenes: list[StoredScene], scenes: list[Scene], read_digests: DigestReader
) -> dict[str, str]:
    keys = {_get_search_key(stored.header) for stored in stored_scenes}
    candidates = [scene for scene in scenes if _get_search_key(scene.header) in keys]
    digests = read_digests(candidates)
    # Of several identical copies, one whose path shares the longest ending is preferred.
    copies_by_ending: dict[Any, list[Scene]] = defaultdict(list)
    for scene in reversed(candidates):
        for ending in _list_endings(scene.name):
            identity = _get_search_key(scene.header), digests.get(scene.name)
            copies_by_ending[identity, ending].append(scene)
    name_by_id: dict[str, str] = {}
    matched_names = set()
    endings = [(ending, s) for s in stored_scenes for ending in _list_endings(s.names[-1])]
    for ending, stored in sorted(endings, key=lambda pair: -len(pair[0])):
        copies = copies_by_ending[(_get_search_key(stored.header), stored.pixel_digest), ending]
        for scene in reversed(copies if stored.id not in name_by_id else []):
            if scene.name not in matched_names and has_same_grid(stored.header, scene.header):
                name_by_id[stored.id] = scene.name
                matched_names.add(scene.name)
                break
    return name_by_id


def _get_search_key(header: RasterHeader) -> tuple[Any, ...]:
    """Return what copies of a scene share, and few other scenes do, from its header alone."""
    origin = header.transform and (f"{header.transform[2]:.8g}", f"{header.transform[5]:.8g}")
    return header.width, header.height, header.content or origin


def _list_endings(name: str) -> list[tuple[str, ...]]:
    parts = tuple(name.split("/"))
    return [parts[start:] for start in range(len(parts) + 1)]
