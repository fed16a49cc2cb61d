from contextlib import suppress

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alround.core.shard_index import ShardIndex
from alround.filesystem.location import Location

TILE_COUNT = 8
# The URIs differ in length and encoding, since the index stores them as fixed-width bytes.
URIS = ["/a", "/cache/b.parquet", "/forêt/c.parquet", "/\udcff/d", f"s3://bucket/{'e' * 300}"]
UPDATES = st.lists(
    st.dictionaries(st.integers(0, TILE_COUNT - 1), st.sampled_from(URIS).map(Location)),
    max_size=6,
)


def read_shards(index):
    """Return the shard of each tile for which `get_shard` does not raise KeyError."""
    shard_by_tile = {}
    for tile_index in range(TILE_COUNT):
        with suppress(KeyError):
            shard_by_tile[tile_index] = index.get_shard(tile_index)
    return shard_by_tile


@given(UPDATES)
def test_shard_index_matches_dictionary(updates):
    index = ShardIndex.create_empty(TILE_COUNT)
    expected = {}
    for update in updates:
        index = index.with_shards(update)
        expected |= update
    assert read_shards(index) == expected
    assert np.flatnonzero(index.stored_mask).tolist() == sorted(expected)


@given(UPDATES)
def test_shard_index_update_leaves_original_unchanged(updates):
    index = ShardIndex.create_empty(TILE_COUNT)
    for update in updates:
        original = index
        expected = read_shards(original)
        index = original.with_shards(update)
        assert read_shards(original) == expected
