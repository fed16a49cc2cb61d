"""What S3, GCS and Azure share: bucket URIs, per-bucket settings, content types and messages."""

import os
import posixpath

from alround.errors import BucketNotFoundError, StorageError

# Each lists bucket URIs. There is no wildcard, because an archive's hrefs may name any bucket.
PUBLIC_VARIABLE = "ALROUND_PUBLIC_BUCKETS"
REQUESTER_PAYS_VARIABLE = "ALROUND_REQUESTER_PAYS_BUCKETS"

# Long enough for a short outage, which the clients' built-in retries are not.
RETRY_SECONDS = (0.5, 1, 2, 4, 8, 15)

# `mimetypes` is not used, because its results depend on the machine.
_CONTENT_TYPES = {
    ".csv": "text/csv; charset=utf-8",
    ".geojson": "application/geo+json",
    ".html": "text/html; charset=utf-8",
    ".json": "application/json",
    ".png": "image/png",
    ".txt": "text/plain; charset=utf-8",
    ".xml": "application/xml",
    ".zip": "application/zip",
}


def get_bucket_uri(uri: str) -> str:
    """Return `scheme://bucket`."""
    return "/".join(uri.split("/")[:3])


def split_uri(uri: str) -> tuple[str, str]:
    """Return the bucket's name and the object's key, which is empty for the bucket itself."""
    bucket, _, key = uri.partition("://")[2].partition("/")
    return bucket, key


def is_public(uri: str) -> bool:
    """Return whether the user has chosen anonymous requests for the bucket of `uri`."""
    return _is_listed(uri, PUBLIC_VARIABLE)


def is_requester_pays(uri: str) -> bool:
    """Return whether the user has agreed to pay for requests to the bucket of `uri`."""
    return _is_listed(uri, REQUESTER_PAYS_VARIABLE)


def get_content_type(uri: str) -> str:
    return _CONTENT_TYPES.get(posixpath.splitext(uri)[1].lower(), "application/octet-stream")


def build_missing_bucket_error(uri: str, noun: str = "bucket") -> BucketNotFoundError:
    return BucketNotFoundError(
        f"{get_bucket_uri(uri)}: {noun} does not exist. Correct the name, or create the {noun}."
    )


def build_denied_error(
    uri: str, reason: str, *, is_anonymous: bool, supports_requester_pays: bool = True
) -> StorageError:
    """Return the error for a denied request, with the settings that could permit it."""
    bucket_uri = get_bucket_uri(uri)
    sentences = [f"{uri}: access denied ({reason.rstrip('.')})."]
    if is_public(uri):
        sentences.append(f"The request was anonymous, because {PUBLIC_VARIABLE} has {bucket_uri}.")
    elif is_anonymous:
        sentences.append("The request was anonymous, because no credentials were found.")
    else:
        sentences.append("Check the credentials and their permissions.")
        sentences.append(f"If {bucket_uri} is public, add it to {PUBLIC_VARIABLE}.")
    if supports_requester_pays and not is_requester_pays(uri):
        sentences.append(
            f"If {bucket_uri} is requester-pays, add it to {REQUESTER_PAYS_VARIABLE} to accept "
            "the charges."
        )
    return StorageError(" ".join(sentences))


def _is_listed(uri: str, variable: str) -> bool:
    entries = os.environ.get(variable, "").replace(",", " ").split()
    return get_bucket_uri(uri) in (entry.rstrip("/") for entry in entries)
