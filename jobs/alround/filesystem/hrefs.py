"""Resolves the hrefs in an archive's documents, which are untrusted input."""

import posixpath
import re
from urllib.parse import unquote, urljoin

from alround.filesystem.http import HTTP_SCHEMES
from alround.filesystem.schemes import get_scheme, is_local_path

_SIGNATURE_PARAMETER = re.compile(r"[?&](sig|[\w-]*signature)=", re.IGNORECASE)


def resolve_href(document_uri: str, href: str) -> str:
    """Return the absolute path or URI of `href`. Raises ValueError if it is not permitted."""
    is_web_document = document_uri.startswith(HTTP_SCHEMES)
    if is_web_document and get_scheme(href) in ("", *HTTP_SCHEMES):
        href = urljoin(document_uri, href)
    if href.startswith(HTTP_SCHEMES):
        return href

    scheme = get_scheme(href)
    path = _parse_path(href, scheme)
    if not is_local_path(document_uri) and (path.startswith("/") or href.startswith("file:")):
        raise ValueError("href is a local path, which is not allowed in a remote archive")
    if not scheme:
        if is_web_document:  # urljoin leaves an href such as "mailto:x" unresolved
            raise ValueError("href has an unsupported scheme")
        scheme = get_scheme(document_uri)
        directory = document_uri.rpartition("/")[0].removeprefix(scheme)
        path = posixpath.join(directory, path)
    path = posixpath.normpath(path)

    if not scheme and path.startswith("/vsi"):
        raise ValueError("href is a GDAL virtual path: use s3://, gs://, az:// or https://")
    # The bucket name becomes part of a host name, and that host receives signed requests.
    if scheme and not re.match(r"[A-Za-z0-9][\w.-]+/", path, re.ASCII):
        raise ValueError("href has an invalid bucket name")
    if scheme and _SIGNATURE_PARAMETER.search(path):  # it would be stored as part of the key
        raise ValueError("href has a signature, which only an HTTP URL may have")
    return scheme + path


def _parse_path(href: str, scheme: str) -> str:
    if re.search(rb"[\0-\x1f]|[^/\\]{256}", href.encode()):
        raise ValueError("href has a control character, or a path component over 255 bytes")
    path = unquote(href.removeprefix("file://")) if href.startswith("file://") else href
    path = path.removeprefix(scheme).replace("\\", "/")
    if "://" in path:
        raise ValueError(f"href has the unsupported scheme {path.partition('://')[0]}://")
    return path
