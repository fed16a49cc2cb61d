"""The report's maps, as data URIs: tiles by state, and the density of detections."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from alround.arrays import Array
from alround.core.tile_table import TileTable
from alround.geometry import sphere
from alround.reporting.html.images import encode_data_uri

MAP_SIZE_PX = (880, 600)
MAP_MARGIN_PX = 20
MAX_PANELS = 6
MAX_TILES_PER_LAYER = 20_000
# Groups of tiles that are farther apart than this get separate panels.
PANEL_GAP_M = 50_000
MAX_CLUSTERED_BLOCKS = 2000

DENSITY_CELL_PX = 8
# From few detections to many, on a logarithmic scale.
DENSITY_COLOURS = ("#f97316", "#e11d48", "#a21caf", "#5b21b6", "#1e1b4b")


class MapLayer(StrEnum):
    """A set of tiles that the map shows in one colour. The value is the legend's text."""

    POOL = "pool"
    HOLDOUT = "holdout and buffer"
    EARLIER_ROUNDS = "earlier rounds"
    EVALUATION = "evaluation"
    BATCH = "this batch"


# In drawing order.
MAP_COLOURS = {
    MapLayer.POOL: "#c9d1d9",
    MapLayer.HOLDOUT: "#f3d3a5",
    MapLayer.EARLIER_ROUNDS: "#57606a",
    MapLayer.EVALUATION: "#c2570c",
    MapLayer.BATCH: "#0969da",
}


class MapPanel(NamedTuple):
    image_uri: str
    caption: str


# Draws the rows of a table from their indices and (N, 4) map pixels. Returns text for the caption.
Painter = Callable[[ImageDraw.ImageDraw, Array, Array], str]


def render_maps(tiles: TileTable, layers: Mapping[MapLayer, Array]) -> list[MapPanel]:
    """Return maps of `tiles`. `layers` has the tile indices of every `MapLayer`."""
    return _render_panels(tiles, partial(_draw_layers, layers))


def render_density_maps(rows: TileTable, weights: Array) -> list[MapPanel]:
    """Return maps of detections. A row is a footprint if its weight is 0, and else a point."""
    return _render_panels(rows, partial(_draw_density, weights))


def _render_panels(tiles: TileTable, painter: Painter) -> list[MapPanel]:
    """Return a panel per geographic cluster of `tiles`, and one for those not georeferenced."""
    georeferenced_mask = ~np.isnan(tiles.bounds[:, 0])
    panels = []
    if georeferenced_mask.any():
        tile_indices = np.flatnonzero(georeferenced_mask)
        centres = sphere.compute_centres(tiles.bounds[tile_indices])
        for cluster in _find_clusters(centres):
            panels.append(_render_cluster(tiles, tile_indices[cluster], centres[cluster], painter))
    if not georeferenced_mask.all():
        tile_indices = np.flatnonzero(~georeferenced_mask)
        (uri, note), _ = _draw_map(tile_indices, _compute_grid_layout(tiles, tile_indices), painter)
        panels.append(MapPanel(uri, f"Scenes that are not georeferenced, arranged in a grid{note}"))
    return panels


def _find_clusters(centres: Array) -> list[Array]:
    """Return each cluster's indices into `centres`, largest first. Too many are merged into one."""
    from scipy.cluster.hierarchy import fclusterdata

    block_keys = sphere.assign_blocks(centres, PANEL_GAP_M / 4) @ [1 << 20, 1]
    _, first_indices, block_indices = np.unique(block_keys, return_index=True, return_inverse=True)
    if 1 < len(first_indices) <= MAX_CLUSTERED_BLOCKS:
        block_positions = sphere.to_cartesian(centres[first_indices])
        cluster_ids = fclusterdata(block_positions, PANEL_GAP_M, "distance")[block_indices]
        if cluster_ids.max() <= MAX_PANELS:
            clusters = [np.flatnonzero(cluster_ids == value) for value in np.unique(cluster_ids)]
            return sorted(clusters, key=len, reverse=True)
    return [np.arange(len(centres))]


def _render_cluster(
    tiles: TileTable, tile_indices: Array, centres: Array, painter: Painter
) -> MapPanel:
    """Return an equirectangular map about the cluster's centre, which may be at longitude 180."""
    x, y, _ = sphere.to_cartesian(centres).mean(axis=0)
    longitude = np.degrees(np.arctan2(y, x))
    latitude = centres[:, 1].mean()
    bounds = tiles.bounds[tile_indices] - [longitude, latitude] * 2
    wrapped_offsets = sphere.wrap_longitudes(centres[:, 0] - longitude)
    bounds[:, ::2] += (wrapped_offsets - bounds[:, ::2].mean(axis=1))[:, None]
    bounds *= np.tile([np.cos(np.radians(latitude)), -1], 2)  # an image's y axis points south
    (uri, note), width_degrees = _draw_map(tile_indices, bounds[:, [0, 3, 2, 1]], painter)

    width_km = width_degrees * sphere.METRES_PER_DEGREE / 1000
    decimal_count = int(width_km < 10) + int(width_km < 1)
    latitude_text = f"{abs(latitude):.2f}°{'S' if latitude < 0 else 'N'}"
    longitude_text = f"{abs(longitude):.2f}°{'W' if longitude < 0 else 'E'}"
    caption = f"{latitude_text} {longitude_text}, {width_km:,.{decimal_count}f} km across"
    return MapPanel(uri, caption + note)


def _compute_grid_layout(tiles: TileTable, tile_indices: Array) -> Array:
    """Return the tiles' (N, 4) xyxy, with each scene scaled into one cell of a grid."""
    scene_indices, cell_indices = np.unique(tiles.scene_indices[tile_indices], return_inverse=True)
    scene_sides_px = np.array([max(tiles.scenes[index].window) for index in scene_indices])
    windows = tiles.windows[tile_indices] / scene_sides_px[cell_indices, None]
    column_count = int(np.ceil(np.sqrt(len(scene_indices) * MAP_SIZE_PX[0] / MAP_SIZE_PX[1])))
    rows, columns = np.divmod(cell_indices, column_count)
    corners = np.column_stack([columns, rows]) * 1.1 + windows[:, :2]  # a 10% gap between scenes
    return np.hstack([corners, corners + windows[:, 2:]])


def _draw_map(tile_indices: Array, xyxy: Array, painter: Painter) -> tuple[MapPanel, float]:
    """Return the map with the painter's text, and its width in the units of `xyxy`."""
    min_xy = xyxy[:, :2].min(axis=0)
    max_xy = xyxy[:, 2:].max(axis=0)
    scale = ((np.array(MAP_SIZE_PX) - 2 * MAP_MARGIN_PX) / (max_xy - min_xy).clip(min=1e-9)).min()
    xyxy_px = (xyxy - np.tile((min_xy + max_xy) / 2, 2)) * scale + np.tile(MAP_SIZE_PX, 2) / 2
    image = Image.new("RGB", MAP_SIZE_PX, "white")
    note = painter(ImageDraw.Draw(image), tile_indices, xyxy_px)
    return MapPanel(encode_data_uri(image.quantize(16), "png"), note), float(MAP_SIZE_PX[0] / scale)


def _draw_layers(
    layers: Mapping[MapLayer, Array], canvas: ImageDraw.ImageDraw, indices: Array, xyxy: Array
) -> str:
    for layer, colour in MAP_COLOURS.items():
        _draw_boxes(canvas, xyxy[np.isin(indices, layers[layer])], colour)
    return ""


def _draw_density(weights: Array, canvas: ImageDraw.ImageDraw, indices: Array, xyxy: Array) -> str:
    point_mask = weights[indices] > 0
    _draw_boxes(canvas, xyxy[~point_mask], MAP_COLOURS[MapLayer.POOL])
    if not point_mask.any():
        return ""
    cells, cell_indices = np.unique(
        xyxy[point_mask, :2] // DENSITY_CELL_PX, axis=0, return_inverse=True
    )
    counts = np.bincount(cell_indices, weights[indices[point_mask]])
    levels = np.log(counts) / np.log(max(counts.max(), 2)) * (len(DENSITY_COLOURS) - 1)
    for (x, y), level in zip((cells * DENSITY_CELL_PX).tolist(), levels.tolist(), strict=True):
        box = x, y, x + DENSITY_CELL_PX - 1, y + DENSITY_CELL_PX - 1
        canvas.rectangle(box, fill=DENSITY_COLOURS[round(level)])
    return f". About {counts.sum():,.0f} detection(s), and up to {counts.max():,.0f} in a cell"


def _draw_boxes(canvas: ImageDraw.ImageDraw, boxes: Array, colour: str) -> None:
    boxes = np.random.default_rng(0).permutation(boxes)[:MAX_TILES_PER_LAYER]
    min_side_px = 9 if len(boxes) < 300 else 4  # so that small tiles stay visible
    padding = (min_side_px - (boxes[:, 2:] - boxes[:, :2])).clip(min=0) / 2
    for box in (boxes + np.hstack([-padding, padding])).tolist():
        canvas.rectangle(box, fill=colour, outline="white" if box[2] - box[0] > 8 else None)
