"""The directories of a cache. docs/storage.md describes their contents."""

import re
from collections import defaultdict
from dataclasses import dataclass

from alround.core.scenes import RasterProfile
from alround.filesystem.location import FileInfo, Location
from alround.geometry.raster_header import RasterHeader
from alround.store.scene_cache import HeaderCache, SceneCache

TOP_DIRECTORIES = ("tiles", "detections", "merged", "scenes", "training", "simulations")
# A cache may share a bucket with unrelated files.
PART_PATTERN = re.compile(r"[a-z]+/[0-9a-f]{20}(?=/|\.safetensors$)")


@dataclass(frozen=True)
class Cache:
    root: Location
    archive: Location  # whose scene metadata is used

    @property
    def simulation_directory(self) -> Location:
        return self.root / "simulations"

    def get_tile_directory(self, config_key: str) -> Location:
        return self.root / "tiles" / config_key

    def get_detection_directory(self, detector_file: str) -> Location:
        return self.root / "detections" / detector_file.removesuffix(".safetensors")

    def get_chunk_directory(self, config_key: str) -> Location:
        return self.root / "merged" / config_key

    def get_checkpoint_location(self, detector_file: str) -> Location:
        return self.root / "training" / detector_file

    def open_header_cache(self) -> SceneCache[RasterHeader]:
        return HeaderCache(self.root / "scenes", self.archive, RasterHeader, "Header")

    def open_profile_cache(self) -> SceneCache[RasterProfile]:
        return SceneCache(self.root / "scenes", self.archive, RasterProfile, "Raster")

    def open_digest_cache(self) -> SceneCache[str]:
        return SceneCache(self.root / "scenes", self.archive, str, "Digest")

    def list_parts(self) -> dict[str, list[FileInfo]]:
        """Return the files of each part that can be pruned. Names are relative to `root`."""
        files_by_part = defaultdict(list)
        for directory in TOP_DIRECTORIES:
            for file in (self.root / directory).list_files():
                path = f"{directory}/{file.name}"
                if match := PART_PATTERN.match(path):
                    files_by_part[match[0]].append(file._replace(name=path))
        return dict(files_by_part)
