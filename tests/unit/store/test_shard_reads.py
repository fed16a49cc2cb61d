"""Reading shards: partial reads, corruption, and the shard index."""

import pyarrow.parquet as pq
import pytest

from alround.compute.cached_inference import update_index_files
from alround.core.proposals import Masks
from alround.errors import StaleInputError
from alround.executor.local_executor import LocalExecutor
from alround.filesystem.location import Location
from alround.store import index
from alround.store.shards import decode_proposals, read_proposals
from testkit.factories import make_proposals, store_proposals


def write_small_shard(directory, key):
    """Write a shard with the tile `key` and the empty tile `empty {key}`."""
    result = make_proposals([[0, 0, 5, 5]] * 20), Masks(4, 4, [b"0"] * 20)
    return store_proposals(directory, {key: result}, [f"empty {key}"])[key].shard


def flip_bit(content, offset):
    return content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :]


def test_corruption_in_small_shard_is_detected_or_harmless(tmp_path):
    shard = write_small_shard(tmp_path, "a")

    def read_shard():
        return read_proposals(shard, with_masks=True).to_pydict()

    content = shard.read()
    expected = read_shard()
    truncated = [b"", content[:-1], content[:99]]
    flipped = [flip_bit(content, offset) for offset in range(0, len(content), 3)]
    detected_count = 0
    for corrupt_content in truncated + flipped:
        (tmp_path / shard.name).write_bytes(corrupt_content)
        try:
            assert read_shard() == expected
        except StaleInputError:
            detected_count += 1
            assert not shard.is_file()
    assert detected_count > 100


@pytest.fixture
def large_shard(tmp_path):
    results = {
        str(width): (make_proposals([[0, 0, width, 5]]), Masks(4, 4, [b"0"]))
        for width in range(150)
    }
    return store_proposals(tmp_path, results, ["empty"])["0"].shard


def test_large_shard_reads_only_row_groups_of_requested_keys(large_shard, monkeypatch):
    group_indices = []
    read_row_group = pq.ParquetFile.read_row_group

    def record_group(file, group_index, *arguments, **options):
        group_indices.append(group_index)
        return read_row_group(file, group_index, *arguments, **options)

    monkeypatch.setattr(pq.ParquetFile, "read_row_group", record_group)
    table = read_proposals(large_shard, ["149", "3"])
    assert [tile.xyxy[0, 2] for tile in decode_proposals(table, ["149", "3"])] == [149, 3]
    assert len(table) == 2
    assert group_indices == [0, 2]


def test_large_shard_reads_every_tile_without_keys(large_shard):
    assert len(read_proposals(large_shard)) == 151


def test_corruption_in_large_shard_is_detected_or_harmless(tmp_path, large_shard):
    content = large_shard.read()
    expected = read_proposals(large_shard, ["70"]).to_pydict()
    detected_count = 0
    for offset in range(0, len(content), 7):
        (tmp_path / large_shard.name).write_bytes(flip_bit(content, offset))
        try:
            assert read_proposals(large_shard, ["70"]).to_pydict() == expected
        except StaleInputError:
            detected_count += 1
    assert detected_count > 100


KEYS = [f"{prefix}{name}" for prefix in ("", "empty ") for name in [*range(40), "new"]]


@pytest.fixture
def directory(tmp_path):
    return Location(str(tmp_path))


@pytest.fixture
def shards(tmp_path):
    return [write_small_shard(tmp_path, str(shard_index)) for shard_index in range(40)]


@pytest.fixture
def saved_index(directory, shards):
    update_index_files(directory, LocalExecutor())
    return index.find_shards(directory, KEYS)


def test_index_maps_each_key_to_its_shard(saved_index, shards):
    assert len(saved_index) == 80
    assert saved_index["7"] == (shards[7], False)
    assert saved_index["empty 7"].empty


def test_saved_index_is_read_without_opening_shards(directory, saved_index, monkeypatch):
    locations = []
    read_parquet = index.read_parquet

    def record_location(location, *arguments):
        locations.append(location)
        return read_parquet(location, *arguments)

    monkeypatch.setattr(index, "read_parquet", record_location)
    assert index.find_shards(directory, KEYS) == saved_index
    assert [location.name[:6] for location in locations] == ["index-"]


def test_stale_or_corrupt_index_is_corrected_from_shards(tmp_path, directory, shards, saved_index):
    shards[0].delete()
    shards[1].write(shards[1].read()[:-9])
    write_small_shard(tmp_path, "new")
    expected = saved_index.keys() - {"0", "empty 0", "1", "empty 1"} | {"new", "empty new"}
    assert index.find_shards(directory, KEYS).keys() == expected
    (index_path,) = tmp_path.glob("index*")
    index_path.write_bytes(b"not parquet")
    assert index.find_shards(directory, KEYS).keys() == expected
    update_index_files(directory, LocalExecutor())
    assert len(list(tmp_path.glob("index*"))) == 1
    assert not index_path.exists()


def test_index_returns_only_requested_keys(directory, saved_index):
    assert index.find_shards(directory, ["7", "unknown"]).keys() == {"7"}


def test_tile_in_several_shards_is_found_in_first_by_name(tmp_path, directory, shards, saved_index):
    copy = directory / "0.parquet"
    copy.write(shards[7].read())
    assert index.find_shards(directory, ["7"])["7"].shard == copy
