"""The backend for gs:// URIs. A file's version is its generation.

gcsfs is not used: it adds a listing to each `info`, and logs a traceback for each failed request.
"""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from alround.errors import InputError, NotFoundError, StorageError
from alround.filesystem import buckets
from alround.filesystem.object_store import (
    CLIENT_LOCK,
    MAX_POOLED_CONNECTIONS,
    ListedObject,
    ObjectStoreBackend,
)
from alround.filesystem.retry import TRANSIENT_STATUSES

EMULATOR_VARIABLE = "STORAGE_EMULATOR_HOST"
PROJECT_VARIABLE = "GOOGLE_CLOUD_PROJECT"
SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
LISTED_FIELDS = "items(name,size,generation),prefixes,nextPageToken"
MAX_REASON_LENGTH = 500


class GcsBackend(ObjectStoreBackend):
    def stat_file(self, uri: str) -> tuple[int, str] | None:
        _, key = buckets.split_uri(uri)
        blob = _get_bucket(uri).get_blob(key, retry=None) if key else None
        return None if blob is None else (blob.size, str(blob.generation))

    def read_file(self, uri: str, start: int | None, end: int | None) -> bytes:
        last_byte = None if end is None else end - 1
        return bytes(_get_blob(uri).download_as_bytes(start=start, end=last_byte, retry=None))

    def write_file(self, uri: str, content: bytes, *, overwrite: bool) -> None:
        from google.api_core.exceptions import NotFound

        try:
            _get_blob(uri).upload_from_string(
                content,
                buckets.get_content_type(uri),
                if_generation_match=None if overwrite else 0,
                retry=None,
            )
        except NotFound:
            raise buckets.build_missing_bucket_error(uri) from None

    def upload_file(self, uri: str, path: Path) -> None:
        from google.api_core.exceptions import NotFound

        try:
            _get_blob(uri).upload_from_filename(path, buckets.get_content_type(uri), retry=None)
        except NotFound:
            raise buckets.build_missing_bucket_error(uri) from None

    def delete_file(self, uri: str) -> None:
        _get_blob(uri).delete(retry=None)

    def iter_objects(
        self, uri: str, prefix: str, *, recursive: bool, page_size: int | None = None
    ) -> Iterator[ListedObject]:
        from google.api_core.exceptions import NotFound

        listing = _get_bucket(uri).list_blobs(
            prefix=prefix,
            delimiter=None if recursive else "/",
            fields=LISTED_FIELDS,
            page_size=page_size,
            retry=None,
        )
        try:
            for blob in listing:
                yield ListedObject(blob.name, blob.size, str(blob.generation))
        except NotFound:
            raise buckets.build_missing_bucket_error(uri) from None
        yield from map(ListedObject, listing.prefixes)

    def is_transient(self, error: Exception) -> bool:
        from google.auth.exceptions import TransportError
        from google.cloud.storage.exceptions import DataCorruption
        from requests.exceptions import ChunkedEncodingError, ConnectionError, Timeout

        transient_types = ChunkedEncodingError, ConnectionError, DataCorruption, Timeout
        return (
            getattr(error, "code", None) in TRANSIENT_STATUSES
            or isinstance(error, transient_types)
            # A failed token request.
            or getattr(error, "retryable", False)
            or any(isinstance(each, TransportError) for each in (error, error.__cause__))
        )

    def translate_error(self, error: Exception, uri: str) -> StorageError:
        status = getattr(error, "code", None)
        if status == 404:
            return NotFoundError(f"{uri}: no such file")
        reason = _get_reason(error)
        if status in (401, 403) or (status == 400 and "requester pays" in reason.lower()):
            is_anonymous = _get_identity(uri)[0] is None
            return buckets.build_denied_error(uri, reason, is_anonymous=is_anonymous)
        return StorageError(f"{uri}: {reason}")


def _get_reason(error: Exception) -> str:
    """Return one line without the request's URL, which for a resumable upload is a credential."""
    response = getattr(error, "response", None)
    if response is None:
        return " ".join(re.sub(r"upload_id=[\w-]+", "upload_id=", str(error)).split())
    try:
        message = response.json()["error"]["message"]
    except (ValueError, KeyError, TypeError):  # a download's error is plain text
        message = response.text[:MAX_REASON_LENGTH] or response.reason
    return " ".join(f"HTTP {response.status_code}: {message}".split())


def _get_blob(uri: str) -> Any:
    return _get_bucket(uri).blob(buckets.split_uri(uri)[1])


def _get_bucket(uri: str) -> Any:
    credentials, project = _get_identity(uri)
    is_requester_pays = buckets.is_requester_pays(uri)
    if is_requester_pays and not project:
        raise InputError(
            f"{buckets.get_bucket_uri(uri)}: is in {buckets.REQUESTER_PAYS_VARIABLE}. "
            f"Set {PROJECT_VARIABLE} to the project to charge."
        )
    with CLIENT_LOCK:
        client = _create_client(credentials, os.environ.get(EMULATOR_VARIABLE))
    name, _ = buckets.split_uri(uri)
    return client.bucket(name, user_project=project if is_requester_pays else None)


def _get_identity(uri: str) -> tuple[Any, str | None]:
    """Return the credentials for `uri`, or None for anonymous requests, and the project."""
    project = os.environ.get(PROJECT_VARIABLE)
    if buckets.is_public(uri) or os.environ.get(EMULATOR_VARIABLE):
        return None, project
    with CLIENT_LOCK:
        credentials, default_project = _find_default_credentials()
    return credentials, project or default_project


@cache
def _find_default_credentials() -> tuple[Any, str | None]:
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    try:
        return google.auth.default(scopes=[SCOPE])
    except DefaultCredentialsError:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):  # names a missing or invalid file
            raise
        return None, None


@cache
def _create_client(credentials: Any, emulator_url: str | None) -> Any:
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client
    from requests.adapters import HTTPAdapter

    # Otherwise it requests each bucket's metadata for tracing, which needs another permission.
    os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
    client = Client(
        project=None,
        credentials=credentials or AnonymousCredentials(),
        client_options={"api_endpoint": emulator_url},
    )
    client._http.mount("https://", HTTPAdapter(pool_maxsize=MAX_POOLED_CONNECTIONS))
    return client
