"""Pairs labelled tiles with a predictor's detections."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.compute.runner import LoadedTile, Runner
from alround.compute.tile_set import TileSet
from alround.core.tile_table import TileTable
from alround.detectors.interface import Predictor, TileLabels
from alround.evaluation.average_precision import EvaluationSamples
from alround.geometry.instances import Instances
from alround.geometry.polygons import Geometry
from alround.labels.ledger import Ledger
from alround.selection.dsbs import compute_fitted_mask


class TileSample(NamedTuple):
    """In tile pixels."""

    labels: TileLabels
    detections: Instances
    fitted_masks: list[Array]  # `compute_fitted_mask`, for each requested way of switching


def get_tile_labels(
    table: TileTable, ledger: Ledger, tile_indices: Iterable[int], geometry: Geometry = "box"
) -> dict[int, TileLabels]:
    """Return the labels of those `tile_indices` that are labelled and not held, in that order."""
    labels = {}
    for index in map(int, tile_indices):
        view = table.get_view(index)
        region = ledger.find_region(table.get_scene(index).name, view.window)
        if region and not ledger.is_held(region):
            labels[index] = TileLabels(
                *ledger.get_training_boxes(region, view, geometry), ledger.get_searched_mask(region)
            )
    return labels


def predict_samples(
    predictor: Predictor,
    tiles: TileSet,
    labels: Mapping[int, TileLabels],
    runner: Runner,
    switchings: Sequence[Sequence[int] | None] = (),
    geometry: Geometry = "box",
) -> list[TileSample]:
    """Return a sample for each usable tile of `labels`, in that order.

    Each of `switchings` lists the classes that DSBS switches, or is None for all classes.
    """
    task = _PredictionTask(predictor, switchings, geometry)
    results = dict(runner.map_tiles("evaluate", task, tiles, labels))
    return [TileSample(labels[index], *results[index]) for index in labels if index in results]


def to_evaluation_samples(samples: Iterable[TileSample]) -> EvaluationSamples:
    """Return each sample's labels and detections of the classes that it was searched for."""
    evaluation_samples = []
    for (labels, ignored_xyxy, searched_mask), detections, _ in samples:
        searched_classes = np.flatnonzero(searched_mask)
        labels = labels.take(np.isin(labels.classes, searched_classes))
        detections = detections.take(np.isin(detections.classes, searched_classes))
        evaluation_samples.append((labels, ignored_xyxy, detections))
    return evaluation_samples


@dataclass(frozen=True)
class _PredictionTask:
    predictor: Predictor
    switchings: Sequence[Sequence[int] | None]
    geometry: Geometry

    def __call__(
        self, batch: Sequence[LoadedTile[TileLabels]]
    ) -> Iterator[tuple[Instances, list[Array]]]:
        for item, detections in zip(batch, self.predictor.predict(batch), strict=True):
            detections, _ = detections.crop(item.tile.view.xyxy)  # as the labels are
            labels = item.payload.boxes
            fitted_masks = [
                compute_fitted_mask(detections, item.proposals, labels, classes, self.geometry)
                for classes in self.switchings
            ]
            yield detections, fitted_masks
