"""The backend for s3:// URIs."""

from functools import cache
from pathlib import Path
from typing import Any

import fsspec

from alround.errors import StorageError
from alround.filesystem import buckets
from alround.filesystem.backend import FsspecBackend, FsspecInfo
from alround.filesystem.retry import TRANSIENT_STATUSES

# HTTP 409, for a conditional write that overlaps another write, which may yet fail.
CONFLICT_CODES = ("ConditionalRequestConflict", "OperationAborted")
DENIED_CODES = ("AccessDenied", "403")  # a response to HEAD has only its status


class S3Backend(FsspecBackend):
    retry_seconds = buckets.RETRY_SECONDS
    error_types = (Exception,)  # s3fs does not wrap aiohttp's errors

    def get_filesystem(self, uri: str) -> Any:
        if not buckets.is_public(uri):
            # An absent option leaves fsspec's own configuration in effect.
            options = {"requester_pays": True} if buckets.is_requester_pays(uri) else {}
            filesystem = _create_filesystem(**options)
            if filesystem.key or _has_credentials(filesystem):
                return filesystem
        return _create_filesystem(anon=True)

    def write_file(self, uri: str, content: bytes, *, overwrite: bool) -> None:
        mode = "overwrite" if overwrite else "create"
        content_type = buckets.get_content_type(uri)
        self.get_filesystem(uri).pipe_file(uri, content, mode=mode, ContentType=content_type)

    def upload_file(self, uri: str, path: Path) -> None:
        self.get_filesystem(uri).put_file(str(path), uri, ContentType=buckets.get_content_type(uri))

    def is_transient(self, error: Exception) -> bool:
        from botocore.exceptions import ClientError, ConnectionError, IncompleteReadError
        from s3fs.core import S3_RETRYABLE_ERRORS

        cause = error.__cause__ or error
        if isinstance(cause, ClientError):
            status = cause.response["ResponseMetadata"]["HTTPStatusCode"]
            return status in TRANSIENT_STATUSES or _get_error_code(error) in CONFLICT_CODES
        transient_types = (*S3_RETRYABLE_ERRORS, ConnectionError, IncompleteReadError)
        return isinstance(error, transient_types) or isinstance(cause, transient_types)

    def translate_error(self, error: Exception, uri: str) -> StorageError:
        code = _get_error_code(error)
        if code == "NoSuchBucket":
            return buckets.build_missing_bucket_error(uri)
        if code in DENIED_CODES:
            is_anonymous = self.get_filesystem(uri).anon
            return buckets.build_denied_error(uri, str(error), is_anonymous=is_anonymous)
        return super().translate_error(error, uri)

    def _find_files(
        self, filesystem: Any, directory: str, depth: int | None
    ) -> dict[str, FsspecInfo]:
        if depth is None:  # one paginated listing, instead of one per directory
            return dict(filesystem.find(directory, detail=True))
        return super()._find_files(filesystem, directory, depth)


def _create_filesystem(**options: bool) -> Any:
    # Other processes write to the same bucket, so a cached listing would be stale.
    return fsspec.filesystem("s3", use_listings_cache=False, **options)


def _has_credentials(filesystem: Any) -> bool:
    if filesystem.anon or not filesystem.s3:  # reading `s3` connects, which creates the session
        return False
    return _find_credentials(filesystem.session, filesystem.loop) is not None


@cache
def _find_credentials(session: Any, loop: Any) -> Any:
    """Cached, because a session that has found none would search again on every call."""
    from fsspec.asyn import sync

    return sync(loop, session.get_credentials)


def _get_error_code(error: Exception) -> str:
    response = getattr(error.__cause__ or error, "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""
