"""Traverses STAC catalogues, collections and APIs to list their items.

pystac is not used: it follows links with its own I/O, and resolves hrefs against a `self` link
that is often stale. Here `Location.resolve_href` validates each href, and resolves it against the
location that its document was read from.
"""

import io
import json
import logging
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from alround.catalogue.filters import parse_conditions
from alround.core.scenes import RejectedScene
from alround.errors import NotFoundError, SpecFieldError
from alround.filesystem import http
from alround.filesystem.location import MAX_CONCURRENT_REQUESTS, Location
from alround.hashing import hash_values
from alround_specs.archive import Archive

STAC_SUFFIXES = {".json", ".geojson", ".ndjson", ".jsonl"}
ITEMS_PER_PAGE = 100
REQUESTS_PER_BATCH = 16 * MAX_CONCURRENT_REQUESTS
# Some servers return an empty page before the last, and others link to empty pages without end.
MAX_CONSECUTIVE_EMPTY_PAGES = 20

logger = logging.getLogger("alround")

Json = dict[str, Any]


class StacDocument(NamedTuple):
    content: Json
    location: Location  # where it was read, after redirects


class _Request(NamedTuple):
    location: Location
    post_body: Json | None
    is_required: bool  # skipping it would drop an unknown number of items
    headers: dict[str, str] | None = None
    empty_page_count: int = 0  # of the consecutive pages before this one


def iter_items(roots: Sequence[Location], spec: Archive) -> Iterator[StacDocument | RejectedScene]:
    """Yield the items reachable from `roots`, and a reject for each bad child or item link."""
    root_requests = [_Request(_add_search_query(root, spec), None, True) for root in roots]
    pending = {_hash_request(request): request for request in root_requests}
    visited = set(pending)
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
        while pending:
            batch = [pending.pop(key) for key in list(islice(pending, REQUESTS_PER_BATCH))]
            for request, document in zip(batch, threads.map(_load_document, batch), strict=True):
                if isinstance(document, RejectedScene):
                    yield document
                    continue
                for child in _iter_children(document, request, spec):
                    if not isinstance(child, _Request):
                        yield child
                    elif (key := _hash_request(child)) not in visited:
                        visited.add(key)
                        pending[key] = child


def _hash_request(request: _Request) -> str:
    return hash_values(request.location.uri, request.post_body, request.headers)


def _load_document(request: _Request) -> StacDocument | RejectedScene:
    location = request.location
    try:
        if location.is_web:
            response = http.fetch(
                location.uri,
                "GET" if request.post_body is None else "POST",
                json=request.post_body,
                headers=request.headers,
                follow_redirects=not request.headers,  # which would carry them to any host
            )
            body = response.content
            location = Location(response.url)
        else:
            body = location.read()
        if location.suffix in (".ndjson", ".jsonl"):
            return StacDocument({"features": _parse_lines(body, location, request)}, location)
        content = json.loads(body)
        if isinstance(content, list):
            return StacDocument({"features": content}, location)
        if _is_stac(content):
            return StacDocument(content, location)
        message = f"{location}: not a STAC document"
    except NotFoundError as error:
        message = str(error)
    except (ValueError, RecursionError) as error:
        message = f"{location}: invalid JSON ({error})"
    return _reject_document(message, location, request)


def _parse_lines(body: bytes, location: Location, request: _Request) -> Iterator[Any]:
    """Yield one item at a time, since parsed JSON takes several times the memory of its text."""
    for line_number, line in enumerate(io.BytesIO(body), 1):
        try:
            if line.strip():
                yield json.loads(line)
        except (ValueError, RecursionError) as error:
            message = f"{location}: invalid JSON on line {line_number} ({error})"
            yield _reject_document(message, location, request)
            return


def _reject_document(message: str, location: Location, request: _Request) -> RejectedScene:
    if request.is_required:
        raise SpecFieldError(f"spec.archive.uri: {message}")
    return RejectedScene(str(location), message.removeprefix(f"{location}: "))


def _is_stac(content: Any) -> bool:
    if not (isinstance(content, dict) and content.keys() & {"features", "assets", "links"}):
        return False
    if content.get("type") == "Feature":
        return True
    return all(isinstance(content.get(key), list | None) for key in ("features", "links"))


def _iter_children(
    document: StacDocument, request: _Request, spec: Archive
) -> Iterator[StacDocument | RejectedScene | _Request]:
    """Yield the document's items, then a request for each link to follow."""
    content, location = document
    if content.get("type") == "Feature":
        yield document
        return
    for item in content.get("features") or ():
        yield item if isinstance(item, RejectedScene) else StacDocument(item, location)
    empty_page_count = request.empty_page_count + 1 if content.get("features") == [] else 0
    if empty_page_count > MAX_CONSECUTIVE_EMPTY_PAGES:
        logger.warning("%s: stopped listing after %d empty pages", location, empty_page_count)
        return
    for link in _select_links(document):
        relation = str(link.get("rel"))
        href = str(link.get("href"))
        is_page = relation not in ("child", "item")
        try:
            target = location.resolve_href(href)
            headers = _build_next_page_headers(link, request) if relation == "next" else {}
            if headers and urlsplit(target.uri).hostname != urlsplit(location.uri).hostname:
                raise ValueError("it has headers for another host")
        except ValueError as error:
            reason = f"invalid '{relation}' link in {location}: {error}"
            if is_page:
                raise SpecFieldError(f"spec.archive.uri: {reason}") from None
            yield RejectedScene(http.redact_url(href).partition("?")[0], reason)
            continue
        if relation == "next":
            body = _build_next_page_body(link, request)
            yield _Request(target, body, is_page, headers or None, empty_page_count)
        else:
            yield _Request(_add_search_query(target, spec), None, is_page)
        if is_page:  # an API lists its search link twice, for GET and for POST
            return


def _select_links(document: StacDocument) -> list[Json]:
    features = document.content.get("features")
    links = [link for link in document.content.get("links") or () if isinstance(link, dict)]
    available_relations = {str(link.get("rel")) for link in links}
    if features is not None:
        relations = {"next"}
    elif "search" in available_relations and document.location.is_web:
        relations = {"search"}
    else:
        relations = (available_relations & {"child", "item"}) or {"items"}
    return [link for link in links if str(link.get("rel")) in relations]


def _build_next_page_body(link: Json, previous_request: _Request) -> Json | None:
    if link.get("method") != "POST":
        return None
    link_body: Json = link["body"] if isinstance(link.get("body"), dict) else {}
    if link.get("merge") and previous_request.post_body:
        return previous_request.post_body | link_body
    return link_body


def _build_next_page_headers(link: Json, previous_request: _Request) -> dict[str, str]:
    """Raises ValueError if a header is malformed, or would change where the request is routed."""
    headers = dict(previous_request.headers or {}) if link.get("merge") else {}
    link_headers: Json = link["headers"] if isinstance(link.get("headers"), dict) else {}
    for name, value in link_headers.items():
        text = ", ".join(map(str, value if isinstance(value, list) else [value])).strip()
        is_valid = re.fullmatch(r"[\w-]+", name, re.ASCII) and text.isascii() and text.isprintable()
        if not is_valid or name.lower() in ("host", "content-length", "transfer-encoding"):
            raise ValueError(f"the header {name!r} is malformed or not allowed")
        headers[name.lower()] = text
    return headers


def _add_search_query(location: Location, spec: Archive) -> Location:
    """Pass the filters to an API endpoint. They are still applied to the items it returns."""
    url = urlsplit(location.uri)
    endpoint = url.path.rstrip("/").rpartition("/")[2]
    if not location.is_web or endpoint not in ("search", "items"):
        return location
    filter_spec = spec.filter
    query = {"limit": str(ITEMS_PER_PAGE)}
    if filter_spec.bbox:
        query["bbox"] = ",".join(map(str, filter_spec.bbox))
    if filter_spec.since or filter_spec.until:
        since = f"{filter_spec.since}T00:00:00Z" if filter_spec.since else ".."
        until = f"{filter_spec.until}T23:59:59.999999Z" if filter_spec.until else ".."
        query["datetime"] = f"{since}/{until}"
    for condition in parse_conditions(filter_spec):
        if endpoint == "search" and condition.key == "collection" and condition.operator == "=":
            query["collections"] = ",".join(condition.values)
    query.update(parse_qsl(url.query))
    return Location(url._replace(query=urlencode(query)).geturl())
