"""The read-only backend for http:// and https:// URLs."""

from functools import partial
from typing import Any, NoReturn

from alround.errors import StorageError
from alround.filesystem.backend import Backend
from alround.filesystem.http import HttpResponse, fetch, redact_url
from alround.filesystem.planetary_computer import call_with_signature


class HttpBackend(Backend):
    """Declares no retries or error types, because `fetch` handles both."""

    def stat_file(self, uri: str) -> tuple[int, str]:
        # Requests one byte, because a signed URL may not permit HEAD.
        headers = _fetch_signed(uri, max_bytes=1, headers=_build_range_headers(0, 1)).headers
        length_header = headers.get("Content-Range", headers.get("Content-Length", ""))
        size = length_header.rpartition("/")[2]
        version = headers.get("ETag", headers.get("Last-Modified", ""))
        return int(size) if size.isdigit() else 0, version

    def read_file(self, uri: str, start: int | None, end: int | None) -> bytes:
        if start is None or end is None:
            return _fetch_signed(uri).content
        response = _fetch_signed(uri, max_bytes=end, headers=_build_range_headers(start, end))
        is_partial = "Content-Range" in response.headers
        return response.content if is_partial else response.content[start:]

    def write_file(self, uri: str, content: bytes, *, overwrite: bool) -> None:
        _raise_unsupported(uri, "written")

    def delete_file(self, uri: str) -> None:
        _raise_unsupported(uri, "deleted")

    def is_directory(self, uri: str) -> bool:
        return False

    def list_files(self, uri: str, depth: int | None) -> list[tuple[str, int, str]]:
        _raise_unsupported(uri, "listed")


def _fetch_signed(url: str, **options: Any) -> HttpResponse:
    return call_with_signature(partial(fetch, **options), url)


def _raise_unsupported(url: str, operation: str) -> NoReturn:
    raise StorageError(f"{redact_url(url)}: an HTTP URL cannot be {operation}")


def _build_range_headers(start: int, end: int) -> dict[str, str]:
    return {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
