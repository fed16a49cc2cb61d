"""Matches the boxes and shapes that a user's model has predicted to the archive's scenes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.core.catalogue import Catalogue
from alround.core.log import LogEntry
from alround.core.scenes import Scene
from alround.core.tile_grid import TileGrid
from alround.errors import InputError, NotFoundError
from alround.filesystem.location import Location
from alround.geometry import sphere
from alround.geometry.boxes import clip_boxes, compute_areas
from alround.geometry.georeferencing import project_to_pixels
from alround.geometry.instances import Instances
from alround.geometry.polygons import normalise_shapes
from alround.geometry.windows import TileView, Window
from alround.labels.classes import ClassNames, build_class_index, describe_unknown_classes
from alround.labels.formats.predictions import read_predictions
from alround.labels.formats.shapes import ParsedImage
from alround.labels.ledger import MIN_VISIBLE_FRACTION
from alround.labels.matching import ImageProblem, is_resized
from alround.labels.name_resolver import ImageNameResolver
from alround_specs.fields import PLACEHOLDER_CLASS, normalise_class_name

# One row per box: xyxy, score, class index, and the xyxy of its image. All in scene pixels.
COLUMN_COUNT = 10
_BOX_XYXY = slice(0, 4)
_SCORE = 4
_CLASS_INDEX = 5
_IMAGE_TOP_LEFT = slice(6, 8)
_IMAGE_BOTTOM_RIGHT = slice(8, 10)

# A detector emits a few boxes with no area. Many mean a wrong image size or coordinate order.
MIN_INSIDE_FRACTION = 0.9
# A row that has both pixel columns and a geometry takes its shape if their bounds are this close.
MAX_GEOMETRY_OFFSET_PX = 1

_NO_UNIQUE_MATCH = ImageProblem(
    "do not match exactly one tile or scene",
    "Name each by its tile id or its scene's path, or list the ids in spec.detector.ids",
)
_BOXES_OUTSIDE = ImageProblem(
    "have boxes outside the image", "Use the pixel coordinates of the named image"
)
_WRONG_SIZE = ImageProblem("have another size in the file", "Give boxes at the image's own size")


class ExternalPredictions(NamedTuple):
    by_scene: dict[str, Array]  # (N, COLUMN_COUNT)
    shapes_by_scene: Mapping[str, Array] = {}  # as in `Instances`, for the scenes that have any

    def take(self, scenes: Collection[str]) -> "ExternalPredictions":
        """Return the predictions of those scenes."""
        by_scene, shapes_by_scene = (
            {scene: mapping[scene] for scene in scenes if scene in mapping} for mapping in self
        )
        return ExternalPredictions(by_scene, shapes_by_scene)

    def get_boxes(self, scene: str, view: TileView) -> Instances:
        """Return the instances in `view`, in its pixels, highest score first."""
        shapes = self.shapes_by_scene.get(scene)
        rows = self.by_scene.get(scene, np.zeros((0, COLUMN_COUNT)))
        return crop_rows(rows, view, lambda indices: None if shapes is None else shapes[indices])


class _ImageInstances(NamedTuple):
    scene: str
    window: Window
    instances: Instances  # in scene pixels


def crop_rows(
    rows: Array, view: TileView, get_shapes: Callable[[Array], Array | None]
) -> Instances:
    """Return the instances of a scene's `rows` in `view`. `get_shapes` takes row indices."""
    window_xyxy = view.window.xyxy
    # A box's image must contain the view, so that one tile's boxes are not used for another.
    starts_before_mask = rows[:, _IMAGE_TOP_LEFT] <= window_xyxy[:2]
    ends_after_mask = rows[:, _IMAGE_BOTTOM_RIGHT] >= window_xyxy[2:]
    overlapping_mask = compute_areas(clip_boxes(rows[:, _BOX_XYXY], window_xyxy)) > 0
    indices = np.flatnonzero((starts_before_mask & ends_after_mask).all(axis=1) & overlapping_mask)
    indices = indices[np.argsort(-rows[indices, _SCORE], kind="stable")]
    rows = rows[indices]
    whole = Instances(
        rows[:, _BOX_XYXY], rows[:, _SCORE], rows[:, _CLASS_INDEX].astype(int), get_shapes(indices)
    )
    visible = whole.clip(window_xyxy)
    visible_mask = visible.compute_areas() >= MIN_VISIBLE_FRACTION * whole.compute_areas()
    # A rotated box over the edge keeps its four corners.
    return visible._replace(shapes=whole.shapes).take(visible_mask).transform(view.from_scene)


def read_external_predictions(
    location: Location,
    ids_location: Location | None,
    catalogue: Catalogue,
    log: list[LogEntry],
    names: ClassNames | None = None,
) -> ExternalPredictions:
    """Return the instances at `location`. Without `names`, only their boxes and any scores."""
    try:
        images = read_predictions(location, ids_location, names.listed if names else ())
        return _build_predictions(images, catalogue, log, names)
    except NotFoundError as error:
        raise InputError(str(error)) from None
    except ValueError as error:
        raise InputError(f"{location}: {error}.") from None


def _build_predictions(
    images: list[ParsedImage], catalogue: Catalogue, log: list[LogEntry], names: ClassNames | None
) -> ExternalPredictions:
    if not images:
        raise ValueError("contains no boxes")
    index_by_name = _map_class_names(images, names)
    name_resolver = ImageNameResolver(catalogue, log, lambda: (image.name for image in images))
    problems: dict[ImageProblem, list[str]] = defaultdict(list)
    parts_by_scene = defaultdict(list)
    for image in sorted(images, key=lambda image: image.name):
        class_indices = np.array([index_by_name[name] for name in image.classes])
        scores = _get_scores(image, is_required=bool(names))
        instances = Instances(image.xyxy, scores, class_indices, image.shapes)
        if image.name:
            parts = _match_by_name(image, instances, name_resolver, problems)
        else:
            parts = _match_by_location(image, instances, catalogue.grid)
        for part in parts:
            parts_by_scene[part.scene].append(part)
    for problem, image_names in problems.items():
        raise ValueError(problem.format_message(image_names))

    by_scene, shapes_by_scene = {}, {}
    for scene, scene_parts in parts_by_scene.items():
        *columns, shapes = Instances.concatenate([part.instances for part in scene_parts])
        box_counts = [len(part.instances.xyxy) for part in scene_parts]
        image_xyxy = np.repeat([part.window.xyxy for part in scene_parts], box_counts, axis=0)
        by_scene[scene] = np.column_stack([*columns, image_xyxy])
        if names and shapes is not None and not shapely.is_missing(shapes).all():
            shapes_by_scene[scene] = shapes
    return ExternalPredictions(by_scene, shapes_by_scene)


def _get_scores(image: ParsedImage, *, is_required: bool) -> Array:
    scores = np.array(image.scores if len(image.scores) else [np.nan] * len(image.classes), float)
    if is_required and np.isnan(scores).any():
        raise ValueError(
            f"has no score for a box of {image.name or 'its layer'}. Give each a `score`, or run "
            "Ultralytics with save_conf=True"
        )
    scores[np.isnan(scores)] = 1
    if not ((scores >= 0) & (scores <= 1)).all():
        raise ValueError(f"scores must be from 0 to 1, got {scores.min()} to {scores.max()}")
    return scores


def _map_class_names(images: list[ParsedImage], names: ClassNames | None) -> dict[str, int]:
    box_counts = Counter(name for image in images for name in image.classes)
    if not names or (box_counts.keys() == {PLACEHOLDER_CLASS} and len(names.listed) <= 1):
        return dict.fromkeys(box_counts, 0)
    if box_counts.keys() == {PLACEHOLDER_CLASS}:
        raise ValueError(f"has no class column, and spec.classes has {len(names.listed)} names")
    class_index = build_class_index(names.listed)
    keys = {name: normalise_class_name(names.resolve_alias(name)) for name in box_counts}
    if unknown := {name: box_counts[name] for name, key in keys.items() if key not in class_index}:
        raise ValueError(describe_unknown_classes(unknown))
    return {name: class_index[key] for name, key in keys.items()}


def _match_by_name(
    image: ParsedImage,
    instances: Instances,
    name_resolver: ImageNameResolver,
    problems: dict[ImageProblem, list[str]],
) -> Iterator[_ImageInstances]:
    matches = name_resolver.find_matches(image.name, image.path_hints)
    if len(matches) != 1:
        problems[_NO_UNIQUE_MATCH].append(image.name)
        return
    view, scene = matches[0].view, name_resolver.scenes.get(matches[0].scene)
    if view is None or scene is None:  # the scene is rejected, filtered out or removed
        return
    if is_resized(image, view):
        problems[_WRONG_SIZE].append(f"{image.name} (expected {view.width} x {view.height})")
    if image.is_normalised:
        size = view.width, view.height
        instances = instances.transform(lambda points: points * (size * (points.shape[1] // 2)))
    if not view.is_identity:
        instances = instances.transform(view.to_scene)

    if image.geographic_shapes is not None and scene.header.crs:
        projected = _project_instances(image.geographic_shapes, instances, scene)
        if len(instances.xyxy):
            offsets = np.abs(projected.clip(view.window.xyxy).xyxy - instances.xyxy).max(axis=1)
            shapes = projected.get_shapes()
            shapes[~(offsets <= MAX_GEOMETRY_OFFSET_PX)] = None
            projected = instances._replace(shapes=shapes)
        instances = projected
    elif not len(instances.xyxy):
        raise ValueError(f"has geometries for {image.name}, which is not georeferenced")
    inside, _ = instances.crop(view.window.xyxy, whole_shapes=True)
    if len(inside.xyxy) < MIN_INSIDE_FRACTION * len(instances.xyxy):
        problems[_BOXES_OUTSIDE].append(image.name)
    yield _ImageInstances(scene.name, view.window, inside)


def _match_by_location(
    image: ParsedImage, instances: Instances, grid: TileGrid
) -> Iterator[_ImageInstances]:
    if (shapes := image.geographic_shapes) is None:
        raise ValueError("has boxes with no image name")
    tiles = grid.build_nearby_table(shapes)
    georeferenced_indices = np.flatnonzero(~np.isnan(tiles.pixel_m[tiles.scene_indices, 0]))
    shape_indices, bounds_indices = sphere.find_intersecting_shapes(
        shapes, tiles.bounds[georeferenced_indices]
    )
    if not len(shape_indices):
        raise ValueError("none of its geometries intersects the archive. Check its CRS")

    scene_indices = tiles.scene_indices[georeferenced_indices[bounds_indices]]
    scene_shape_pairs = np.unique(np.column_stack([scene_indices, shape_indices]), axis=0)
    group_starts = np.flatnonzero(np.diff(scene_shape_pairs[:, 0])) + 1
    instances = instances._replace(xyxy=np.zeros((len(shapes), 4)))
    for pairs in np.split(scene_shape_pairs, group_starts):
        scene, indices = tiles.scenes[int(pairs[0, 0])], pairs[:, 1]
        projected = _project_instances(shapes[indices], instances.take(indices), scene)
        inside, _ = projected.crop(scene.window.xyxy, whole_shapes=True)
        yield _ImageInstances(scene.name, scene.window, inside)


def _project_instances(geographic_shapes: Array, instances: Instances, scene: Scene) -> Instances:
    """Return `instances` with the geometry of `geographic_shapes`. A missing one has no area."""
    shapes = project_to_pixels(scene.header, geographic_shapes)
    xyxy = shapely.bounds(shapes)
    finite_mask = np.isfinite(xyxy).all(axis=1)
    xyxy[~finite_mask], shapes[~finite_mask] = 0, None
    return instances._replace(xyxy=xyxy, shapes=normalise_shapes(shapes))
