"""Trains a probe and its cross-validation folds on the workers, and loads a stored one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.compute.runner import LoadedTile, Runner
from alround.compute.tile_set import TileSet
from alround.detectors.interface import (
    FOLD_COUNT,
    MAX_TILES_PER_FOLD,
    FitResult,
    Fold,
    PreparedPredictor,
    Scope,
    TileLabels,
    TrainingData,
)
from alround.detectors.probe.box_coding import ROTATED, UPRIGHT, BoxCoder
from alround.detectors.probe.examples import Examples, build_examples, build_pseudo_examples
from alround.detectors.probe.head import Probe
from alround.detectors.probe.training import train_probe
from alround.evaluation.folds import split_into_folds
from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.store.detectors import read_detector, write_detector

# Bounds the driver's memory for any number of labelled tiles.
MAX_EXAMPLES = 100_000
# Self-training: a briefly trained teacher probe pseudo-labels a sample of the unlabelled tiles.
TEACHER_STEP_FRACTION = 0.5
MAX_PSEUDO_LABELLED_TILES = 400
MIN_PSEUDO_LABEL_CONFIDENCE = 0.4
PSEUDO_EXAMPLES_PER_TILE = 64
# Self-training gains less as labels grow, and is skipped above this many labelled tiles.
MAX_SELF_TRAINING_LABELLED_TILES = 200


class _TrainingSplit(NamedTuple):
    tile_indices: Array
    pseudo_examples: Sequence[Examples] = ()  # one for each unlabelled tile
    step_fraction: float = 1


@dataclass(frozen=True)
class ProbeDetector:
    directory: Location  # of stored detectors
    seed: int
    runner: Runner

    def fit(self, tiles: TileSet, data: TrainingData) -> FitResult | None:
        if not data.labels:
            return None
        labelled_indices = np.array(list(data.labels))
        # A polygon is the outline of the proposal under a rotated detection.
        coder: BoxCoder = UPRIGHT if data.geometry == "box" else ROTATED
        tiles = tiles.with_shapes(data.geometry)
        example_task = _ExampleTask(MAX_EXAMPLES // len(labelled_indices), self.seed, coder)
        examples = dict(self.runner.map_tiles("examples", example_task, tiles, data.labels))
        searched_masks = {index: labels.searched_mask for index, labels in data.labels.items()}
        # `spec.examples` give only positives. Every split has them, under negative indices.
        for group in data.examples:
            labels = group.to_labels(len(data.classes))
            group_tiles = group.tiles.with_shapes(data.geometry)
            results = dict(self.runner.map_tiles("examples", example_task, group_tiles, labels))
            for index in labels:
                key = len(data.labels) - len(examples) - 1
                examples[key], searched_masks[key] = results[index], labels[index].searched_mask
        training_task = _TrainingTask(examples, searched_masks, len(data.classes), self.seed)

        # The first split has every labelled tile, and gives the stored probe.
        splits, validation_sets = [_TrainingSplit(labelled_indices)], []
        for validation, training in split_into_folds(
            tiles.table.take(labelled_indices), FOLD_COUNT
        ):
            splits.append(_TrainingSplit(labelled_indices[training]))
            validation_sets.append(labelled_indices[validation][:MAX_TILES_PER_FOLD].tolist())
        unlabelled_indices = data.unlabelled_indices[:MAX_PSEUDO_LABELLED_TILES].tolist()
        if unlabelled_indices and len(labelled_indices) <= MAX_SELF_TRAINING_LABELLED_TILES:
            splits = self._add_pseudo_examples(
                splits, training_task, tiles, unlabelled_indices, coder
            )

        # On the workers: in parallel, and each on one thread, which makes rounding reproducible.
        probe, *fold_probes = self.runner.executor.map(training_task, splits)
        if probe is None:
            return None
        folds = [
            Fold(_ProbePredictor(fold_probe), tiles, validation_indices)
            for fold_probe, validation_indices in zip(fold_probes, validation_sets, strict=True)
            if fold_probe
        ]
        return FitResult(write_detector(self.directory, asdict(probe)), folds)

    def prepare_predictor(self, file: str, tiles: TileSet, scope: Scope) -> PreparedPredictor:
        probe = Probe(**read_detector(self.directory / file))
        tiles = tiles.with_shapes("box" if probe.coder is UPRIGHT else "rotated")
        return PreparedPredictor(_ProbePredictor(probe), tiles)

    def _add_pseudo_examples(
        self,
        splits: list[_TrainingSplit],
        training_task: "_TrainingTask",
        tiles: TileSet,
        unlabelled_indices: list[int],
        coder: BoxCoder,
    ) -> list[_TrainingSplit]:
        """Each split has its own teacher, so that its validation labels cannot leak into it."""
        teacher_splits = (split._replace(step_fraction=TEACHER_STEP_FRACTION) for split in splits)
        teachers = list(self.runner.executor.map(training_task, teacher_splits))
        task = _PseudoLabelTask(teachers, self.seed, coder)
        payloads = dict.fromkeys(unlabelled_indices)
        by_tile = dict(self.runner.map_tiles("pseudo-label", task, tiles, payloads))
        by_split = zip(*(by_tile[index] for index in unlabelled_indices), strict=True)
        return [
            split._replace(pseudo_examples=pseudo_examples)
            for split, pseudo_examples in zip(splits, by_split, strict=True)
        ]


@dataclass(frozen=True)
class _ProbePredictor:
    probe: Probe

    def predict(self, batch: Sequence[LoadedTile[object]]) -> list[Instances]:
        return [self.probe.detect(item.tile, item.proposals) for item in batch]


@dataclass(frozen=True)
class _ExampleTask:
    max_examples_per_tile: int
    seed: int
    coder: BoxCoder

    def __call__(self, batch: Sequence[LoadedTile[TileLabels]]) -> list[Examples]:
        return [
            build_examples(
                item.proposals,
                item.payload.boxes,
                item.payload.ignored_xyxy,
                self.max_examples_per_tile,
                self.seed,
                self.coder,
            )
            for item in batch
        ]


@dataclass(frozen=True)
class _PseudoLabelTask:
    teachers: list[Probe | None]
    seed: int
    coder: BoxCoder

    def __call__(self, batch: Sequence[LoadedTile[object]]) -> list[list[Examples]]:
        return [list(self._iter_examples(item)) for item in batch]

    def _iter_examples(self, item: LoadedTile[object]) -> Iterator[Examples]:
        for teacher in self.teachers:
            if teacher:
                boxes = teacher.detect(item.tile, item.proposals, MIN_PSEUDO_LABEL_CONFIDENCE)
            else:
                boxes = Instances.concatenate()
            yield build_pseudo_examples(
                item.proposals, boxes, PSEUDO_EXAMPLES_PER_TILE, self.seed, self.coder
            )


@dataclass(frozen=True)
class _TrainingTask:
    examples: Mapping[int, Examples]  # by tile index
    searched_masks: Mapping[int, Array]
    class_count: int
    seed: int

    def __call__(self, split: _TrainingSplit) -> Probe | None:
        indices = [*split.tile_indices, *(index for index in self.examples if index < 0)]
        examples = [self.examples[index] for index in indices]
        masks = np.array([self.searched_masks[index] for index in indices], bool)
        return train_probe(
            examples, self.class_count, self.seed, split.pseudo_examples, split.step_fraction, masks
        )
