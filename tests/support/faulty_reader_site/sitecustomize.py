"""Makes a reader process crash or hang on a scene whose name contains "crash" or "hang"."""

import sys

if "alround.raster.reader_process" in sys.orig_argv[-1]:
    from alround.raster import tile_reader
    from tests.support.faulty_readers import inject_fault

    read_tiles = tile_reader.read_tiles

    def read_tiles_with_faults(tiles):
        inject_fault(tiles[0].scene.name)
        return read_tiles(tiles)

    tile_reader.read_tiles = read_tiles_with_faults
