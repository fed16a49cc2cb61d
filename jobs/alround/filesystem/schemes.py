"""Maps a URI scheme to its storage backend.

To add a scheme, write a backend like `gcs.GcsBackend`, add it to `REMOTE_BACKENDS`, and allow the
scheme in the spec's URI checks (`alround_specs/fields.py`).
"""

from alround.errors import StorageError
from alround.filesystem.azure_blob import AzureBlobBackend
from alround.filesystem.backend import Backend
from alround.filesystem.gcs import GcsBackend
from alround.filesystem.local import LocalBackend
from alround.filesystem.s3 import S3Backend
from alround.filesystem.web import HttpBackend

LOCAL_BACKEND = LocalBackend()
REMOTE_BACKENDS: dict[str, Backend] = {
    "s3://": S3Backend(),
    "gs://": GcsBackend(),
    "az://": AzureBlobBackend(),
    "http://": HttpBackend(),
    "https://": HttpBackend(),
}


def is_local_path(uri: str) -> bool:
    """Return whether `uri` is an absolute path. The root directory is the empty string."""
    return uri[:1] in ("/", "")


def get_scheme(uri: str) -> str:
    """Return the key of `REMOTE_BACKENDS` that `uri` starts with, or "" if there is none."""
    for scheme in REMOTE_BACKENDS:
        if uri.startswith(scheme):
            return scheme
    return ""


def get_backend(uri: str) -> Backend:
    """Return the backend for an absolute path or a URI."""
    if is_local_path(uri):
        return LOCAL_BACKEND
    if scheme := get_scheme(uri):
        return REMOTE_BACKENDS[scheme]
    raise StorageError(f"{uri}: expected an absolute path or one of {', '.join(REMOTE_BACKENDS)}")
