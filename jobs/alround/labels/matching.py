"""Decides which pixels a stored image's labels belong to, and converts them to scene pixels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from alround.core.catalogue import Catalogue
from alround.core.label_imports import FORMAT_1, LabelFile, LabelledImage
from alround.core.log import LogEntry
from alround.core.scene_registry import FORMAT_1_OWNER, SceneMap, StoredScene
from alround.core.scenes import compute_tile_id
from alround.core.tile_grid import TileGrid
from alround.errors import format_truncated_list
from alround.geometry.instances import Instances
from alround.geometry.windows import TileView, Window
from alround.labels.history import Entry, ImportHistory, get_file_owner
from alround.labels.name_resolver import ImageMatch, ImageNameResolver, find_tile_ids
from alround.labels.scene_names import PathHints, SceneNameIndex

ASPECT_RATIO_TOLERANCE = 0.02


class ImageProblem(NamedTuple):
    """A reason to reject images of labels or predictions."""

    description: str
    remedy: str

    def format_message(self, image_names: Sequence[str]) -> str:
        """Return an error message about `image_names`, with no final full stop."""
        names = format_truncated_list(image_names)
        return f"{len(image_names):,} image(s) {self.description}: {names}. {self.remedy}"


class ImageError(Exception):
    def __init__(self, problem: ImageProblem, image_description: str) -> None:
        self.problem = problem
        self.image_description = image_description


_NO_MATCH = ImageProblem(
    "match no tile or scene",
    "A name must contain a tile id, or be a scene's file name or path under the archive. A label "
    "file's directory must not contradict the scene's",
)
_AMBIGUOUS_NAME = ImageProblem("match several scenes", "Use the path under the archive")
_REUSED_NAME = ImageProblem(
    "have changed in a file that labelled a different image under that name",
    "To label the archive's present image, save its labels in a file with a new name",
)
_COPIED_BOXES = ImageProblem(
    "repeat most of the boxes of a different image that had that name",
    "To label the archive's present image with them, rename it, in the archive and in the file",
)
_UNKNOWN_SIZE = ImageProblem(
    "name a scene that is rejected or filtered out, and have no size",
    "Add their width and height, or remove them",
)
_WRONG_SIZE = ImageProblem(
    "were labelled at a different size", "Export them without resizing or rotating"
)
_INVALID_WINDOWS = ImageProblem(
    "have labelled_windows that are empty or outside the image", "Correct those windows"
)
_BOXES_OUTSIDE = ImageProblem(
    "have boxes with no area inside the image", "Correct or delete those boxes"
)


class EntryMatcher:
    """A name is looked up once. From then on, the project's binding says which scene it meant."""

    def __init__(
        self,
        catalogue: Catalogue | None,
        scene_map: SceneMap,
        log: list[LogEntry],
        history: ImportHistory,
        get_grid: Callable[[], TileGrid],
    ) -> None:
        """`get_grid` returns the tiles of the catalogue and of the absent scenes."""
        self._resolver = ImageNameResolver(
            catalogue, log, lambda: (entry.images[0].name for entry in history.iter_entries())
        )
        self._scene_map = scene_map
        self._history = history
        self._get_grid = get_grid
        self._views_by_scene: dict[str, dict[str, TileView]] = {}

    def match_entry(self, entry: Entry) -> ImageMatch:
        """Return the entry's scene, by its current name. Raises `ImageError`."""
        name = entry.images[0].name
        if match := self._resolver.find_assigned_tile(name):
            return match
        if scene := self._scene_map.get_current_name(get_file_owner(entry.file), entry.key):
            return self._match_stored_scene(name, scene)
        hints = PathHints(entry.file.path, entry.file.source, entry.images[0].subset)
        matches = self._resolver.find_matches(name, hints)
        former_scenes = [
            scene
            for scene in self._find_former_scenes(name, hints)
            if scene not in {match.scene for match in matches}
        ]
        if scene := self._choose_former_scene(entry, former_scenes, has_match=bool(matches)):
            return self._match_stored_scene(name, scene)
        if len(matches) != 1:
            raise ImageError(_AMBIGUOUS_NAME if matches or former_scenes else _NO_MATCH, name)
        return matches[0]

    def _find_former_scenes(self, name: str, hints: PathHints) -> list[str]:
        """Return the stored scenes that used to have this name, or a tile with its id."""
        for tile_id in find_tile_ids(name):
            if scenes := self._scenes_by_former_tile_id.get(tile_id):
                return scenes
        former_names = sorted(self._former_name_index.find_scenes(name, hints))
        scenes = [scene for key in former_names for scene in self._scenes_by_former_name[key]]
        return list(dict.fromkeys(scenes))

    def _choose_former_scene(self, entry: Entry, scenes: list[str], has_match: bool) -> str | None:
        """Return the scene that the entry labels, if it is one that used to have its name."""
        image = entry.images[0]
        problem = None
        for scene in scenes:
            for file, earlier in self._images_by_scene.get(scene, ()):
                is_same_file = (file.source, file.path) == (entry.file.source, entry.file.path)
                # Two images can both be empty, so that alone does not make a copy.
                is_related = is_same_file or file.digest == entry.file.digest
                if (is_related or len(image.xyxy)) and np.array_equal(image.xyxy, earlier.xyxy):
                    return scene
                if is_same_file:
                    problem = _REUSED_NAME
                elif not problem and _has_copied_boxes(image, earlier):
                    problem = _COPIED_BOXES
        if not has_match:
            return scenes[0] if len(scenes) == 1 else None
        if problem:
            raise ImageError(problem, image.name)
        return None

    def _match_stored_scene(self, name: str, scene: str) -> ImageMatch:
        stored = self._stored_by_current_name.get(scene)
        if stored is None:  # format 1 did not record it
            return ImageMatch(scene, None)
        if (tile_ids := find_tile_ids(name)) and not find_tile_ids(stored.names[-1]):
            if view := self._get_views_by_tile_id(scene).get(tile_ids[0]):
                return ImageMatch(scene, view)
            raise ImageError(_NO_MATCH, name)  # the tiling has changed
        return ImageMatch(scene, TileView.from_window(stored.to_scene(scene).window))

    def _get_views_by_tile_id(self, scene: str) -> dict[str, TileView]:
        """Return a stored scene's tiles, by their ids under each name that it has had."""
        if scene not in self._views_by_scene:
            grid = self._get_grid()
            scene_index = grid.scene_index_by_name.get(scene)
            table = grid.build_scene_table(
                np.array([] if scene_index is None else [scene_index], int)
            )
            views = list(map(table.get_view, range(len(table))))
            self._views_by_scene[scene] = {
                compute_tile_id(scene_name, view.window): view
                for scene_name in [*self._stored_by_current_name[scene].names, scene]
                for view in views
            }
        return self._views_by_scene[scene]

    @cached_property
    def _stored_by_current_name(self) -> dict[str, StoredScene]:
        scenes = self._scene_map.registry.scenes
        return {name: scenes[scene_id] for scene_id, name in self._scene_map.name_by_id.items()}

    @cached_property
    def _scenes_by_former_name(self) -> dict[str, list[str]]:
        """The current names of stored scenes, by each name that they no longer have."""
        scenes = defaultdict(list)
        for current_name, stored in self._stored_by_current_name.items():
            for name in dict.fromkeys([*stored.names, current_name]):  # exports have `name@digest`
                if name != current_name or current_name in self._scene_map.absent:
                    scenes[name].append(current_name)
        for name in self._scene_map.replaced_format_1_names:
            scenes[name].append(self._scene_map.get_current_name(FORMAT_1_OWNER, name) or name)
        return scenes

    @cached_property
    def _scenes_by_former_tile_id(self) -> dict[str, list[str]]:
        former_scenes = {scene for group in self._scenes_by_former_name.values() for scene in group}
        scenes = defaultdict(list)
        for scene in sorted(former_scenes.intersection(self._stored_by_current_name)):
            for tile_id in self._get_views_by_tile_id(scene):
                scenes[tile_id].append(scene)
        return scenes

    @cached_property
    def _former_name_index(self) -> SceneNameIndex:
        return SceneNameIndex(self._scenes_by_former_name)

    @cached_property
    def _images_by_scene(self) -> dict[str, list[tuple[LabelFile, LabelledImage]]]:
        """The bound images of all versions but withdrawn ones, each with its file."""
        images = defaultdict(list)
        for versions in self._history.versions.values():
            for index, file in versions:
                if self._history.is_withdrawn(index, file):
                    continue
                owner = FORMAT_1_OWNER if file.format == FORMAT_1 else get_file_owner(file)
                for image in file.images:
                    key = image.name if file.format == FORMAT_1 else image.key
                    if scene := self._scene_map.get_current_name(owner, key):
                        images[scene].append((file, image))
        return images


def convert_to_scene(
    image: LabelledImage, instances: Instances, view: TileView | None
) -> tuple[TileView, Instances]:
    """Return the view that `image` shows, and `instances` in scene pixels. Raises `ImageError`."""
    if view is None:
        if image.size is None:
            raise ImageError(_UNKNOWN_SIZE, image.name)
        view = TileView.from_window(Window(0, 0, *map(round, image.size)))
    if is_resized(image, view):
        raise ImageError(_WRONG_SIZE, f"{image.name} (expected {view.width} x {view.height})")
    for window in image.windows or ():
        if min(window.width, window.height) <= 0 or not view.window.contains(window):
            raise ImageError(_INVALID_WINDOWS, image.name)
    size = view.width, view.height
    if image.is_normalised:
        instances = instances.transform(lambda points: points * (size * (points.shape[1] // 2)))
    scene_instances = instances if view.is_identity else instances.transform(view.to_scene)
    cropped, indices = scene_instances.crop(view.window.xyxy, whole_shapes=True)
    if len(indices) < len(instances.xyxy):
        outside_xyxy = np.delete(instances.xyxy, indices, axis=0)
        corner = outside_xyxy[0, :2].round(1).tolist()
        description = f"{image.name} ({len(outside_xyxy)}, the first at {corner})"
        raise ImageError(_BOXES_OUTSIDE, description)
    return view, cropped


def _has_copied_boxes(image: LabelledImage, earlier: LabelledImage) -> bool:
    """Return whether over half of the boxes of either image are exactly in the other."""
    boxes, earlier_boxes = (set(map(tuple, item.xyxy.tolist())) for item in (image, earlier))
    return 2 * len(boxes & earlier_boxes) > min(len(boxes), len(earlier_boxes))


def is_resized(image: LabelledImage, view: TileView) -> bool:
    """Normalised boxes are valid at any scale, so only their aspect ratio must match."""
    width, height = image.size or (view.width, view.height)
    if image.is_normalised:
        return abs(width * view.height / (height * view.width) - 1) > ASPECT_RATIO_TOLERANCE
    return (width, height) != (view.width, view.height)
