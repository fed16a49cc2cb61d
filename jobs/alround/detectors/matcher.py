"""Fits a `Matcher` on a worker. It is also a project's detector while it has only examples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from alround.compute.runner import LoadedTile, Runner, iter_batches
from alround.compute.tile_set import TilePartition, TileSet
from alround.core.log import get_assignments
from alround.detectors.interface import (
    FitResult,
    PreparedPredictor,
    Scope,
    TileLabels,
    TrainingData,
)
from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.selection.matcher import Matcher, compute_overlap_mask
from alround.selection.matcher_training import KnownObjects, Whitening, fit_matcher
from alround.selection.search import SEARCH_REASON
from alround.selection.tile_state import compute_assigned_mask
from alround.store.detectors import read_detector, write_detector

Payload = TypeVar("Payload")
Result = TypeVar("Result")

BACKGROUND_TILE_COUNT = 96
# These bound a worker's memory: for labelled tiles with an object of a searched class, and others.
MAX_POSITIVE_TILES, MAX_OTHER_TILES = 128, 128
# An example has a proposal, but one under a very small box is larger than the box.
MIN_EXAMPLE_IOU = 0.01


class FittedMatcher(NamedTuple):
    matcher: Matcher
    whitening: Whitening


def train_matcher(
    tiles: TileSet, data: TrainingData, class_indices: Sequence[int], runner: Runner
) -> FittedMatcher | None:
    """Return a matcher of those `class_indices` that have a known object, or None if none has."""
    labelled_indices = _select_labelled_tiles(tiles, data, class_indices)
    background_indices = data.unlabelled_indices[:BACKGROUND_TILE_COUNT].tolist()
    inputs = _FittingInputs(
        _TileInputs.build(tiles, dict.fromkeys(background_indices)),
        _TileInputs.build(tiles, {index: data.labels[index] for index in labelled_indices}),
        [_TileInputs.build(*group) for group in data.examples],
        class_indices,
    )
    tile_count = len(background_indices) + len(labelled_indices)
    # A worker has one thread, which makes rounding reproducible.
    (fitted,) = runner.map_inputs("matcher", _fit_on_worker, [inputs], [tile_count])
    return fitted


@dataclass(frozen=True)
class MatcherDetector:
    directory: Location  # of stored detectors
    runner: Runner

    def fit(self, tiles: TileSet, data: TrainingData) -> FitResult | None:
        file = self.fit_classes(tiles, data, range(len(data.classes)))
        return FitResult(file, []) if file else None

    def fit_classes(self, tiles: TileSet, data: TrainingData, class_indices: Sequence[int]) -> str:
        """Store a matcher of those classes. Return its file name, or "" if none has an object."""
        fitted = train_matcher(tiles, data, class_indices, self.runner)
        return write_detector(self.directory, asdict(fitted.matcher)) if fitted else ""

    def prepare_predictor(self, file: str, tiles: TileSet, scope: Scope) -> PreparedPredictor:
        matcher = Matcher(**read_detector(self.directory / file))
        return PreparedPredictor(_MatcherPredictor(matcher), tiles)


def _select_labelled_tiles(
    tiles: TileSet, data: TrainingData, class_indices: Sequence[int]
) -> list[int]:
    """Tiles that search selected come first, since they have its false matches."""
    assignments = [a for a in get_assignments(data.log, "train") if a.reason == SEARCH_REASON]
    searched_mask = compute_assigned_mask(tiles.table, assignments)
    positive_indices: list[int] = []
    other_indices: list[int] = []
    for index in sorted(data.labels, key=lambda index: not searched_mask[index]):
        is_positive = np.isin(data.labels[index].boxes.classes, class_indices).any()
        (positive_indices if is_positive else other_indices).append(index)
    return positive_indices[:MAX_POSITIVE_TILES] + other_indices[:MAX_OTHER_TILES]


class _TileInputs(NamedTuple, Generic[Payload]):
    partition: TilePartition
    payloads: list[Payload]  # for each of its tiles

    @staticmethod
    def build(tiles: TileSet, payloads: Mapping[int, Result]) -> "_TileInputs[Result]":
        indices = sorted(payloads)
        partition = tiles.build_partition(tiles.table.numbers[np.array(indices, int)])
        return _TileInputs(partition, [payloads[index] for index in indices])

    def load_tiles(self, convert: Callable[[LoadedTile[Payload]], Result]) -> list[Result]:
        """Return results in tile order, so that the shards' layout cannot change any rounding."""
        batches = iter_batches(self.partition.load(), dict(enumerate(self.payloads)))
        results = {item.index: convert(item) for batch in batches for item in batch}
        return [results[index] for index in sorted(results)]


class _FittingInputs(NamedTuple):
    background: _TileInputs[None]
    labelled: _TileInputs[TileLabels]
    examples: list[_TileInputs[Instances]]
    class_indices: Sequence[int]


def _fit_on_worker(inputs: _FittingInputs) -> FittedMatcher | None:
    evidence = inputs.labelled.load_tiles(_convert_labelled_tile)
    evidence += [tile for part in inputs.examples for tile in part.load_tiles(_convert_examples)]
    if not evidence:
        return None
    background = inputs.background.load_tiles(lambda item: item.proposals)
    if len(background) < BACKGROUND_TILE_COUNT:  # a small archive
        background += [tile.proposals for tile in evidence]
    whitening = Whitening.fit(background)
    matcher = fit_matcher(evidence, inputs.class_indices, whitening)
    return FittedMatcher(matcher, whitening) if matcher else None


def _convert_labelled_tile(item: LoadedTile[TileLabels]) -> KnownObjects:
    objects, ignored_xyxy, searched_mask = item.payload
    return KnownObjects(
        item.proposals, objects, ignored_xyxy, np.flatnonzero(searched_mask).tolist()
    )


def _convert_examples(item: LoadedTile[Instances]) -> KnownObjects:
    """Nothing is known of the tile's other proposals, so they need no memory."""
    overlap_mask = compute_overlap_mask(item.proposals.xyxy, item.payload.xyxy).any(axis=1)
    proposals = item.proposals.take(np.flatnonzero(overlap_mask))
    return KnownObjects(proposals, item.payload, np.zeros((0, 4)), [], MIN_EXAMPLE_IOU)


@dataclass(frozen=True)
class _MatcherPredictor:
    matcher: Matcher

    def predict(self, batch: Sequence[LoadedTile[object]]) -> list[Instances]:
        return [self.matcher.detect(item.proposals) for item in batch]
