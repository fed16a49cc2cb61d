"""The part that backends on a cloud's own client share: directories over a flat key space."""

import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from alround.errors import BucketNotFoundError
from alround.filesystem import buckets
from alround.filesystem.backend import UNLISTED_NAME, Backend

# Held while a client is created, so that concurrent threads search for credentials only once.
CLIENT_LOCK = threading.Lock()
MAX_POOLED_CONNECTIONS = 64


class ListedObject(NamedTuple):
    key: str  # ends with "/" for a directory
    size: int = 0
    version: str = ""


class ObjectStoreBackend(Backend):
    retry_seconds = buckets.RETRY_SECONDS
    error_types = (Exception,)  # the clients do not wrap every error of their HTTP libraries

    @abstractmethod
    def iter_objects(
        self, uri: str, prefix: str, *, recursive: bool, page_size: int | None = None
    ) -> Iterator[ListedObject]:
        """Yield the objects under `prefix` in the bucket of `uri`, and if not `recursive`, the
        directories. Raises `BucketNotFoundError` if there is no such bucket.
        """

    def is_directory(self, uri: str) -> bool:
        with suppress(BucketNotFoundError):
            prefix = _get_prefix(uri)
            objects = self.iter_objects(uri, prefix, recursive=True, page_size=1)
            return next(objects, None) is not None or not prefix
        return False

    def list_files(self, uri: str, depth: int | None) -> list[tuple[str, int, str]]:
        prefix = _get_prefix(uri)
        if depth is None:  # one paginated listing, instead of one per directory
            objects = self.iter_objects(uri, prefix, recursive=True)
        else:
            objects = self._walk_prefix(uri, prefix, depth)
        return [
            (name, size, version)
            for key, size, version in objects
            if (name := key.removeprefix(prefix)) and not UNLISTED_NAME.search(name)
        ]

    def _walk_prefix(self, uri: str, prefix: str, depth: int) -> Iterator[ListedObject]:
        # As on S3, an href to a missing bucket then rejects only its own scene.
        with suppress(BucketNotFoundError):
            for listed in self.iter_objects(uri, prefix, recursive=False):
                name = listed.key.removeprefix(prefix)
                if not name.endswith("/"):
                    yield listed
                elif depth > 1 and not name.startswith("."):
                    yield from self._walk_prefix(uri, listed.key, depth - 1)


def _get_prefix(uri: str) -> str:
    _, key = buckets.split_uri(uri)
    return key and f"{key}/"
