"""The entry point to storage. Local paths and bucket URIs behave the same, and writes are atomic.

HTTP URLs are read-only.
"""

import os
import posixpath
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from fsspec.spec import AbstractBufferedFile
from fsspec.utils import glob_translate

from alround.errors import AlroundError, InputError, NotFoundError, StorageError
from alround.filesystem.backend import Backend
from alround.filesystem.buckets import get_bucket_uri
from alround.filesystem.hrefs import resolve_href
from alround.filesystem.http import HTTP_SCHEMES, redact_url
from alround.filesystem.retry import call_with_retry
from alround.filesystem.schemes import get_backend, get_scheme, is_local_path

T = TypeVar("T")

MAX_CONCURRENT_REQUESTS = 16  # thread count for batches of small requests

# The buckets that this process has found to enforce conditional writes.
_verified_bucket_uris: set[str] = set()


class FileInfo(NamedTuple):
    name: str  # path relative to the listed directory
    size: int  # in bytes
    version: str  # the ETag or generation, or else the modification time


@dataclass(frozen=True, order=True)
class Location:
    """An absolute path or a URI. Only `match_files` interprets wildcards."""

    uri: str

    @classmethod
    def parse(cls, uri: str, base: Path) -> "Location":
        """Return the location of `uri`, resolving a relative path against `base`."""
        if uri.startswith(HTTP_SCHEMES):
            return cls(uri)
        if get_scheme(uri):
            return cls(uri.rstrip("/"))
        return cls(os.path.realpath(base / Path(uri).expanduser()))

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return redact_url(self.uri) if self.is_web else self.uri

    @property
    def is_web(self) -> bool:
        return self.uri.startswith(HTTP_SCHEMES)

    @property
    def is_remote(self) -> bool:
        return not is_local_path(self.uri)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0])

    def contains(self, other: "Location") -> bool:
        return other.uri.startswith(f"{self.uri}/")

    def resolve_href(self, href: str) -> "Location":
        """Return the target of an href in this file. Raises ValueError if it is not permitted."""
        return Location(resolve_href(self.uri, href))

    def is_file(self) -> bool:
        return self.stat() is not None

    def is_directory(self) -> bool:
        return self._call_with_retry(lambda backend: backend.is_directory(self.uri))

    def stat(self) -> tuple[int, str] | None:
        """Return the size and version, as in `FileInfo`, or None if there is no such file."""
        try:
            return self._call_with_retry(lambda backend: backend.stat_file(self.uri))
        except NotFoundError:
            return None

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        """Return the entire file, or bytes `start` to `end` (exclusive)."""
        if end is not None and end <= (start or 0):  # HTTP cannot express an empty range
            return b""
        return self._call_with_retry(lambda backend: backend.read_file(self.uri, start, end))

    def write(self, content: bytes) -> None:
        """Create or replace the file."""
        self._call_with_retry(lambda backend: backend.write_file(self.uri, content, overwrite=True))

    def upload(self, path: Path) -> None:
        """Create or replace the file with a local one, which may not fit in memory."""
        self._call_with_retry(lambda backend: backend.upload_file(self.uri, path))

    def create(self, content: bytes) -> bool:
        """Write the file unless it exists. Returns True to exactly one of concurrent writers.

        Raises `InputError`, and does not write the file, if the store ignores conditional writes.
        """
        if self.is_remote and not self.is_web:
            self._verify_conditional_writes()
        return self._write_if_absent(content)

    def delete(self) -> None:
        """Delete the file if it exists."""
        with suppress(NotFoundError):
            self._call_with_retry(lambda backend: backend.delete_file(self.uri))

    def list_files(self, depth: int | None = None) -> list[FileInfo]:
        """Return the non-hidden files under this directory by name; empty if it does not exist."""
        entries = self._call_with_retry(lambda backend: backend.list_files(self.uri, depth))
        return sorted(map(FileInfo._make, entries))

    def match_files(self) -> tuple["Location", list[FileInfo], list[FileInfo]]:
        """Return `(root directory, matching files, listed files)` of a file, directory or glob."""
        if self.is_file():
            listed_files = self.parent.list_files(depth=1)
            matching_files = [file for file in listed_files if file.name == self.name]
            return self.parent, matching_files, listed_files
        root = self
        pattern = ""
        # A directory may be named "survey [2024]", so the longest existing path is literal.
        while re.search(r"[*?[]", root.uri) and not root.is_directory():
            pattern = f"{root.name}/{pattern}".rstrip("/")
            root = root.parent
        if not pattern:
            listed_files = root.list_files()
            return root, listed_files, listed_files
        listed_files = root.list_files(None if "**" in pattern else pattern.count("/") + 1)
        regex = re.compile(glob_translate(pattern))
        return root, [file for file in listed_files if regex.match(file.name)], listed_files

    def _write_if_absent(self, content: bytes) -> bool:
        try:
            self._call_with_retry(
                lambda backend: backend.write_file(self.uri, content, overwrite=False)
            )
        except StorageError:  # stores differ in their error for a failed precondition
            if self.is_file():
                return False
            raise
        return True

    def _verify_conditional_writes(self) -> None:
        """Create a hidden file twice, once per bucket. The store must refuse the second write."""
        bucket_uri = get_bucket_uri(self.uri)
        if bucket_uri in _verified_bucket_uris:
            return
        probe = self.parent / f".{uuid.uuid4().hex}.probe"
        is_overwritten = probe._write_if_absent(b"1") and probe._write_if_absent(b"2")
        with suppress(StorageError):  # a policy may deny deletion
            probe.delete()
        if is_overwritten:
            raise InputError(
                f"{bucket_uri}: the store ignores conditional writes, so concurrent rounds could "
                "overwrite each other's commits. Put spec.project in a store that enforces them. "
                "For Google Cloud Storage, use gs:// instead of its S3 interface."
            )
        _verified_bucket_uris.add(bucket_uri)

    def _call_with_retry(self, request: Callable[[Backend], T]) -> T:
        """Call `request` with retries, and translate the backend's errors to `StorageError`."""
        backend = get_backend(self.uri)
        try:
            return call_with_retry(
                lambda: request(backend), backend.retry_seconds, backend.is_transient
            )
        except AlroundError:
            raise
        except backend.error_types as error:
            # Not chained, because Ray logs tracebacks, and a client's error may quote a signature.
            raise backend.translate_error(error, self.uri) from None


class RangedFile(AbstractBufferedFile):  # type: ignore[misc]
    """A read-only file that calls `read_range(start, end)` for only the bytes that are read.

    With `block_bytes`, it reads and caches blocks of that size.
    """

    def __init__(
        self, read_range: Callable[[int, int], bytes], size: int, block_bytes: int = 0
    ) -> None:
        def fetch_range(start: int, end: int) -> bytes:
            return read_range(start, min(end, size)) if start < size else b""

        self._fetch_range = fetch_range
        cache_type = "blockcache" if block_bytes else "none"
        super().__init__(None, "", block_size=block_bytes or None, cache_type=cache_type, size=size)

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other
