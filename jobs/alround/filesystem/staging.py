"""Writes a file of any size in parts. It appears at its location whole, or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alround.errors import StorageError
from alround.filesystem.location import Location


@contextmanager
def stage_file(location: Location, suffix: str = "") -> Iterator[Path]:
    """Yield a local path to write, and then move or upload that file to `location`."""
    # A local file is staged on its own file system, where a rename is atomic.
    parent = None if location.is_remote else Path(location.uri).parent
    try:
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".alround-", dir=parent) as directory:
            path = Path(directory, f"part{suffix}")
            yield path
            if parent:
                path.replace(location.uri)
            else:
                location.upload(path)
    except OSError as error:
        raise StorageError(f"{location}: {error.strerror or error}") from error
