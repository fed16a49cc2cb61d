"""Signs requests for Microsoft Planetary Computer's assets, which its STAC items list unsigned.

A token is added to each request and never to a `Location`, so it is not stored or logged, and it
cannot affect a cache key.
"""

import json
import os
import re
import threading
from collections.abc import Callable
from typing import TypeVar

from alround.errors import StorageError
from alround.filesystem.http import HttpStatusError, fetch, redact_url

T = TypeVar("T")

SERVICE_VARIABLE = "PC_SDK_SAS_URL"  # as in Microsoft's own client
DEFAULT_SERVICE_URL = "https://planetarycomputer.microsoft.com/api/sas/v1/token"
UNSIGNED_BLOB_URL = re.compile(
    r"https://(?P<account>[a-z0-9]+)\.blob\.core\.windows\.net/(?P<container>[a-z0-9-]+)/[^?#]+"
)
# Azure's response to an anonymous request depends on the account and on the API version.
DENIED_STATUSES = (401, 403, 404, 409)

# By "account/container". The value is empty if the service does not serve that container.
_tokens: dict[str, str] = {}
_tokens_lock = threading.Lock()


def call_with_signature(request: Callable[[str], T], url: str) -> T:
    """Return `request(url)`. If Azure denies it, repeat it with a new token for the container."""
    match = UNSIGNED_BLOB_URL.fullmatch(url)
    if not match:
        return request(url)
    container_path = f"{match['account']}/{match['container']}"
    token = _tokens.get(container_path)
    try:
        return request(f"{url}?{token}" if token else url)
    except HttpStatusError as error:
        is_denied = error.status in DENIED_STATUSES and b"BlobNotFound" not in error.content
        if not is_denied or token == "":
            raise
        with _tokens_lock:
            if _tokens.get(container_path) == token:  # no other thread has renewed it
                _tokens[container_path] = _fetch_token(container_path)
        if not _tokens[container_path]:
            raise
    return request(f"{url}?{_tokens[container_path]}")


def _fetch_token(container_path: str) -> str:
    service_url = os.environ.get(SERVICE_VARIABLE) or DEFAULT_SERVICE_URL
    url = f"{service_url.rstrip('/')}/{container_path}"
    try:
        return str(json.loads(fetch(url).content)["token"])
    except HttpStatusError:
        return ""
    except (ValueError, KeyError, TypeError):
        raise StorageError(f"{redact_url(url)}: the response has no token") from None
