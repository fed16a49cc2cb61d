"""Farthest-point sampling, which selects tiles by geographic position without reading pixels."""

import struct

import numpy as np

from alround.arrays import Array
from alround.core.tile_table import TileTable
from alround.geometry import sphere
from alround.hashing import hash_values
from alround.selection.pool import Pool, SelectedTile

# Tiles closer than this are the same location on different dates.
DUPLICATE_DISTANCE_M = 1.0
SYNTHETIC_SPACING_M = 1e5


def select_by_geography(
    pool: Pool, batch_size: int, positions: Array, empty_indices: Array
) -> list[SelectedTile]:
    """Return tiles that are far from the covered ones and from each other, within stratum quotas.

    `positions` is `compute_tile_positions` of all tiles. The tiles of `empty_indices` count as
    covered.
    """
    from scipy.spatial import KDTree

    quotas = pool.compute_quotas(batch_size, pool.free_indices)
    covered_indices = [*pool.covered_indices.tolist(), *empty_indices.tolist()]
    selected_indices: list[int] = []
    for stratum_index, tile_indices in pool.iter_strata(np.flatnonzero(quotas)):
        points = positions[tile_indices]
        covered_distances = np.full(len(points), np.inf)
        if covered_indices or selected_indices:
            tree = KDTree(positions[covered_indices + selected_indices])
            covered_distances, _ = tree.query(points)
        point_indices = select_farthest_points(points, covered_distances, quotas[stratum_index])
        selected_indices += tile_indices[point_indices].tolist()
    return [SelectedTile(tile_index, "geography") for tile_index in selected_indices]


def select_farthest_points(
    points: Array,
    covered_distances: Array,
    point_count: int,
    duplicate_distance: float = DUPLICATE_DISTANCE_M,
) -> list[int]:
    """Return `point_count` distinct indices into (N, D) `points`, by farthest-point sampling.

    `covered_distances` is each point's distance to the nearest point that is already covered.
    """
    from scipy.spatial.distance import cdist

    squared_distances = covered_distances**2  # -1 marks a selected point
    selected_indices: list[int] = []
    for _ in range(point_count):
        if squared_distances.max() < duplicate_distance**2:
            # Only duplicates remain, so start another pass over the locations.
            squared_distances[squared_distances >= 0] = np.inf
        index = int(squared_distances.argmax())
        selected_indices.append(index)
        new_squared_distances = cdist(points[index, None], points, "sqeuclidean")[0]
        np.minimum(squared_distances, new_squared_distances, out=squared_distances)
        squared_distances[index] = -1
    return selected_indices


def compute_tile_positions(tiles: TileTable) -> Array:
    """Return (N, 3) Earth-centred positions in metres.

    An image with no georeferencing gets a distant synthetic position, which its copies share.
    """
    positions = sphere.to_cartesian(sphere.compute_centres(tiles.bounds))
    unlocated_mask = np.isnan(positions[:, 0])
    scenes = (tiles.scenes[index] for index in tiles.scene_indices[unlocated_mask].tolist())
    grid_points = [
        struct.unpack_from("<3H", bytes.fromhex(hash_values(scene.image_id))) for scene in scenes
    ]
    positions[unlocated_mask] = SYNTHETIC_SPACING_M * np.reshape(grid_points, (-1, 3))
    # A scene with at most a footprint has one position, so pixel offsets separate its tiles.
    no_transform_mask = np.isnan(tiles.pixel_m[tiles.scene_indices, 0])
    positions[no_transform_mask, :2] += tiles.windows[no_transform_mask, :2]
    return positions
