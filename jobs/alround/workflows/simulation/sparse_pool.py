"""Draws a simulation's examples from its pool, and removes most tiles that have a target."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.geometry.instances import Instances


class PoolSettings(NamedTuple):
    """Counts for each class."""

    example_count: int = 0
    positive_count: int | None = None  # the tiles with an object that stay. None: all


ENTIRE_POOL = PoolSettings()


def draw_examples(
    objects: Mapping[int, Instances], example_count: int, rng: np.random.Generator
) -> dict[int, Instances]:
    """Return up to `example_count` objects of each class by tile index, from as many tiles."""
    rows_by_tile: dict[int, list[int]] = {}
    for class_index, tile_indices in _list_positive_tiles(objects).items():
        candidates = [
            (rank, index, row)
            for index in rng.permutation(tile_indices)[:example_count].tolist()
            for rank, row in enumerate(
                rng.permutation(np.flatnonzero(objects[index].classes == class_index)).tolist()
            )
        ]
        for _, index, row in sorted(candidates)[:example_count]:
            rows_by_tile.setdefault(index, []).append(row)
    return {
        index: objects[index].take(np.array(rows_by_tile[index])) for index in sorted(rows_by_tile)
    }


def thin_pool(
    objects: Mapping[int, Instances], positive_count: int, rng: np.random.Generator
) -> Array:
    """Return the indices of the tiles with no object, and of up to `positive_count` a class."""
    kept_indices = [index for index, instances in objects.items() if not len(instances.xyxy)]
    tiles_by_class = _list_positive_tiles(objects)
    kept_counts = dict.fromkeys(tiles_by_class, 0)
    for index in rng.permutation(sorted(objects.keys() - kept_indices)).tolist():
        classes = set(objects[index].classes.tolist())
        if all(kept_counts[class_index] < positive_count for class_index in classes):
            kept_indices.append(index)
            kept_counts |= {class_index: kept_counts[class_index] + 1 for class_index in classes}
    return np.array(sorted(kept_indices), int)


def _list_positive_tiles(objects: Mapping[int, Instances]) -> dict[int, list[int]]:
    tiles_by_class: dict[int, list[int]] = {}
    for index, instances in objects.items():
        for class_index in np.unique(instances.classes).tolist():
            tiles_by_class.setdefault(class_index, []).append(index)
    return tiles_by_class
