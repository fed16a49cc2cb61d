"""Converts the images of `spec.examples` to objects in the pixels of a scene."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.core.scenes import Scene
from alround.core.tile_grid import TileGrid
from alround.errors import format_truncated_list
from alround.geometry import sphere
from alround.geometry.boxes import clip_boxes, compute_areas, compute_intersections
from alround.geometry.georeferencing import project_to_pixels
from alround.geometry.instances import Instances
from alround.geometry.windows import TileView
from alround.labels.classes import ClassNames, describe_unknown_classes
from alround.labels.formats.shapes import ParsedImage
from alround.labels.matching import is_resized
from alround.labels.vector_matching import convert_shapes
from alround_specs.fields import PLACEHOLDER_CLASS, normalise_class_name

# Scenes that share more of the smaller one's bounds are repeat views, and not parts of a mosaic.
MAX_MOSAIC_OVERLAP = 0.5


class Example(NamedTuple):
    scene: Scene
    instance: Instances  # one row, in scene pixels. A point is a box with no size
    class_name: str


def resolve_class_names(images: Sequence[ParsedImage], names: ClassNames) -> None:
    """Replace each example's class with the project's. Raises ValueError."""
    class_counts = Counter(name for image in images for name in image.classes)
    if unknown := {name: count for name, count in class_counts.items() if names.is_unknown(name)}:
        raise ValueError(describe_unknown_classes(unknown))
    resolved = {name: names.resolve_alias(name) for name in class_counts}
    for name in [
        key for key in resolved if normalise_class_name(resolved[key]) == PLACEHOLDER_CLASS
    ]:
        if len(names.listed) != 1:
            raise ValueError(
                f"has {class_counts[name]} example(s) with no class. Set spec.examples[].className"
            )
        resolved[name] = names.listed[0]
    for image in images:
        image.classes = [resolved[name] for name in image.classes]


def convert_named_image(image: ParsedImage, scene: Scene, view: TileView) -> list[Example]:
    """Return the examples of an image that shows `view`. Raises ValueError."""
    if is_resized(image, view):
        raise ValueError(
            f"its examples on {image.name} were drawn at another size than "
            f"{view.width} x {view.height}. If that is another image, set spec.examples[].images"
        )
    instances = image.instances
    if image.is_normalised:
        size = view.width, view.height
        instances = instances.transform(lambda points: points * (size * (points.shape[1] // 2)))
    instances = instances.transform(view.to_scene)
    if not _compute_inside_mask(instances.xyxy, view.window.xyxy).all():
        raise ValueError(
            f"has an example that is outside {image.name}, or is a line. Correct or delete it"
        )
    return [
        Example(scene, instances.take(np.array([index])), name)
        for index, name in enumerate(image.classes)
    ]


def convert_geographic_image(
    image: ParsedImage, grid: TileGrid, scene_pattern: str | None
) -> list[Example]:
    """Return each geographic shape in the scene that contains it. Raises ValueError."""
    shapes = image.geographic_shapes
    assert shapes is not None
    pairs = np.unique(
        np.column_stack(sphere.find_intersecting_shapes(shapes, grid.scene_bounds)), axis=0
    )
    is_named = image.name in grid.scene_index_by_name
    examples_by_shape: list[dict[int, Example]] = [{} for _ in shapes]
    for shape_index, scene_index in pairs.tolist():
        scene = grid.scenes[scene_index]
        is_allowed = scene.name == image.name or not is_named
        is_georeferenced = not np.isnan(grid.pixel_m[scene_index, 0])
        if is_allowed and is_georeferenced and fnmatchcase(scene.name, scene_pattern or "*"):
            instance, _ = convert_shapes(project_to_pixels(scene.header, shapes[[shape_index]]))
            if _compute_inside_mask(instance.xyxy, scene.window.xyxy).all():
                example = Example(scene, instance, image.classes[shape_index])
                examples_by_shape[shape_index][scene_index] = example
    if outside_count := sum(not examples for examples in examples_by_shape):
        raise ValueError(
            f"{outside_count} of its {len(shapes)} example(s) are in no scene. Check its CRS, or "
            "set spec.examples[].images to the imagery that they were drawn on"
        )
    return [_select_scene(examples, grid) for examples in examples_by_shape]


def _select_scene(example_by_scene: dict[int, Example], grid: TileGrid) -> Example:
    """Objects move, so an example that was drawn on one date is none on another."""
    examples, bounds = list(example_by_scene.values()), grid.scene_bounds[list(example_by_scene)]
    areas = compute_areas(bounds)
    overlaps = compute_intersections(bounds, bounds) / np.minimum.outer(areas, areas)
    dates = {example.scene.date.date() for example in examples if example.scene.date}
    if len(dates) > 1 or np.triu(overlaps, 1).max() > MAX_MOSAIC_OVERLAP:
        names = format_truncated_list(example.scene.name for example in examples)
        raise ValueError(
            f"has an example in several overlapping scenes: {names}. Set spec.examples[].scenes to "
            "those that it was drawn on"
        )
    return max(
        examples,
        key=lambda each: compute_areas(clip_boxes(each.instance.xyxy, each.scene.window.xyxy))[0],
    )


def _compute_inside_mask(xyxy: Array, bounds: Sequence[float]) -> Array:
    """Return a mask of the boxes that have area in `bounds`, and of the points in it."""
    point_mask = (xyxy[:, :2] == xyxy[:, 2:]).all(axis=1)
    touching_mask = shapely.intersects_xy(shapely.box(*bounds), *xyxy[:, :2].T)
    return np.where(point_mask, touching_mask, compute_areas(clip_boxes(xyxy, bounds)) > 0)
