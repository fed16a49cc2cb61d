"""Search by example."""

import os
from collections.abc import Sequence
from pathlib import Path

from alround.core.matches import Match
from alround.filesystem.location import Location
from alround.stages.search.objects import SearchLimits
from alround.workflows.context import open_rounds
from alround.workflows.search import SearchRequest, search_archive


def search(
    spec: str | os.PathLike[str],
    address: str | None = None,
    *,
    examples: str | os.PathLike[str] | None = None,
    classes: Sequence[str] = (),
    top: int = 100,
    per_tile: int = 5,
    out: str | os.PathLike[str] | None = None,
) -> list[Match]:
    """Do what `alround search` does. Return the matches, by class and then from the best.

    Files are written only with `out`.
    """
    examples_location, output_directory = (
        None if path is None else Location.parse(os.fspath(path), Path.cwd())
        for path in (examples, out)
    )
    class_names = [classes] if isinstance(classes, str) else classes
    limits = SearchLimits(top, per_tile)
    request = SearchRequest(limits, class_names, examples_location, output_directory)
    with open_rounds(Path(spec), address) as (*_, context):
        return search_archive(context, request).matches
