"""Which cache shard holds each tile of a `TileTable`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from alround.arrays import Array
from alround.filesystem.location import Location

NO_SHARD = -1


@dataclass(frozen=True)
class ShardIndex:
    """Two arrays, so that Ray tasks share it without copying or unpickling it."""

    uris: Array  # (shard_count,) bytes
    shard_indices: Array  # (tile_count,) indices into `uris`, or NO_SHARD

    @classmethod
    def create_empty(cls, tile_count: int) -> "ShardIndex":
        return cls(np.zeros(0, "S1"), np.full(tile_count, NO_SHARD, np.int32))

    @classmethod
    def from_locations(cls, shards: Sequence[Location], shard_indices: Array) -> "ShardIndex":
        return cls(np.array([os.fsencode(shard.uri) for shard in shards], bytes), shard_indices)

    @property
    def stored_mask(self) -> Array:
        """(tile_count,): the tiles that have a shard."""
        return np.asarray(self.shard_indices != NO_SHARD)

    def get_shard(self, tile_index: int) -> Location:
        """Return the tile's shard. Raises KeyError if it has none."""
        shard_index = self.shard_indices[tile_index]
        if shard_index == NO_SHARD:
            raise KeyError(tile_index)
        return Location(os.fsdecode(self.uris[shard_index]))

    def take(self, tile_indices: Array) -> "ShardIndex":
        """Return the index of those tiles, with only their shards."""
        shard_indices = self.shard_indices[tile_indices]
        stored_mask = shard_indices != NO_SHARD
        used_indices, new_indices = np.unique(shard_indices[stored_mask], return_inverse=True)
        shard_indices[stored_mask] = new_indices
        return ShardIndex(self.uris[used_indices], shard_indices)

    def concatenate(self, other: "ShardIndex") -> "ShardIndex":
        """Return the index of these tiles, followed by those of `other`."""
        uris, new_indices = np.unique(np.append(self.uris, other.uris), return_inverse=True)
        own_indices, other_indices = np.split(new_indices, [len(self.uris)])
        # NO_SHARD is -1, and so selects the appended element.
        shard_indices = [
            np.append(own_indices, NO_SHARD)[self.shard_indices],
            np.append(other_indices, NO_SHARD)[other.shard_indices],
        ]
        return ShardIndex(uris, np.concatenate(shard_indices).astype(np.int32))

    def with_shards(self, shard_by_tile: Mapping[int, Location]) -> "ShardIndex":
        """Return a copy in which the tiles of `shard_by_tile` have those shards."""
        new_uris = sorted({shard.uri for shard in shard_by_tile.values()})
        index_by_uri = {uri: index for index, uri in enumerate(new_uris, len(self.uris))}
        shard_indices = self.shard_indices.copy()
        shard_indices[list(shard_by_tile)] = [
            index_by_uri[shard.uri] for shard in shard_by_tile.values()
        ]
        uris = np.concatenate([self.uris, np.array(list(map(os.fsencode, new_uris)), bytes)])
        return ShardIndex(uris, shard_indices)
