"""Lists and opens an archive for the catalogue and raster tests."""

import tempfile
from typing import NamedTuple

from testkit.factories import load_tile_set, make_context, open_tile_set


class InspectedArchive(NamedTuple):
    tiles: list  # of the scenes that were not rejected
    reject_reasons: dict  # by scene name


def load_catalogue(uri, **archive):
    """Return the archive's catalogue. `archive` holds fields of spec.archive."""
    with tempfile.TemporaryDirectory() as directory:
        context = make_context(directory, archive={"uri": str(uri), **archive})
        return load_tile_set(context).catalogue


def inspect_archive(uri, project_directory=None, **archive):
    """Return the archive's tiles and rejects after opening every scene."""
    with tempfile.TemporaryDirectory() as directory:
        context = make_context(project_directory or directory, archive={"uri": str(uri), **archive})
        tile_set = open_tile_set(context)
    tiles = list(map(tile_set.get_tile, tile_set.usable_indices))
    return InspectedArchive(tiles, dict(tile_set.rejects.values()))
