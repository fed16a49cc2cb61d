"""Sampling of the holdout, and assignment of an archive's tiles to it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.core.holdout import Holdout
from alround.core.tile_table import TileTable
from alround.geometry import sphere
from alround.hashing import hash_values
from alround.selection.holdout_images import iter_image_tiles, list_holdout_images
from alround.selection.holdout_units import HoldoutUnit, TrainingConstraints, select_holdout_units
from alround_specs.round import Holdout as HoldoutSpec

# Default sizes, as multiples of the median tile side. Block sides are tried in this order.
BLOCK_SIDES_IN_TILES = (8, 4, 2, 1)
BUFFER_IN_TILES = 0.25
MIN_BUFFER_M = 10
# A larger tile joins no block, or a low-resolution scene would inflate the block's bounds.
MAX_TILE_TO_BLOCK_RATIO = 1.5
TOLERANCE_DEGREES = 1e-7
MIN_SAMPLED_TILES_PER_BLOCK = 32
MAX_BLOCK_M = 200_000


class HoldoutAssignment(NamedTuple):
    """Arrays with one element per tile."""

    excluded_mask: Array  # the tile touches the holdout area or its buffer, so it never trains
    unit_indices: Array  # the holdout unit that fully contains the tile, or -1


class _Blocks(NamedTuple):
    cells: Array  # (B, 2) grid row and column
    bounds: Array  # (B, 4) around the tiles that are centred in the cell
    tile_counts: Array  # (B,)


def assign_holdout(tiles: TileTable, holdout: Holdout | None) -> HoldoutAssignment:
    """Return each tile's relation to `holdout`. Units are numbered blocks first, then images."""
    excluded_mask = np.zeros(len(tiles), bool)
    unit_indices = np.full(len(tiles), -1)
    if holdout is None:
        return HoldoutAssignment(excluded_mask, unit_indices)
    if holdout.ground:
        block_bounds = np.array(holdout.ground)
        block_indices, tile_indices = sphere.find_overlapping_bounds(
            sphere.expand_bounds(block_bounds, holdout.buffer_m), tiles.bounds
        )
        excluded_mask[tile_indices] = True
        outer_bounds = block_bounds[block_indices]
        inner_bounds = _unwrap_bounds(tiles.bounds[tile_indices], outer_bounds)
        margins = (inner_bounds - outer_bounds) * [1, 1, -1, -1]
        contained_mask = (margins >= -TOLERANCE_DEGREES).all(axis=1)
        unit_indices[tile_indices[contained_mask]] = block_indices[contained_mask]
    image_tiles = iter_image_tiles(tiles, holdout.images)
    for unit_index, (copy_indices, excluded_indices) in enumerate(image_tiles, len(holdout.ground)):
        excluded_mask[excluded_indices] = True
        unit_indices[copy_indices] = unit_index
    return HoldoutAssignment(excluded_mask, unit_indices)


def sample_holdout(
    tiles: TileTable,
    spec: HoldoutSpec,
    usable_mask: Array,
    constraints: TrainingConstraints,
    *,
    is_sampled: bool = False,
    example_tables: Sequence[TileTable] = (),
) -> Holdout:
    """Return a holdout whose blocks and images contain about `spec.share` of the usable tiles.

    `is_sampled` says that `tiles` are a uniform sample of the archive. The holdout excludes no tile
    of `example_tables`, which may be outside the archive.
    """
    holdout = Holdout(settings=spec.model_dump())
    if not (spec.share and usable_mask.any()):
        return holdout
    georeferenced_mask = ~np.isnan(tiles.bounds[:, 0])
    tile_bounds = tiles.bounds[usable_mask & georeferenced_mask]
    tile_sides_m = sphere.compute_longer_sides(tile_bounds)
    tile_bounds = _unwrap_bounds(tile_bounds, sphere.compute_centres(tile_bounds))
    median_side_m = float(np.median(tile_sides_m)) if len(tile_sides_m) else 0
    default_buffer_m = round(max(MIN_BUFFER_M, BUFFER_IN_TILES * median_side_m))
    buffer_m = default_buffer_m if spec.buffer is None else spec.buffer
    block_sides_m = _list_block_sides(spec, median_side_m)
    if is_sampled and not spec.block_size:
        block_sides_m = [_grow_blocks(tile_bounds, block_sides_m[0]), *block_sides_m]

    images = list_holdout_images(tiles, usable_mask & ~georeferenced_mask)
    image_units = [
        (int(usable_mask[copy_indices].sum()), excluded_indices)
        for copy_indices, excluded_indices in iter_image_tiles(tiles, images)
    ]
    blocks_by_side: dict[float, _Blocks] = {}

    def iter_units(block_m: float) -> Iterator[HoldoutUnit]:
        """Yield units in salted-hash order. They are numbered images first, then blocks."""
        small_tile_mask = tile_sides_m <= MAX_TILE_TO_BLOCK_RATIO * max(block_m, median_side_m)
        blocks = _group_into_blocks(tile_bounds[small_tile_mask], block_m)
        blocks_by_side[block_m] = blocks
        excluded_indices = _find_excluded_tiles(tiles, blocks.bounds, buffer_m)
        units = [*image_units, *zip(blocks.tile_counts.tolist(), excluded_indices, strict=False)]
        unit_keys = [*(image.image for image in images), *blocks.cells.tolist()]
        order = np.argsort([hash_values(spec.salt, key) for key in unit_keys]).tolist()
        for table in example_tables:
            touched_indices = [
                *(indices for _, indices in iter_image_tiles(table, images)),
                *_find_excluded_tiles(table, blocks.bounds, buffer_m),
            ]
            order = [unit_index for unit_index in order if not len(touched_indices[unit_index])]
        return (HoldoutUnit(unit_index, *units[unit_index]) for unit_index in order)

    partitions = [partial(iter_units, block_m) for block_m in block_sides_m]
    selection = select_holdout_units(partitions, usable_mask, spec.share, constraints)
    holdout.block_m = block_sides_m[selection.partition_index]
    holdout.buffer_m = buffer_m
    block_bounds = blocks_by_side[holdout.block_m].bounds
    for unit_index in sorted(selection.unit_indices):
        if unit_index < len(images):
            holdout.images.append(images[unit_index])
        else:
            holdout.ground.append(tuple(block_bounds[unit_index - len(images)].tolist()))
    return holdout


def _list_block_sides(spec: HoldoutSpec, median_side_m: float) -> list[float]:
    if spec.block_size:
        return [spec.block_size]
    sides_m = (max(1, round(factor * median_side_m)) for factor in BLOCK_SIDES_IN_TILES)
    return list(dict.fromkeys(sides_m))


def _grow_blocks(tile_bounds: Array, block_m: float) -> float:
    """Return a side at which a block's sampled tiles span most of it."""
    max_block_count = len(tile_bounds) // MIN_SAMPLED_TILES_PER_BLOCK
    while (
        block_m < MAX_BLOCK_M
        and len(_group_into_blocks(tile_bounds, block_m).cells) > max_block_count
    ):
        block_m *= 2
    return block_m


def _group_into_blocks(tile_bounds: Array, block_m: float) -> _Blocks:
    cells = sphere.assign_blocks(sphere.compute_centres(tile_bounds), block_m)
    order = np.lexsort(cells.T)
    cells = cells[order]
    tile_bounds = tile_bounds[order]
    start_offsets = np.flatnonzero(np.diff(cells, axis=0, prepend=np.inf).any(axis=1))
    south_west = np.minimum.reduceat(tile_bounds[:, :2], start_offsets)
    north_east = np.maximum.reduceat(tile_bounds[:, 2:], start_offsets)
    tile_counts = np.diff(start_offsets, append=len(cells))
    return _Blocks(cells[start_offsets], np.hstack([south_west, north_east]), tile_counts)


def _find_excluded_tiles(tiles: TileTable, block_bounds: Array, buffer_m: float) -> list[Array]:
    """Return, per block, the indices of the tiles within `buffer_m` of it."""
    block_indices, tile_indices = sphere.find_overlapping_bounds(
        sphere.expand_bounds(block_bounds, buffer_m), tiles.bounds
    )
    unique_pairs = np.unique(block_indices * len(tiles) + tile_indices)
    block_indices, tile_indices = np.divmod(unique_pairs, len(tiles))
    return np.split(tile_indices, np.searchsorted(block_indices, np.arange(1, len(block_bounds))))


def _unwrap_bounds(bounds: Array, references: Array) -> Array:
    """Shift `bounds` by multiples of 360 degrees, to the longitudes in `references[:, 0]`."""
    revolutions = np.round((references[:, :1] - bounds[:, :1]) / 360)
    return np.asarray(bounds + 360 * revolutions * [1, 0, 1, 0])
