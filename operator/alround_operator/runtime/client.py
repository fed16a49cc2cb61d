"""The Kubernetes API as plain dictionaries, through the official client, with timeouts."""

import json
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from http import HTTPStatus
from typing import Any, NamedTuple

from kubernetes.client import ApiClient
from urllib3.exceptions import HTTPError

KubernetesObject = dict[str, Any]

REQUEST_TIMEOUT_SECONDS = 10
WATCH_TIMEOUT_SECONDS = 240
PAGE_SIZE = 100


class ResourceKind(NamedTuple):
    """A namespaced kind, as in a manifest's `apiVersion` and `kind`."""

    api_version: str
    name: str

    @property
    def plural(self) -> str:
        """The name in URL paths. Only regular plurals (`pods`, `networkpolicies`) are supported."""
        singular = self.name.lower()
        return f"{singular[:-1]}ies" if singular.endswith("y") else f"{singular}s"


class ApiError(Exception):
    """An error response from the API server."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_rejection(self) -> bool:
        """Whether the server rejected the request, as opposed to failing transiently."""
        return self.status in (400, 403, 404, 422)


# Everything that a request raises when the API server is unreachable or returns an error.
REQUEST_ERRORS = (ApiError, HTTPError, OSError)


class KubernetesClient:
    """Sends requests to the API server. A `namespace` of None means all namespaces."""

    def __init__(self, api_client: ApiClient) -> None:
        self._api_client = api_client

    def get_object(self, kind: ResourceKind, namespace: str, name: str) -> KubernetesObject | None:
        """Return the object, or None if it does not exist."""
        return self._request_or_none(
            HTTPStatus.NOT_FOUND, "GET", _build_path(kind, namespace, name)
        )

    def iter_objects(self, kind: ResourceKind, namespace: str | None) -> Iterator[KubernetesObject]:
        """Yield every object of `kind`, requesting `PAGE_SIZE` at a time."""
        query = {"limit": PAGE_SIZE, "continue": ""}
        while True:
            page = self._request_json("GET", _build_path(kind, namespace), query=query)
            yield from page["items"]
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    def list_cached_objects(
        self, kind: ResourceKind, namespace: str, label_selector: str
    ) -> list[KubernetesObject]:
        """Return the matching objects from the API server's watch cache, which may be stale.

        A consistent list can make the server decode every object in the namespace.
        """
        query = {"labelSelector": label_selector, "resourceVersion": "0"}
        return list(self._request_json("GET", _build_path(kind, namespace), query=query)["items"])

    def list_objects_by_field(
        self, kind: ResourceKind, namespace: str, field_selector: str
    ) -> list[KubernetesObject]:
        query = {"fieldSelector": field_selector}
        return list(self._request_json("GET", _build_path(kind, namespace), query=query)["items"])

    def fetch_resource_version(
        self, kind: ResourceKind, namespace: str | None, label_selector: str
    ) -> str:
        """Return the collection's current resource version, from which a watch can start."""
        query = {"limit": 1, "labelSelector": label_selector}
        page = self._request_json("GET", _build_path(kind, namespace), query=query)
        return str(page["metadata"]["resourceVersion"])

    def watch_objects(
        self, kind: ResourceKind, namespace: str | None, label_selector: str, resource_version: str
    ) -> Iterator[KubernetesObject]:
        """Yield the watch events after `resource_version`, until the server ends the watch."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "labelSelector": label_selector,
            "resourceVersion": resource_version,
            "timeoutSeconds": WATCH_TIMEOUT_SECONDS,
        }
        read_timeout_seconds = WATCH_TIMEOUT_SECONDS + REQUEST_TIMEOUT_SECONDS
        timeout = (REQUEST_TIMEOUT_SECONDS, read_timeout_seconds)
        path = _build_path(kind, namespace)
        with closing(self._send_request("GET", path, query=query, timeout=timeout)) as lines:
            for event in map(json.loads, lines):
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"]["message"])
                yield event

    def create_object(self, manifest: KubernetesObject) -> KubernetesObject | None:
        """Create the object and return it, or return None if it already exists."""
        kind = ResourceKind(manifest["apiVersion"], manifest["kind"])
        path = _build_path(kind, manifest["metadata"]["namespace"])
        return self._request_or_none(HTTPStatus.CONFLICT, "POST", path, manifest)

    def patch_object(
        self,
        kind: ResourceKind,
        original: KubernetesObject,
        changes: KubernetesObject,
        subresource: str = "",
    ) -> KubernetesObject:
        """Apply a merge patch and return the result. Fails with 409 if `original` is stale."""
        metadata = original["metadata"]
        body = changes | {"metadata": {"resourceVersion": metadata["resourceVersion"]}}
        path = _build_path(kind, metadata["namespace"], metadata["name"], subresource)
        return self._request_json("PATCH", path, body)

    def replace_object(self, kind: ResourceKind, resource: KubernetesObject) -> None:
        """Store an edited copy of an object. Fails with 409 if its resource version is stale."""
        metadata = resource["metadata"]
        path = _build_path(kind, metadata["namespace"], metadata["name"])
        self._request_json("PUT", path, resource)

    def delete_object(self, kind: ResourceKind, namespace: str, name: str) -> None:
        """Delete the object if it exists. Its dependents are deleted in the background."""
        path = _build_path(kind, namespace, name)
        options = {"propagationPolicy": "Background"}
        self._request_or_none(HTTPStatus.NOT_FOUND, "DELETE", path, options)

    def _request_or_none(
        self, ignored_status: int, method: str, path: str, body: KubernetesObject | None = None
    ) -> KubernetesObject | None:
        try:
            return self._request_json(method, path, body)
        except ApiError as error:
            if error.status == ignored_status:
                return None
            raise

    def _request_json(
        self,
        method: str,
        path: str,
        body: KubernetesObject | None = None,
        query: dict[str, Any] | None = None,
    ) -> KubernetesObject:
        content: KubernetesObject = json.loads(self._send_request(method, path, body, query).data)
        return content

    def _send_request(
        self,
        method: str,
        path: str,
        body: KubernetesObject | None = None,
        query: dict[str, Any] | None = None,
        timeout: Any = REQUEST_TIMEOUT_SECONDS,
    ) -> Any:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = self._api_client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        response = self._api_client.call_api(*request, _request_timeout=timeout).response
        if response.status >= 300:
            message = response.data.decode(errors="replace")
            if response.headers.get("Content-Type") == "application/json":
                message = json.loads(message).get("message", message)
            raise ApiError(response.status, message)
        return response


def format_timestamp(time: datetime) -> str:
    """Return a UTC `time` in Kubernetes' RFC 3339 format, with a resolution of one second."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")


def _build_path(kind: ResourceKind, namespace: str | None, *suffixes: str) -> str:
    prefix = "/apis" if "/" in kind.api_version else "/api"
    scope = namespace and f"namespaces/{namespace}"
    return "/".join(filter(None, [prefix, kind.api_version, scope, kind.plural, *suffixes]))
