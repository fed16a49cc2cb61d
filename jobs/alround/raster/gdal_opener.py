"""Exposes remote rasters to GDAL as virtual files that are read through `Location`.

GDAL therefore holds no credential and contacts no host, and a storage failure is never mistaken
for a corrupt file.
"""

import contextvars
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from rasterio._vsiopener import _opener_registration
from rasterio.abc import FileContainer

from alround.core.scenes import AssetVersion
from alround.errors import AlroundError
from alround.filesystem.location import Location, RangedFile
from alround.raster.reader_process import suspend_read_timeout


class _VirtualFile(NamedTuple):
    read_range: Callable[[int, int], bytes]
    size: int
    block_bytes: int


class _VirtualFileSystem(FileContainer):  # type: ignore[misc]
    """The remote files that are open in this process, by generated lower-case path."""

    def __init__(self) -> None:
        self.files: dict[str, _VirtualFile] = {}

    def open(self, path: str, mode: str = "rb", **_: Any) -> RangedFile:
        return RangedFile(*self._get_file(path))

    def size(self, path: str) -> int:
        return self._get_file(path).size

    def isfile(self, path: str) -> bool:
        return path.lower() in self.files

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)

    def _get_file(self, path: str) -> _VirtualFile:
        if not self.isfile(path):
            raise FileNotFoundError(path)
        return self.files[path.lower()]


# Registered once, because GDAL's table of file systems must not change while a thread reads.
_filesystem = _VirtualFileSystem()
_registration = _opener_registration("remote/", _filesystem)
# GDAL detects the end of a virtual file only through /vsicached, and world files need that.
_gdal_prefix = "/vsicached?file=" + _registration.__enter__().removesuffix("remote/")
# rasterio stores the registration in a context variable, which other threads do not inherit.
CONTEXT = contextvars.copy_context()


@contextmanager
def register_remote_files(
    asset: Location, version: AssetVersion, block_bytes: int
) -> Iterator[dict[str, str]]:
    """Yield the GDAL paths of the asset and its sidecars, by file name.

    Raises the first storage error on exit.
    """
    errors: list[AlroundError] = []

    def read_range(location: Location, start: int, end: int) -> bytes:
        # An exception cannot propagate through GDAL, which may even continue without the data.
        try:
            with suspend_read_timeout():
                return bytes(end - start) if errors else location.read(start, end)
        except AlroundError as error:
            errors.append(error)
            return bytes(end - start)

    stem_length = len(asset.name) - len(asset.suffix)
    virtual_stem = f"remote/{uuid.uuid4().hex}"
    paths = {file.name: virtual_stem + file.name[stem_length:].lower() for file in version.files}
    for file, location in zip(version.files, version.get_locations(asset), strict=True):
        virtual_file = _VirtualFile(partial(read_range, location), file.size, block_bytes)
        _filesystem.files[paths[file.name]] = virtual_file
    try:
        yield {name: _gdal_prefix + path for name, path in paths.items()}
    finally:
        for path in paths.values():
            _filesystem.files.pop(path, None)
        if errors:
            raise errors[0]
