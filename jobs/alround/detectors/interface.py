"""What a round requires of a detector. Register a new one in registry.py."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from alround.arrays import Array
from alround.compute.runner import LoadedTile
from alround.compute.tile_set import TileFilter, TileSet
from alround.core.log import LogEntry
from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.geometry.polygons import Geometry
from alround.labels.classes import ClassNames

FOLD_COUNT = 3
MAX_TILES_PER_FOLD = 200


class TileLabels(NamedTuple):
    """In tile pixels."""

    boxes: Instances
    ignored_xyxy: Array  # (M, 4): crowds, and objects that are mostly outside the tile
    searched_mask: Array  # (class_count,): the tile is a negative only for these classes


class ExampleTiles(NamedTuple):
    """Tiles in which only some objects are known. They need not be in the archive."""

    tiles: TileSet
    objects: dict[int, Instances]  # by tile index, in tile pixels

    def to_labels(self, class_count: int) -> dict[int, TileLabels]:
        """Return labels that give no negative."""
        searched_mask = np.zeros(class_count, bool)
        return {
            index: TileLabels(
                objects, np.array([self.tiles.table.get_view(index).xyxy]), searched_mask
            )
            for index, objects in self.objects.items()
        }


def list_example_classes(examples: Sequence[ExampleTiles]) -> list[int]:
    """Return the increasing indices of the classes that have an example."""
    parts = [objects for group in examples for objects in group.objects.values()]
    return list(np.unique(Instances.concatenate(parts).classes).tolist())


class TrainingData(NamedTuple):
    """What a detector may learn from. None of it lies in the holdout area."""

    labels: dict[int, TileLabels]  # by tile index, in a seeded order
    classes: list[str]
    class_names: ClassNames  # resolves aliases
    unlabelled_indices: Array  # tiles that have proposals, in a seeded order
    log: list[LogEntry]
    geometry: Geometry = "box"  # `labels` have no more detail than this
    examples: Sequence[ExampleTiles] = ()

    def compute_presence_mask(self) -> Array:
        """Return (labelled tiles, classes): whether the tile has an object of the class."""
        mask = np.zeros((len(self.labels), len(self.classes)), bool)
        for row, labels in zip(mask, self.labels.values(), strict=True):
            row[labels.boxes.classes] = True
        return mask


class Predictor(Protocol):
    """Picklable. Every task receives it, so large state belongs in NumPy arrays."""

    def predict(self, batch: Sequence[LoadedTile[object]]) -> list[Instances]:
        """Return each tile's detections in tile pixels, most confident first."""


class ArchiveScope(NamedTuple):
    """Tiles of the entire archive, whether or not they are loaded."""

    work_directory: Location
    tile_filter: TileFilter | None = None  # by default, every usable tile


# The tiles that a predictor must cover: indices of loaded tiles, or a part of the archive.
Scope = Sequence[int] | ArchiveScope


class PreparedPredictor(NamedTuple):
    predictor: Predictor
    tiles: TileSet  # without any scene that the detector could not read


class Fold(NamedTuple):
    """Labelled tiles, and a predictor that was not trained on them."""

    predictor: Predictor
    tiles: TileSet
    tile_indices: list[int]


class FitResult(NamedTuple):
    file: str  # under the project's detectors/
    folds: list[Fold]
    notes: Sequence[str] = ()
    geometry: Geometry | None = None  # of its own detections, if labels did not decide it


class Detector(Protocol):
    def fit(self, tiles: TileSet, data: TrainingData) -> FitResult | None:
        """Train and store a detector. Return None if `data` has too few objects."""

    def prepare_predictor(self, file: str, tiles: TileSet, scope: Scope) -> PreparedPredictor:
        """Return a predictor for the tiles of `scope`, from a stored detector."""


def build_folds(
    detector: Detector, file: str, tiles: TileSet, tile_indices: Sequence[int]
) -> list[Fold]:
    """Return folds of `tile_indices`, for a stored detector that was trained on none of them."""
    tile_indices = tile_indices[: FOLD_COUNT * MAX_TILES_PER_FOLD]
    predictor, tiles = detector.prepare_predictor(file, tiles, tile_indices)
    usable_indices = tiles.filter_usable(tile_indices)
    return [
        Fold(predictor, tiles, usable_indices[start::FOLD_COUNT])
        for start in range(min(FOLD_COUNT, len(usable_indices)))
    ]
