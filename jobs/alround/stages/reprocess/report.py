"""The images of a reprocessing round's report: density maps, and sample detections."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image

from alround.compute.runner import Runner
from alround.compute.tile_set import TileSet
from alround.core.scenes import Tile
from alround.core.tile_grid import TileGrid
from alround.core.tile_table import TileTable, is_south_up
from alround.geometry.georeferencing import project_to_pixels
from alround.geometry.instances import Instances
from alround.geometry.polygons import Geometry
from alround.geometry.windows import TileView, Window
from alround.iteration import batched
from alround.reporting.html.images import render_sample
from alround.reporting.html.maps import MAX_TILES_PER_LAYER, MapPanel, render_density_maps
from alround.reporting.html.page import DetectionFigures, SampleItem
from alround.stages.reprocess.summary import ArchiveSummary, MapPoints, SampleRow
from alround.store.detection_files import BOX_COLUMNS

SAMPLES_PER_TASK = 12
SAMPLE_SIZE_PX = 192
# A sample's side is this multiple of its detection's, within these limits in scene pixels.
CONTEXT_FACTOR, MIN_WINDOW_PX, MAX_WINDOW_PX = 2.5, 64, 4096


class _Sample(NamedTuple):
    row: SampleRow
    tile: Tile
    boxes: Instances  # in the tile's pixels


def build_detection_figures(
    summary: ArchiveSummary, tiles: TileSet, geometry: Geometry, runner: Runner
) -> DetectionFigures:
    classes = list(summary.summariser.classes)
    samples = [_build_sample(row, tiles, classes, geometry) for row in summary.list_samples()]
    groups = runner.executor.map(_render_samples, batched(samples, SAMPLES_PER_TASK))
    items = [item for group in groups for item in group]
    maps = _render_maps(tiles.grid, summary.points)
    return DetectionFigures(maps, items, summary.score_counts.tolist())


def _render_maps(grid: TileGrid, points: Sequence[MapPoints]) -> list[MapPanel]:
    """The maps have a row for each of a sample of the scenes, and then one for each point."""
    footprint_indices = np.random.default_rng(0).permutation(len(grid.scenes))[:MAX_TILES_PER_LAYER]
    point_indices = [grid.scene_index_by_name[name] for p in points for name in p.scene_names]
    scene_indices = np.append(footprint_indices, point_indices).astype(int)
    windows = np.vstack(
        [[grid.scenes[index].window for index in footprint_indices]]
        + [np.hstack([p.pixels, 0 * p.pixels]) for p in points]
    )
    bounds = np.vstack(
        [grid.scene_bounds[footprint_indices], *(np.tile(p.lonlat, 2) for p in points)]
    )
    bounds[np.isnan(grid.pixel_m[scene_indices, 0])] = np.nan  # even with a listed footprint
    weights = np.concatenate(
        [0 * footprint_indices, *(np.full(len(p.pixels), p.weight) for p in points)]
    )
    table = TileTable(
        grid.scenes, grid.pixel_m, grid.sizes, scene_indices, windows, bounds, scene_indices
    )
    return render_density_maps(table, weights)


def _build_sample(
    row: SampleRow, tiles: TileSet, classes: list[str], geometry: Geometry
) -> _Sample:
    scene, profile = tiles.opened_scenes[row["scene"]]
    xyxy = np.array([row[name] for name in BOX_COLUMNS])
    shapes = None
    if geometry != "box" and row["geometry"]:
        shapes = project_to_pixels(scene.header, shapely.from_wkb([row["geometry"]]))
    elif row.get("pixel_shape"):
        shapes = shapely.from_wkt([row["pixel_shape"]])
    boxes = Instances(xyxy[None], np.ones(1), np.array([classes.index(row["class"])]), shapes)

    scene_size = np.array(scene.window[2:])
    side_px = np.clip(CONTEXT_FACTOR * (xyxy[2:] - xyxy[:2]).max(), MIN_WINDOW_PX, MAX_WINDOW_PX)
    size = np.minimum(side_px, scene_size).astype(int)
    offset = ((xyxy[:2] + xyxy[2:] - size) // 2).clip(0, scene_size - size).astype(int)
    width, height = np.ceil(size * SAMPLE_SIZE_PX / size.max()).astype(int).tolist()
    view = TileView(
        Window(*offset.tolist(), *size.tolist()), width, height, is_south_up(scene.header)
    )
    return _Sample(row, Tile(scene, profile, view), boxes.transform(view.from_scene))


def _render_samples(samples: Sequence[_Sample]) -> list[SampleItem]:
    """Omits a sample whose scene can no longer be read."""
    from alround.raster.tile_reader import read_tile_images

    images, _ = read_tile_images([sample.tile for sample in samples])
    return [
        SampleItem(
            render_sample(Image.fromarray(image.rgb), boxes),
            *(row[name] for name in ("id", "scene", "class", "score", "area_m2")),
        )
        for row, tile, boxes in samples
        if (image := images.get(tile.key))
    ]
