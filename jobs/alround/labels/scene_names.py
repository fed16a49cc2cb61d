"""Finds the scenes that an image name can refer to, in time independent of the archive's size."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from alround.core.bands import RASTER_SUFFIXES

# Data sets keep images and labels in directories of these names, so they identify no scene.
LAYOUT_DIRECTORIES = frozenset(
    ["annotations", "data", "imagery", "images", "img", "jpegimages", "labels", "labeltxt"]
)


class PathHints(NamedTuple):
    """Where a label file is, which distinguishes scenes that share a file name."""

    path: str = ""  # under its source
    source: str = ""
    subset: str = ""


class SceneNameIndex:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._archive_directories: set[str] = set()
        # Each key starts with a scene's file name, or with its stem.
        self._by_path: dict[tuple[str, ...], set[str]] = defaultdict(set)
        self._by_ending: dict[tuple[str, ...], set[str]] = defaultdict(set)
        self._by_directory: dict[tuple[str, str], set[str]] = defaultdict(set)
        for name in self._names:
            *directories, file_name = _split_path(name)
            self._archive_directories.update(directories)
            for key in {file_name, _strip_raster_suffix(file_name)}:
                self._by_path[key, *directories].add(name)
                for start in range(len(directories) + 1):
                    self._by_ending[key, *directories[start:]].add(name)
                for directory in directories:
                    self._by_directory[key, directory].add(name)
        self._archive_directories -= LAYOUT_DIRECTORIES

    def find_scenes(self, name: str, hints: PathHints | None = None) -> set[str]:
        """Return the best matches, which must not be modified. Several mean an ambiguous name."""
        hints = hints or PathHints()
        *directories, key = _split_path(name)
        if directories and name in self._names:
            return {name}
        if (key,) not in self._by_ending:
            # A tool may have been given a JPEG of a TIFF, and a text format gives no suffix.
            key = _strip_raster_suffix(key)
        scenes = self._match_directories(key, directories)
        if not (directories and scenes):
            # Only a scene at the archive's root can match a name whose directories are unknown.
            scenes = (self._by_path if directories else self._by_ending).get((key,), set())
            scenes = self._exclude_contradictions(key, scenes, directories, hints)
        for word in [hints.subset.casefold(), *re.split(r"[/_.]", hints.path.casefold())]:
            if len(scenes) > 1:
                scenes = scenes & self._by_directory.get((key, word), set()) or scenes
        return {name} if name in scenes else scenes

    def _match_directories(self, key: str, directories: list[str]) -> set[str]:
        """One path must end with the other, so that 2019/a.tif never matches 2020/a.tif."""
        if scenes := self._by_ending.get((key, *directories)):
            return scenes
        for start in range(1, len(directories)):
            if scenes := self._by_path.get((key, *directories[start:])):
                return scenes
        return set()

    def _exclude_contradictions(
        self, key: str, scenes: set[str], name_directories: list[str], hints: PathHints
    ) -> set[str]:
        """Keep the scenes that are in each of the archive's directories that the label is in."""
        directories = [*name_directories, *_split_path(hints.path)[:-1]]
        directories += _split_path(hints.source)[-2:]
        required = self._archive_directories.intersection(directories)
        groups = [self._by_directory.get((key, directory), set()) for directory in required]
        for group in sorted(groups, key=len):
            scenes = scenes & group
        # labels/2019/ contradicts imagery/2020/, even if the archive has no 2019.
        series = {_get_series(name) for name in set(directories) - required} - {None}
        if series and len(scenes) == 1:
            (scene,) = scenes
            if series & {_get_series(name) for name in set(_split_path(scene)[:-1]) - required}:
                return set()
        return scenes


@lru_cache(maxsize=1024)  # every label file of a source has the source's directories
def _get_series(directory: str) -> str | None:
    """Return what directories such as 2019 and 2020, or site-a and site-b, have in common."""
    if directory.isdecimal():
        return "#" * len(directory)
    series = re.sub(r"\d+|(?<=[-_ ])[a-z]$", "#", directory)
    return series if series != directory else None


def _split_path(path: str) -> list[str]:
    normalised_path = unicodedata.normalize("NFC", path.strip()).casefold()
    return [part for part in re.split(r"[/\\]", normalised_path) if part not in ("", ".")] or [""]


def _strip_raster_suffix(file_name: str) -> str:
    stem, suffix = posixpath.splitext(file_name)
    return stem if suffix in RASTER_SUFFIXES else file_name
