"""Spatially disjoint cross-validation folds of labelled tiles."""

from collections.abc import Iterator

import numpy as np
import shapely

from alround.arrays import Array
from alround.core.tile_table import TileTable
from alround.geometry.sphere import find_overlapping_bounds

# Tiles are shrunk by this margin, so that those that only share an edge do not overlap.
INSET_PX = 0.25


def split_into_folds(tiles: TileTable, fold_count: int) -> Iterator[tuple[Array, Array]]:
    """Yield (validation, training) tile indices. No training tile overlaps a validation tile."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    image_ids = [scene.image_id for scene in tiles.scenes]
    image_indices = np.unique(image_ids, return_inverse=True)[1][tiles.scene_indices]
    xyxy = np.hstack([tiles.windows[:, :2], tiles.windows[:, :2] + tiles.windows[:, 2:]])
    xyxy[:, ::2] += image_indices[:, None] * xyxy.max()  # so that different images cannot overlap
    sources, targets = _find_overlapping_tiles(xyxy, tiles.bounds, image_indices)

    tile_count = len(tiles)
    graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(tile_count, tile_count))
    component_count, component_indices = connected_components(graph, directed=False)
    if component_count >= fold_count:
        fold_indices = component_indices % fold_count
    else:  # horizontal strips, so that few tiles border another fold
        tile_ranks = np.lexsort((xyxy[:, 0], xyxy[:, 1], image_indices)).argsort()
        fold_indices = tile_ranks * fold_count // tile_count
    for fold_index in np.unique(fold_indices):
        overlapping_indices = targets[fold_indices[sources] == fold_index]
        training_indices = np.delete(np.arange(tile_count), overlapping_indices)
        yield np.flatnonzero(fold_indices == fold_index), training_indices


def _find_overlapping_tiles(xyxy: Array, bounds: Array, image_indices: Array) -> Array:
    """Return (2, N) index pairs, in both directions and including each tile with itself."""
    outlines = shapely.box(*(xyxy + INSET_PX * np.array([1, 1, -1, -1])).T)
    pixel_pairs = shapely.STRtree(outlines).query(outlines)
    # Geographic bounds are wider than their tiles, so they are compared only across images.
    geographic_pairs = np.array(find_overlapping_bounds(bounds, bounds))
    cross_image_mask = np.not_equal(*image_indices[geographic_pairs])
    return np.hstack([pixel_pairs, geographic_pairs[:, cross_image_mask]])
