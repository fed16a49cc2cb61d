"""Fetches a label source's files from a path, directory, glob or zip archive."""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from alround.errors import InputError, StorageError
from alround.filesystem.location import MAX_CONCURRENT_REQUESTS, Location
from alround.labels.formats.names_files import (
    MAX_NAMES_FILE_BYTES,
    STANDARD_NAMES,
    has_names_file_name,
    is_names_file,
)

MAX_FILE_BYTES = 2 << 30

_ZIP_MAGIC = b"PK\3\4"
_GIS_METADATA_ENDINGS = (".aux.xml", ".shp.xml")
_HIDDEN_OR_DIRECTORY = re.compile(r"(^|/)(\.|__MACOSX)|/$")


class _Suffixes(NamedTuple):
    labels: set[str]
    sidecars: dict[str, tuple[str, ...]]  # by the suffix of their label file
    fetched: set[str]
    indexed: set[str]  # of formats that need a names file


class LabelFileSet(NamedTuple):
    """The content of a source's files, by path under `root`. A zip counts as a directory."""

    root: str  # for messages
    contents: Mapping[str, bytes]
    names_files: Mapping[str, bytes]  # class names, which may be in a parent of `root`

    def list_label_paths(self) -> list[str]:
        """Return the paths that may hold labels. A source's only file may have any suffix."""
        is_single_file = len(self.contents) == 1
        return [
            path
            for path in self.contents
            if path not in self.names_files
            and (is_single_file or get_suffix(path) in _collect_suffixes().labels)
        ]

    def find_names_files(self, label_path: str, *, only_standard: bool = False) -> list[str]:
        """Return the nearest directory's first standard names file, or else all its others."""
        directories = [posixpath.dirname(label_path)]
        while directories[-1].strip("/"):
            directories.append(posixpath.dirname(directories[-1]))
        paths_by_directory = _group_by_directory(tuple(self.names_files))
        for directory in *directories, "..", "../..":
            paths = paths_by_directory.get(directory, [])
            for file_name in STANDARD_NAMES if paths else ():
                if (path := posixpath.join(directory, file_name)) in paths:
                    return [path]
            if paths and not only_standard:
                return paths
        return []

    def format_path(self, path: str) -> str:
        """Return `path` with the root before it."""
        return f"{self.root}/{path}"


def get_suffix(path: str) -> str:
    """Return the suffix in lower case, with its dot."""
    return posixpath.splitext(path)[1].lower()


def fetch_label_files(source: Location) -> LabelFileSet:
    """Return the label files that `source` matches, with their sidecar and class names files."""
    root, paths = _select_paths(source)
    contents: dict[str, bytes] = {}
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as thread_pool:
        # Passing a small local file between threads takes longer than reading it.
        map_paths = thread_pool.map if root.is_remote else map
        downloads = map_paths(lambda path: (root / path).read(), paths)
        for path, content in zip(paths, downloads, strict=True):
            if content.startswith(_ZIP_MAGIC) and get_suffix(path) in ("", ".zip"):
                contents |= _extract_zip(root, path, content)
            else:
                contents[path] = content

    names_files = {
        path: content for path, content in contents.items() if is_names_file(path, content)
    }
    has_standard_name = any(posixpath.basename(path) in STANDARD_NAMES for path in names_files)
    if not has_standard_name and _collect_suffixes().indexed & set(map(get_suffix, contents)):
        names_files |= _fetch_outer_names_files(root)
    return LabelFileSet(str(root), contents, names_files)


@lru_cache(maxsize=1)  # each label file of a source needs the same result
def _group_by_directory(paths: tuple[str, ...]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(posixpath.dirname(path), []).append(path)
    return groups


@cache
def _collect_suffixes() -> _Suffixes:
    from alround.labels.formats.readers import LABEL_FORMATS  # the formats import this module

    suffixes = _Suffixes({".zip"}, {}, set(), set())
    for label_format in LABEL_FORMATS:
        suffixes.labels.update(label_format.suffixes)
        suffixes.sidecars.update(label_format.sidecar_suffixes)
        suffixes.indexed.update(label_format.suffixes if label_format.has_class_indices else ())
    suffixes.fetched.update(suffixes.labels, *suffixes.sidecars.values())
    return suffixes


def _should_fetch(path: str) -> bool:
    is_candidate = get_suffix(path) in _collect_suffixes().fetched or has_names_file_name(path)
    return is_candidate and not path.endswith(_GIS_METADATA_ENDINGS)


def _select_paths(source: Location) -> tuple[Location, list[str]]:
    root, matched_files, listed_files = source.match_files()
    files = [
        file for file in matched_files if root / file.name == source or _should_fetch(file.name)
    ]
    sidecars = {
        (posixpath.splitext(file.name)[0], suffix)
        for file in files
        for suffix in _collect_suffixes().sidecars.get(get_suffix(file.name), ())
    }
    files += [
        file
        for file in (listed_files if sidecars else ())
        if (posixpath.splitext(file.name)[0], get_suffix(file.name)) in sidecars
    ]
    for file in files:
        if file.size > MAX_FILE_BYTES:
            raise InputError(
                f"{root / file.name}: is {file.size:,} bytes, over the 2 GiB limit for a label "
                "file. Split it."
            )
    return root, list(dict.fromkeys(file.name for file in files))


def _fetch_outer_names_files(root: Location) -> dict[str, bytes]:
    """Return the names files of `root` and two parents, up to the first with a standard name."""
    names_files: dict[str, bytes] = {}
    for prefix, directory in ("", root), ("../", root.parent), ("../../", root.parent.parent):
        if directory.uri.count("/") <= 1:
            continue
        if file_names := [name for name in STANDARD_NAMES if (directory / name).is_file()]:
            return names_files | {prefix + name: (directory / name).read() for name in file_names}
        with suppress(StorageError):  # a policy may allow listing only the source
            file_names = [
                file.name
                for file in directory.list_files(depth=1)
                if has_names_file_name(file.name) and file.size <= MAX_NAMES_FILE_BYTES
            ]
        for name in file_names:
            if is_names_file(name, content := (directory / name).read()):
                names_files[prefix + name] = content
    return names_files


def _extract_zip(root: Location, path: str, content: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [
                member
                for member in archive.infolist()
                if _should_fetch(member.filename)
                and not _HIDDEN_OR_DIRECTORY.search(member.filename)
            ]
            byte_count = sum(member.file_size for member in members)
            if byte_count > MAX_FILE_BYTES:
                raise InputError(
                    f"{root / path}: contains {byte_count:,} bytes of labels, over the 2 GiB "
                    "limit. Split it."
                )
            return {f"{path}/{member.filename}": archive.read(member) for member in members}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, EOFError, OSError) as error:
        raise InputError(f"{root / path}: cannot be unzipped: {error}") from None
