"""Reading tiles through reader processes and shared memory."""

from contextlib import closing
from pathlib import Path

import numpy as np

from alround.core.scenes import RejectedScene
from alround.raster import shared_reader
from alround.raster.shared_reader import SharedTileReader
from alround.raster.tile_reader import read_tiles
from testkit.factories import make_noise, open_archive, write_raster


def assert_equals_direct_read(tile, image):
    (expected,) = read_tiles([tile])
    assert np.array_equal(image.rgb, expected.rgb)
    assert np.array_equal(image.valid, expected.valid)


def test_shared_reader_preserves_queued_tiles_when_ring_wraps(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_reader, "MAX_SEGMENT_TILES", 3)
    pixels = make_noise(3, 300, 300)
    pixels[:, :100] = 0
    write_raster(tmp_path / "large.tif", pixels, nodata=0)
    write_raster(tmp_path / "small grey.png", make_noise(1, 30, 50))
    tiles = open_archive(tmp_path, tileSize=64)
    assert len(tiles) > 3 * 5 * 2  # twice around the ring
    with closing(SharedTileReader(1, 64 * 64)) as reader:
        shards = [reader.read(tiles[:20]), reader.read(tiles[20:])]
        read_order = []
        for tile, image in (pair for shard in shards for pair in shard):
            assert_equals_direct_read(tile, image)
            read_order.append(tile)
    assert read_order == tiles


def test_shared_reader_rejects_only_scenes_that_crash_or_time_out(tmp_path, monkeypatch):
    for seed, name in enumerate(["a", "b crash", "c", "d hang", "e"]):
        write_raster(tmp_path / f"{name}.tif", make_noise(seed=seed))
    tiles = open_archive(tmp_path)
    monkeypatch.setenv("ALROUND_READ_SECONDS", "2")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "support/faulty_reader_site")
    rejects = []
    with closing(SharedTileReader(1, 100 * 120)) as reader:
        for tile, image in reader.read(tiles):
            if isinstance(image, RejectedScene):
                rejects.append(image)
            else:
                assert_equals_direct_read(tile, image)
    assert rejects == [
        ("b crash.tif", "reader process crashed (Segmentation fault)"),
        ("d hang.tif", "read timed out after 2 s (ALROUND_READ_SECONDS)"),
    ]
