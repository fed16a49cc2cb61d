"""What the benchmarks on NWPU VHR-10 share: options, annotations, archives and rounds."""

import argparse
import json
import logging
import platform
from pathlib import Path
from typing import Any

from alround.executor.interface import Executor
from alround.workflows.context import RoundContext
from alround_specs.round import Spec

DEFAULT_CACHE = Path.home() / ".cache/alround/benchmarks/cache"


def parse_options(description: str, **defaults: Any) -> argparse.Namespace:
    """Return the command line's `data` and `--cache`, and an option for each of `defaults`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a directory with images/ and annotations.json")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE)
    for name, default in defaults.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    logging.basicConfig(format="%(message)s")
    print(f"{description} ({platform.machine()}, Python {platform.python_version()})")
    return parser.parse_args()


def load_annotations(data_directory: Path) -> dict[str, Any]:
    """Return the ground truth as a COCO document."""
    return json.loads((data_directory / "annotations.json").read_text())


def load_image_names(data_directory: Path) -> list[str]:
    """Return the sorted file names of the annotated images."""
    return sorted(image["file_name"] for image in load_annotations(data_directory)["images"])


def link_images(data_directory: Path, names: list[str], archive_directory: Path) -> None:
    """Add images to an archive. A link has its target's fingerprint, so cached tiles are reused."""
    archive_directory.mkdir(exist_ok=True)
    for name in names:
        (archive_directory / name).symlink_to((data_directory / "images" / name).resolve())


def create_context(
    executor: Executor, base_directory: Path, archive: Path | dict[str, Any], **fields: Any
) -> RoundContext:
    """Return a round that selects no tiles. `fields` are those of the spec.

    `archive` is either spec.archive, or a directory in which each image is one tile.
    """
    if isinstance(archive, Path):
        archive = {"uri": str(archive), "tileSize": 2048}
    spec = {"project": "project", "archive": archive, "budget": {"tiles": 0}, **fields}
    return RoundContext("benchmark", Spec.model_validate(spec), base_directory, executor)
