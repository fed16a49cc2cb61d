"""Maps a vector file's shapes to the scenes under its labelled area."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.core.label_imports import LabelledImage, SourceSettings, VectorLayer
from alround.core.scenes import normalise_property_key
from alround.core.tile_grid import TileGrid
from alround.core.tile_table import TileTable
from alround.errors import format_truncated_list
from alround.geometry import sphere
from alround.geometry.georeferencing import Georeferencer, project_to_pixels
from alround.geometry.instances import Instances
from alround.geometry.polygons import normalise_shapes
from alround.geometry.windows import Window, iter_window_instances, merge_grid_windows, to_polygons
from alround_specs.fields import PLACEHOLDER_CLASS

CLASS_COLUMNS = ("class", "label", "class_name", "category", "name")
# An area traced along a tile's edge may be this far inside the tile.
EDGE_TOLERANCE_PX = 1
# A long edge that is straight in degrees is curved in a scene's pixels.
MAX_SEGMENT_DEGREES = 0.002
# Reprojection gives a collapsed polygon a little area.
MIN_AREA_PX = 1e-3
NO_AREA_CONTENT = "a point or a line"


class VectorMatch(NamedTuple):
    images: list[LabelledImage]  # by current scene name, in scene pixels. Held tiles are apart
    unused_shape_count: int
    skipped_scenes: list[str]  # under the area, but other imagery than the file was matched to


def match_vector_file(
    features: VectorLayer,
    area: VectorLayer,
    grid: TileGrid,
    settings: SourceSettings,
    bound_names: Mapping[str, str],
) -> VectorMatch:
    """Return the labels of every tile that is entirely inside `area`. Raises ValueError.

    `bound_names` maps the scene names that the file has been matched to, to their current names.
    """
    table = grid.build_nearby_table(area.shapes)
    shapes = features.shapes
    shape_classes = get_shape_classes(features, settings)
    crowd_values = features.columns.get("iscrowd", [None] * len(shapes))
    crowd_mask = np.array([value in ("1", "1.0", "True") for value in crowd_values], bool)
    shape_scenes = np.array(features.columns.get("scene", [None] * len(shapes)), object)

    # `scenes` and the `scene` columns use the names that scenes had when the file was imported.
    original_names = {current: original for original, current in bound_names.items()}
    names = [original_names.get(scene.name, scene.name) for scene in table.scenes]
    labelled_tiles = dict(_find_labelled_tiles(area, table, names, settings.scenes))
    if not labelled_tiles:
        raise ValueError("its labelled area contains no entire tile. Check the area and its CRS")
    new_indices = {
        index for index in labelled_tiles if table.scenes[index].name not in original_names
    }
    skipped_indices = {index for index in new_indices if names[index] in bound_names}
    if settings.scenes is None and "scene" not in area.columns:
        overlapping = _find_overlapping_scenes(table, np.concatenate(list(labelled_tiles.values())))
        skipped_indices |= new_indices & overlapping
        if overlapping and not bound_names:
            overlapping_names = format_truncated_list(names[index] for index in sorted(overlapping))
            raise ValueError(
                f"its labelled area is in several overlapping scenes: {overlapping_names}. "
                "Set spec.labels[].scenes to those that it was drawn on"
            )

    unsearched_by_scene = _get_unsearched_classes(area)
    shape_tree = shapely.STRtree(shapes)
    used_mask = np.zeros(len(shapes), bool)
    images = []
    for scene_index in sorted(labelled_tiles.keys() - skipped_indices):
        scene, tile_indices = table.scenes[scene_index], labelled_tiles[scene_index]
        indices = query_shapes(shape_tree, table.bounds[tile_indices])
        scene_names = shape_scenes[indices]
        indices = indices[np.equal(scene_names, None) | (scene_names == names[scene_index])]  # type: ignore[call-overload]
        pixel_shapes = project_to_pixels(scene.header, shapes[indices])
        instances, no_area_mask = convert_shapes(pixel_shapes)
        windows = table.windows[tile_indices]
        held_mask = np.zeros(len(windows), bool)
        if no_area_mask.any():
            pairs = shapely.STRtree(to_polygons(windows)).query(
                pixel_shapes[no_area_mask], "intersects"
            )
            used_mask[indices[no_area_mask][pairs[0]]] = held_mask[pairs[1]] = True
            instances, indices = instances.take(~no_area_mask), indices[~no_area_mask]
        unsearched = unsearched_by_scene[None] | unsearched_by_scene[names[scene_index]]
        for image_windows, unread in (
            (merge_grid_windows(windows[~held_mask]), []),
            ([Window(*window) for window in windows[held_mask].tolist()], [NO_AREA_CONTENT]),
        ):
            if not image_windows:
                continue
            inside_mask = _compute_intersection_mask(instances, image_windows)
            inside = instances.take(inside_mask)
            used_mask[indices[inside_mask]] = True
            image = LabelledImage(
                scene.name,
                boxes=inside.xyxy,
                shapes=inside.shapes,
                classes=[shape_classes[index] for index in indices[inside_mask].tolist()],
                crowds=crowd_mask[indices[inside_mask]].tolist(),
                windows=image_windows,
                unread=unread,
                unsearched=sorted(unsearched),
                is_reviewed=True,  # the area is the evidence
            )
            images.append(image)
    if len(shapes) and not (used_mask.any() or bound_names):
        raise ValueError(f"none of its {len(shapes)} shapes is in its labelled area. Check the CRS")
    skipped_scenes = [table.scenes[index].name for index in sorted(skipped_indices)]
    return VectorMatch(images, int((~used_mask).sum()), skipped_scenes)


def convert_shapes(pixel_shapes: Array) -> tuple[Instances, Array]:
    """Return an instance for each of (N,) geometries, and a mask of those that enclose no area."""
    shapes = pixel_shapes.copy()
    line_mask = shapely.get_dimensions(shapes) == 1
    shapes[line_mask] = shapely.build_area(shapes[line_mask])  # a closed line is an outline
    no_area_mask = shapely.area(shapes) < MIN_AREA_PX
    # The areas of a crossed ring's two halves can cancel.
    hull_areas = shapely.area(shapely.convex_hull(shapes[no_area_mask]))
    is_polygon = shapely.get_dimensions(shapes[no_area_mask]) == 2
    no_area_mask[no_area_mask.copy()] = ~is_polygon | (hull_areas < MIN_AREA_PX)
    shapes[no_area_mask] = None
    xyxy = shapely.bounds(pixel_shapes).reshape(-1, 4)
    return Instances.from_xyxy(xyxy, normalise_shapes(shapes)), no_area_mask


def find_class_column(features: VectorLayer, class_field: str | None) -> str | None:
    candidates = [normalise_property_key(class_field)] if class_field else CLASS_COLUMNS
    return next((name for name in candidates if name in features.columns), None)


def get_shape_classes(features: VectorLayer, settings: SourceSettings) -> list[str]:
    """Return each feature's class name. Raises ValueError if no column has it."""
    if column := find_class_column(features, settings.class_field):
        return [(name or "").strip() or PLACEHOLDER_CLASS for name in features.columns[column]]
    classes = list(settings.classes or settings.spec_classes)
    if len(features.shapes) and (settings.class_field or len(classes) != 1):
        columns = format_truncated_list(features.columns, 20) or "none"
        raise ValueError(
            f"it has no class column. Set spec.labels[].classField to one of its columns: {columns}"
        )
    return classes * len(features.shapes)


def _get_unsearched_classes(area: VectorLayer) -> dict[str | None, set[str]]:
    """Return the classes in the `unsearched` column that an export has, by the `scene` column."""
    classes_by_scene: dict[str | None, set[str]] = defaultdict(set)
    scenes = area.columns.get("scene", [None] * len(area.shapes))
    for scene, text in zip(scenes, area.columns.get("unsearched", ()), strict=False):
        classes_by_scene[scene].update(text.split(", ") if text else ())
    return classes_by_scene


def _find_labelled_tiles(
    area: VectorLayer, table: TileTable, scene_names: list[str], scene_pattern: str | None
) -> Iterator[tuple[int, Array]]:
    """Yield each scene's index, and the indices of its tiles that are entirely inside `area`."""
    shape_scenes = area.columns.get("scene", [None] * len(area.shapes))
    shape_indices, tile_indices = sphere.find_intersecting_shapes(area.shapes, table.bounds)
    pairs = zip(shape_indices.tolist(), table.scene_indices[tile_indices].tolist(), strict=True)
    shape_indices_by_scene = defaultdict(list)
    for shape_index, scene_index in sorted(set(pairs)):
        name = scene_names[scene_index]
        if shape_scenes[shape_index] in (None, name) and fnmatchcase(name, scene_pattern or "*"):
            shape_indices_by_scene[scene_index].append(shape_index)

    for scene_index, indices in shape_indices_by_scene.items():
        if np.isnan(table.pixel_m[scene_index, 0]):  # not georeferenced
            continue
        scene = table.scenes[scene_index]
        densified_shapes = shapely.segmentize(area.shapes[indices], MAX_SEGMENT_DEGREES)
        pixel_shapes = shapely.make_valid(project_to_pixels(scene.header, densified_shapes))
        pixel_area = shapely.union_all(pixel_shapes).buffer(EDGE_TOLERANCE_PX, join_style="mitre")
        shapely.prepare(pixel_area)
        scene_tile_indices = table.find_by_scene(scene.name)
        inside_mask = shapely.covers(pixel_area, to_polygons(table.windows[scene_tile_indices]))
        if inside_mask.any():
            yield scene_index, scene_tile_indices[inside_mask]


def _find_overlapping_scenes(table: TileTable, tile_indices: Array) -> set[int]:
    """Return the scenes that have over half of their tiles' centres in another scene's tiles.

    Objects move, so boxes drawn on one scene are not labels for another date's scene.
    """
    georeferencer = Georeferencer([scene.header for scene in table.scenes])
    windows = table.windows[tile_indices]
    scene_indices = table.scene_indices[tile_indices]
    pixel_centres = windows[:, :2] + windows[:, 2:] / 2
    centres = georeferencer.compute_lonlat(scene_indices, pixel_centres[:, None])[:, 0]
    centre_indices, container_indices = sphere.find_intersecting_shapes(
        shapely.points(centres), table.bounds[tile_indices]
    )
    other_scene_mask = scene_indices[centre_indices] != scene_indices[container_indices]
    overlapping_indices = np.unique(centre_indices[other_scene_mask])
    overlap_counts = np.bincount(scene_indices[overlapping_indices], minlength=len(table.scenes))
    tile_counts = np.bincount(scene_indices, minlength=len(table.scenes))
    return set(np.flatnonzero(2 * overlap_counts > tile_counts).tolist())


def query_shapes(shape_tree: shapely.STRtree, tile_bounds: Array) -> Array:
    """Return the sorted indices of the shapes whose bounds intersect any of `tile_bounds`."""
    bounds, _ = sphere.duplicate_across_antimeridian(tile_bounds)
    _, shape_indices = shape_tree.query(shapely.box(*bounds.T))
    return np.unique(shape_indices)


def _compute_intersection_mask(instances: Instances, windows: list[Window]) -> Array:
    intersects_mask = np.zeros(len(instances.xyxy), bool)
    for _, box_indices, _ in iter_window_instances(instances, windows):
        intersects_mask[box_indices] = True
    return intersects_mask
