"""The backend for local paths."""

import os
import uuid
from pathlib import Path
from typing import Any

import fsspec

from alround.filesystem.backend import FsspecBackend


class LocalBackend(FsspecBackend):
    error_types = (OSError,)

    def get_filesystem(self, uri: str) -> Any:
        return fsspec.filesystem("file")

    def write_file(self, uri: str, content: bytes, *, overwrite: bool) -> None:
        path = Path(uri)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with temporary_path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if overwrite:
                temporary_path.replace(path)
            else:
                os.link(temporary_path, path)  # unlike a rename, fails if `path` exists
        finally:
            temporary_path.unlink(missing_ok=True)

    def _resolve_links(self, path: str) -> str:
        return os.path.realpath(path)
