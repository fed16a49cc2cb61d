"""A client of Label Studio's REST API. Its public methods are idempotent."""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from alround.core.scenes import TILE_ID_PATTERN
from alround.errors import AlroundError, InputError
from alround.filesystem import http
from alround.geometry.polygons import Geometry
from alround.labels.formats.label_studio_writer import (
    MODEL_VERSION,
    Controls,
    adapt_task,
    add_classes,
    build_config,
    find_controls,
)
from alround_specs.launch import TOKEN_VARIABLE
from alround_specs.round import LabelStudio as LabelStudioSettings

UPLOADS_PER_REQUEST = 20
TASKS_PER_REQUEST = 200
PAGE_SIZE = 1000
TIMEOUT_SECONDS = 600

Json = dict[str, Any]


@dataclass
class LabelStudioClient:
    """Accesses the project named `title` on the server at `url`."""

    url: str
    title: str
    _auth_headers: dict[str, str] | None = field(default=None, init=False, repr=False)

    @classmethod
    def from_settings(
        cls, settings: LabelStudioSettings, default_title: str
    ) -> "LabelStudioClient":
        """Return a client. `default_title` is padded or truncated to 3 to 50 characters."""
        # A URL copied from a browser includes the path of the open page.
        url = re.sub(r"/projects(/.*)?$", "", settings.url.rstrip("/"))
        return cls(url, settings.project or f"{default_title:_<3.50}")

    def __str__(self) -> str:
        # Projects store this as the label source's name, so it must not change.
        return f"Label Studio project '{self.title}' at {self.url}"

    def export_tasks(self) -> bytes | None:
        """Return all the tasks as JSON, or None if there is no such project."""
        project = self._find_project()
        if not project:
            return None
        path = f"projects/{project['id']}/export"
        # With unannotated tasks, so that deleting a task's only annotation is visible.
        params = {"exportType": "JSON", "download_all_tasks": "true"}
        return self._request_bytes("GET", path, params=params)

    def push_tasks(
        self,
        tasks: list[Json],
        classes: list[str],
        read_png: Callable[[str], bytes] | None,
        geometry: Geometry = "box",
    ) -> tuple[str, int]:
        """Add the tasks that the project lacks, and return its URL and the count of added tasks.

        `read_png` takes a tile id. If it is None, no image is uploaded.
        """
        controls = find_controls(geometry, tasks)
        project = self._find_project() or self._create_project(classes, controls)
        project_path = f"projects/{project['id']}"
        config = add_classes(project["label_config"], classes, str(self), controls)
        existing_keys = set(map(_get_task_key, self._iter_task_data(project["id"])))
        new_tasks = [task for task in tasks if _get_task_key(task["data"]) not in existing_keys]
        if config != project["label_config"]:
            self._request_json("PATCH", f"{project_path}/", json={"label_config": config})

        tile_ids = [task["data"]["tile_id"] for task in new_tasks]
        image_urls = self._upload_images(project_path, tile_ids, read_png) if read_png else {}
        adapted_tasks = [
            adapt_task(task, config, image_urls.get(tile_id))
            for task, tile_id in zip(new_tasks, tile_ids, strict=True)
        ]
        for start in range(0, len(adapted_tasks), TASKS_PER_REQUEST):
            batch = adapted_tasks[start : start + TASKS_PER_REQUEST]
            self._request_json("POST", f"{project_path}/import", json=batch)

        # The labelling stream shows only predictions that have the project's model version.
        if any(task["predictions"] for task in tasks):
            settings = {"model_version": MODEL_VERSION, "show_collab_predictions": True}
            self._request_json("PATCH", f"{project_path}/", json=settings)
        return f"{self.url}/{project_path}", len(new_tasks)

    def _find_project(self) -> Json | None:
        query = {"title": self.title, "page_size": PAGE_SIZE}
        results = self._request_json("GET", "projects/", params=query)["results"]
        projects = [project for project in results if project["title"] == self.title]
        if len(projects) > 1:
            raise InputError(
                f"{self}: {len(projects)} projects have that title. Rename all but one."
            )
        return projects[0] if projects else None

    def _create_project(self, classes: list[str], controls: Controls) -> Any:
        settings = {"title": self.title, "label_config": build_config(classes, controls)}
        return self._request_json("POST", "projects/", json=settings)

    def _iter_task_data(self, project_id: int) -> Iterator[Json]:
        query = {"project": project_id, "page_size": PAGE_SIZE, "include": "id,data"}
        page_number = 1
        received_count = 0
        while True:
            response = self._request_json("GET", "tasks/", params=query | {"page": page_number})
            yield from (task["data"] for task in response["tasks"])
            received_count += len(response["tasks"])
            if not response["tasks"] or received_count >= response["total"]:
                return
            page_number += 1

    def _upload_images(
        self, project_path: str, tile_ids: list[str], read_png: Callable[[str], bytes]
    ) -> dict[str, str]:
        """Upload the tiles that the server lacks, and return each image's URL by tile id."""
        missing_ids = sorted(set(tile_ids) - self._fetch_image_urls(project_path).keys())
        for start in range(0, len(missing_ids), UPLOADS_PER_REQUEST):
            files = {
                tile_id: (f"{tile_id}.png", read_png(tile_id))
                for tile_id in missing_ids[start : start + UPLOADS_PER_REQUEST]
            }
            query = {"commit_to_project": "false"}
            self._request_json("POST", f"{project_path}/import", params=query, files=files)
        return self._fetch_image_urls(project_path)

    def _fetch_image_urls(self, project_path: str) -> dict[str, str]:
        uploads = self._request_json("GET", f"{project_path}/file-uploads", params={"all": "true"})
        return {
            tile_id_match[0]: f"/data/{upload['file']}"
            for upload in uploads
            if (tile_id_match := re.search(TILE_ID_PATTERN, upload["file"]))
        }

    def _request_json(self, method: str, path: str, **options: Any) -> Any:
        try:
            return json.loads(self._request_bytes(method, path, **options))
        except ValueError:
            raise InputError(
                f"{self.url}: the response to {method} /api/{path} is not JSON. "
                "Check that this is a Label Studio server."
            ) from None

    def _request_bytes(self, method: str, path: str, **options: Any) -> bytes:
        # A POST that timed out may have succeeded, so it is repeated only by another push.
        options |= {"retry": method != "POST", "timeout": TIMEOUT_SECONDS}
        try:
            return self._fetch_authenticated(f"{self.url}/api/{path}", method, options)
        except http.HttpStatusError as error:
            if error.status in (401, 403):
                raise InputError(
                    f"{self}: refused the token in {TOKEN_VARIABLE} (HTTP {error.status})."
                ) from None
            error_type = InputError if error.status == 404 else AlroundError
            raise error_type(f"{error}: {error.content.decode(errors='replace')}") from None

    def _fetch_authenticated(self, url: str, method: str, options: dict[str, Any]) -> bytes:
        self._auth_headers = self._auth_headers or self._fetch_auth_headers()
        try:
            return http.fetch(url, method, headers=self._auth_headers, **options).content
        except http.HttpStatusError as error:
            if error.status != 401:
                raise
        # An access token expires within minutes.
        self._auth_headers = self._fetch_auth_headers()
        return http.fetch(url, method, headers=self._auth_headers, **options).content

    def _fetch_auth_headers(self) -> dict[str, str]:
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not re.fullmatch(r"[\w.-]+", token, re.ASCII):
            raise InputError(
                f"{self}: set {TOKEN_VARIABLE} to an access token from its Account page. "
                "On Kubernetes, name a Secret in labelStudio.tokenSecret."
            )
        if "." not in token:  # a legacy token, and not a JWT
            return {"Authorization": f"Token {token}"}
        response = http.fetch(f"{self.url}/api/token/refresh/", "POST", json={"refresh": token})
        return {"Authorization": f"Bearer {json.loads(response.content)['access']}"}


def _get_task_key(task_data: Json) -> tuple[str | None, str | None]:
    return task_data.get("round"), task_data.get("tile_id")
