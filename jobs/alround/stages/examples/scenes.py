"""Finds the scene of each example: in the archive, in its source's `images`, or beside its file."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from alround.core.bands import RASTER_SUFFIXES
from alround.core.catalogue import Catalogue
from alround.core.log import LogEntry
from alround.core.scenes import Scene
from alround.errors import InputError, SpecFieldError
from alround.filesystem.location import Location
from alround.geometry.windows import TileView
from alround.labels.classes import ClassNames
from alround.labels.example_matching import (
    Example,
    convert_geographic_image,
    convert_named_image,
    resolve_class_names,
)
from alround.labels.formats.examples import read_example_images
from alround.labels.formats.shapes import ParsedImage
from alround.labels.name_resolver import ImageNameResolver
from alround_specs.round import ExampleSource

MAX_EXAMPLES = 1000
# Where data sets keep images, relative to the directory of their label files or to its parent.
IMAGE_DIRECTORIES = ("images", "JPEGImages")
# `archive.bands` describes a sensor, and these formats are rendered already.
RENDERED_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")


@dataclass(frozen=True)
class ExampleLocator:
    catalogue: Catalogue
    archive: Location
    log: list[LogEntry]
    class_names: ClassNames
    base_directory: Path
    load_catalogue: Callable[[Location], Catalogue]  # of imagery other than the archive

    def read_examples(self, source: ExampleSource) -> list[Example]:
        """Return the source's examples. A scene outside the archive is named by its URI."""
        location = Location.parse(source.uri, self.base_directory)
        images = read_example_images(source, location, self.class_names.listed)
        try:
            if (example_count := sum(len(image.classes) for image in images)) > MAX_EXAMPLES:
                raise ValueError(
                    f"has {example_count:,} examples, over the limit of {MAX_EXAMPLES:,}. Keep the "
                    "most typical, or list completely labelled images in spec.labels"
                )
            resolve_class_names(images, self.class_names)
            examples = list(self._iter_examples(source, images))
        except ValueError as error:
            raise InputError(f"{location}: {error}.") from None
        if not source.images:
            return examples
        return [example._replace(scene=_to_outside_scene(example.scene)) for example in examples]

    def _iter_examples(
        self, source: ExampleSource, images: Sequence[ParsedImage]
    ) -> Iterator[Example]:
        catalogue, log = self.catalogue, self.log
        if source.images:
            catalogue, log = (
                self._load_images(Location.parse(source.images, self.base_directory)),
                [],
            )
        resolver = ImageNameResolver(catalogue, log, lambda: (image.name for image in images))
        list_files = cache(lambda directory: directory.list_files(depth=1))
        for image in images:
            if image.geographic_shapes is not None:
                yield from convert_geographic_image(image, catalogue.grid, source.scenes)
                continue
            matches = resolver.find_matches(image.name, image.path_hints)
            if len(matches) > 1:
                raise ValueError(f"{image.name} matches several scenes. Use the path of one")
            if matches and matches[0].view and matches[0].scene in resolver.scenes:
                yield from convert_named_image(
                    image, resolver.scenes[matches[0].scene], matches[0].view
                )
                continue
            files = (
                directory / file.name
                for directory in ([] if source.images else self._list_directories(image))
                for file in list_files(directory)
                if _is_image_file(file.name, image.name)
            )
            if (file_location := next(files, None)) is None:
                raise ValueError(
                    f"found no readable image {image.name}. Put it in the archive or beside the "
                    "file, or set spec.examples[].images to its directory"
                )
            scene = _to_outside_scene(self._load_images(file_location).grid.scenes[0])
            yield from convert_named_image(image, scene, TileView.from_window(scene.window))

    def _load_images(self, location: Location) -> Catalogue:
        try:
            return self.load_catalogue(location)
        except SpecFieldError as error:
            cause = re.sub(r"^spec\.archive(\.uri)?: ", "", str(error))
            raise SpecFieldError(f"spec.examples: the images at {location}: {cause}") from None

    def _list_directories(self, image: ParsedImage) -> list[Location]:
        """Return where the image's file may be. A filter may have excluded it from the archive."""
        assert image.path_hints
        label_file = Location(image.path_hints.source) / image.path_hints.path
        label_directory = label_file.parent
        directories = []
        for document in label_file, self.archive / "_":
            with suppress(ValueError):
                directories.append(document.resolve_href(image.name).parent)
        directories.append(label_directory)
        before, separator, after = f"{label_directory.uri}/".rpartition("/labels/")
        if separator:  # YOLO's layout
            directories.append(Location(f"{before}/images/{after}".rstrip("/")))
        for name in IMAGE_DIRECTORIES:
            directories += [label_directory / name, label_directory.parent / name]
        return [each for each in directories if not each.is_web and each.is_directory()]


def _is_image_file(file_name: str, image_name: str) -> bool:
    """Text formats name an image without its suffix."""
    stem, suffix = posixpath.splitext(file_name)
    base_name = re.split(r"[/\\]", image_name)[-1]
    return suffix.lower() in RASTER_SUFFIXES and base_name in (file_name, stem)


def _to_outside_scene(scene: Scene) -> Scene:
    asset = scene.source.assets[0]
    bands = None if asset.suffix in RENDERED_SUFFIXES else scene.source.bands
    return replace(scene, source=replace(scene.source, name=str(asset), bands=bands))
