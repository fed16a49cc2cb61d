"""Records which pixels labels and assignments refer to, and finds those scenes again."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import shapely

from alround.compute.runner import Runner
from alround.compute.tile_set import OpenedScene
from alround.core.catalogue import Catalogue
from alround.core.label_imports import FORMAT_1, LabelImport
from alround.core.log import LogEntry
from alround.core.scene_registry import FORMAT_1_OWNER, SceneMap, SceneRegistry, StoredScene
from alround.core.scenes import Scene, SceneSource
from alround.filesystem.location import Location
from alround.geometry.georeferencing import project_to_lonlat
from alround.hashing import hash_values
from alround.labels.entry_resolver import Bindings
from alround.stages.scene_inspection import inspect_profiles, read_pixel_digests
from alround.store.cache import Cache

# About 10 cm.
FOOTPRINT_TOLERANCE_DEGREES = 1e-6


def build_registry_additions(
    bindings: Bindings, scene_map: SceneMap, catalogue: Catalogue, cache: Cache, runner: Runner
) -> SceneRegistry:
    """Return `bindings` by scene id, with the scenes that are new to the project or have moved.

    A scene that is rejected, excluded or unreadable has no known pixels, and stays unbound.
    """
    scenes, stored_scenes = catalogue.scenes, scene_map.registry.scenes
    id_by_name = {name: scene_id for scene_id, name in scene_map.name_by_id.items()}
    outdated_scenes = [
        scenes[name]
        for name in dict.fromkeys([*bindings.values(), *id_by_name])
        if name in scenes
        and (name not in id_by_name or _has_moved(stored_scenes[id_by_name[name]], scenes[name]))
    ]
    additions = SceneRegistry()
    digests = read_pixel_digests(outdated_scenes, cache, runner, save=True)
    for name, opened in inspect_profiles(outdated_scenes, cache, runner).scenes.items():
        if name in digests:
            previous = stored_scenes.get(id_by_name.get(name, ""))
            stored = _build_stored_scene(opened, digests[name], previous)
            additions.scenes[stored.id] = stored
            id_by_name[name] = stored.id
    for (owner, owner_name), name in bindings.items():
        if name in id_by_name:
            additions.bindings.setdefault(owner, {})[owner_name] = id_by_name[name]
    return additions


def find_replaced_format_1_scenes(
    registry: SceneRegistry,
    catalogue: Catalogue,
    imports: list[LabelImport],
    log: list[LogEntry],
    read_footprints: Callable[[str], Mapping[str, bytes | None]],
) -> set[str]:
    """Return the unbound names of format 1 whose scene in `catalogue` is evidently another image.

    Format 1 recorded no pixels, but a scene must contain its labelled windows, and its published
    tiles must have their recorded footprints.
    """
    bound_names = registry.bindings.get(FORMAT_1_OWNER, {})
    scenes = {name: scene for name, scene in catalogue.scenes.items() if name not in bound_names}
    replaced_names = {
        image.name
        for _, files in imports
        for file in files
        if file.format == FORMAT_1
        for image in file.images
        if image.name in scenes
        and not all(map(scenes[image.name].window.contains, image.windows or ()))
    }
    for entry in log:
        assignments = {
            a.scene: a for a in entry.picks if a.scene in scenes and not entry.scene_owner
        }
        footprints = read_footprints(entry.round) if assignments else {}
        for name, assignment in assignments.items():
            window, footprint = assignment.view.window, footprints.get(assignment.tile_id)
            header = scenes[name].header.to_affine_fit()
            (current,) = project_to_lonlat(header, [shapely.box(*window.xyxy)])
            distance = shapely.hausdorff_distance(current, shapely.from_wkb(footprint))
            if distance > FOOTPRINT_TOLERANCE_DEGREES or not scenes[name].window.contains(window):
                replaced_names.add(name)
    return replaced_names


def _has_moved(stored: StoredScene, scene: Scene) -> bool:
    """Return whether the record's name, files or bands are out of date."""
    old, new = stored.source, _strip_source(scene.source)
    return (old.name, old.assets, old.bands) != (new.name, new.assets, new.bands) or (
        new.asset_versions not in ((), old.asset_versions)
    )


def _build_stored_scene(
    opened: OpenedScene, pixel_digest: str, previous: StoredScene | None
) -> StoredScene:
    scene, header = opened.scene, opened.scene.header
    grid = header.width, header.height, header.crs, header.transform
    scene_id = hash_values(scene.name, grid, pixel_digest)
    earlier_names = [name for name in previous.names if name != scene.name] if previous else []
    return StoredScene(
        id=previous.id if previous else scene_id,
        names=[*earlier_names, scene.name],
        header=header,
        pixel_digest=pixel_digest,
        source=_strip_source(scene.source),
        profile=opened.profile,
    )


def _strip_source(source: SceneSource) -> SceneSource:
    """Remove the listing's properties, and any signature from a URL."""
    assets = tuple(Location(str(asset)) for asset in source.assets)
    return replace(source, assets=assets, properties={}, header=None)
