"""Divides an archive into ranges of tile numbers. They follow from its size, not the cluster's."""

import math

from alround.iteration import batched

MIN_PARTITION_SIZE, MAX_PARTITION_SIZE = 128, 8192
# A pass that reads only metadata takes microseconds for a tile, so its tasks are larger.
TARGET_GROUP_COUNT = 16
MIN_GROUP_SIZE, MAX_GROUP_SIZE = 8192, 524_288


def compute_partition_size(number_count: int) -> int:
    """Return a power of two near twice the square root, so that partitions align with shards."""
    size: int = 2 ** round(math.log2(2 * math.sqrt(number_count)))
    return min(max(size, MIN_PARTITION_SIZE), MAX_PARTITION_SIZE)


def list_partitions(number_count: int) -> list[range]:
    """Return the ranges for a pass that reads each tile's proposals."""
    return _split_numbers(number_count, compute_partition_size(number_count))


def list_partition_groups(number_count: int) -> list[range]:
    """Return the ranges for a pass over metadata. Each holds entire partitions."""
    size = 2 ** math.ceil(math.log2(max(number_count / TARGET_GROUP_COUNT, MIN_GROUP_SIZE)))
    return _split_numbers(number_count, min(size, MAX_GROUP_SIZE))


def _split_numbers(number_count: int, size: int) -> list[range]:
    return [range(part[0], part[-1] + 1) for part in batched(range(number_count), size)]
