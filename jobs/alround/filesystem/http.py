"""The HTTP client.

Sends only the credentials that a caller passes, and redacts signed URLs in messages.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from alround.errors import InputError, NotFoundError, StorageError
from alround.filesystem.retry import TRANSIENT_STATUSES, call_with_retry

HTTP_SCHEMES = ("http://", "https://")
RETRY_SECONDS = (0.5, 2, 8)
MAX_RESPONSE_BYTES = 1 << 30
MAX_ERROR_BODY_BYTES = 500


class HttpStatusError(NotFoundError):
    """The server returned an error status that a retry would not change."""

    def __init__(self, message: str, status: int = 0, content: bytes = b"") -> None:
        super().__init__(message)
        self.status = status
        self.content = content


class TransientHttpError(StorageError):
    """The connection failed, or the server returned one of `TRANSIENT_STATUSES`."""


class HttpResponse(NamedTuple):
    url: str  # after redirects
    headers: Mapping[str, str]
    content: bytes


def redact_url(text: str) -> str:
    """Return `text` with the user info, query and fragment removed from every HTTP URL."""
    return re.sub(r"(https?://)(?:[^/\s]*@)?([^?#\s]*)(?:[?#][^\s'\"]*)?", r"\1\2", text)


def fetch(
    url: str, method: str = "GET", max_bytes: int | None = None, retry: bool = True, **options: Any
) -> HttpResponse:
    """Return the response, truncated to `max_bytes`. `options` are httpx's request arguments."""
    return call_with_retry(
        lambda: _send_request(url, method, max_bytes, options),
        RETRY_SECONDS if retry else (),
        lambda error: isinstance(error, TransientHttpError),
    )


def _send_request(
    url: str, method: str, max_bytes: int | None, options: dict[str, Any]
) -> HttpResponse:
    import httpx2

    try:
        with _get_client().stream(method, url, **options) as response:
            if response.is_success:
                content = _read_body(response, max_bytes)
                return HttpResponse(str(response.url), response.headers, content)
            status = response.status_code
            message = f"{redact_url(url)}: server returned HTTP {status} {response.reason_phrase}"
            if status in TRANSIENT_STATUSES:
                raise TransientHttpError(message)
            raise HttpStatusError(message, status, _read_body(response, MAX_ERROR_BODY_BYTES))
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects) as error:
        raise NotFoundError(redact_url(f"{url} : {error}")) from None
    except httpx2.HTTPError as error:
        raise TransientHttpError(f"{redact_url(url)}: {redact_url(str(error))}") from None


def _read_body(response: Any, max_bytes: int | None) -> bytes:
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if max_bytes is not None and len(content) >= max_bytes:
            break
        if len(content) > MAX_RESPONSE_BYTES:
            url = redact_url(str(response.url))
            raise InputError(f"{url}: response exceeds the 1 GiB limit. Split the file.")
    return bytes(content[:max_bytes])


@cache
def _get_client() -> Any:
    import httpx2

    return httpx2.Client(follow_redirects=True, timeout=60)
