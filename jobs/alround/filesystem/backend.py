"""The interface of a storage backend, and the part that fsspec filesystems share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from alround.errors import NotFoundError, StorageError

FsspecInfo = dict[str, Any]

# A hidden file or directory, or an object that marks a directory.
UNLISTED_NAME = re.compile(r"(^|/)\.|/$")


class Backend(ABC):
    """One attempt at each operation. `Location` adds retries and translates the errors."""

    retry_seconds: Sequence[float] = ()
    error_types: tuple[type[Exception], ...] = ()  # passed to `translate_error`

    @abstractmethod
    def stat_file(self, uri: str) -> tuple[int, str] | None:
        """Return the size in bytes and the version, or None if `uri` is not a regular file."""

    @abstractmethod
    def read_file(self, uri: str, start: int | None, end: int | None) -> bytes:
        """Return bytes `start` to `end` (exclusive), or the entire file if both are None."""

    @abstractmethod
    def write_file(self, uri: str, content: bytes, *, overwrite: bool) -> None:
        """Write atomically. Without `overwrite`, fail if the file exists, even in a race."""

    @abstractmethod
    def delete_file(self, uri: str) -> None: ...

    @abstractmethod
    def is_directory(self, uri: str) -> bool: ...

    @abstractmethod
    def list_files(self, uri: str, depth: int | None) -> list[tuple[str, int, str]]:
        """Return the relative path, size and version of each file that is not hidden."""

    def upload_file(self, uri: str, path: Path) -> None:
        """Write the local file at `path` atomically. A remote backend sends it in parts."""
        self.write_file(uri, path.read_bytes(), overwrite=True)

    def is_transient(self, error: Exception) -> bool:
        return False

    def translate_error(self, error: Exception, uri: str) -> StorageError:
        """Return the `StorageError` to raise in place of a client library's error."""
        reason = getattr(error, "strerror", None) or error
        if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError):
            return NotFoundError(f"{uri}: {reason}")
        return StorageError(f"{uri}: {reason}")


class FsspecBackend(Backend):
    """Implements every operation except writing, on a subclass's fsspec filesystem."""

    @abstractmethod
    def get_filesystem(self, uri: str) -> Any: ...

    def stat_file(self, uri: str) -> tuple[int, str] | None:
        # isfile() would return False during an outage, whereas info() raises.
        info = self.get_filesystem(uri).info(self._resolve_links(uri))
        return (info["size"], _get_version(info)) if info["type"] == "file" else None

    def read_file(self, uri: str, start: int | None, end: int | None) -> bytes:
        return bytes(self.get_filesystem(uri).cat_file(uri, start=start, end=end))

    def delete_file(self, uri: str) -> None:
        self.get_filesystem(uri).rm_file(uri)

    def is_directory(self, uri: str) -> bool:
        return bool(self.get_filesystem(uri).isdir(uri))

    def list_files(self, uri: str, depth: int | None) -> list[tuple[str, int, str]]:
        prefix = re.sub(r"^\w+://", "", uri) + "/"  # fsspec lists paths without their scheme
        return [
            (name, info["size"], _get_version(info))
            for path, info in self._find_files(self.get_filesystem(uri), prefix, depth).items()
            if (name := path.removeprefix(prefix)) and not UNLISTED_NAME.search(name)
        ]

    def _resolve_links(self, path: str) -> str:
        return path

    def _find_files(
        self, filesystem: Any, directory: str, depth: int | None
    ) -> dict[str, FsspecInfo]:
        return dict(self._walk_directory(filesystem, directory, depth, frozenset()))

    def _walk_directory(
        self, filesystem: Any, directory: str, depth: int | None, ancestors: frozenset[str]
    ) -> Iterator[tuple[str, FsspecInfo]]:
        """Unlike fsspec's `find`, follow symbolic links and raise for an unreadable directory."""
        real_path = self._resolve_links(directory)
        if real_path in ancestors:  # a cycle of links
            return
        try:
            entries = filesystem.ls(directory, detail=True)
        except FileNotFoundError:
            return
        for entry in entries:
            path = entry["name"]
            info = self._stat_link_target(filesystem, entry) if entry.get("islink") else entry
            is_hidden = path.rpartition("/")[2].startswith(".")
            if info["type"] != "directory":  # includes pipes and devices, with size 0
                yield path, info
            elif depth != 1 and not is_hidden:
                remaining_depth = depth and depth - 1
                yield from self._walk_directory(
                    filesystem, path, remaining_depth, ancestors | {real_path}
                )

    def _stat_link_target(self, filesystem: Any, link: FsspecInfo) -> FsspecInfo:
        if not filesystem.exists(link["name"]):
            # A broken link is listed as an empty file, so that it is rejected by name.
            return link | {"type": "file", "size": 0}
        return dict(filesystem.info(self._resolve_links(link["name"])))


def _get_version(info: FsspecInfo) -> str:
    return str(info.get("ETag") or info["mtime"]).strip('"')  # stores differ in quoting ETags
