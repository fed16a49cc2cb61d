"""The detector for each value of `spec.detector.type`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from alround.compute.models import ModelResolver
from alround.compute.runner import LoadedTile, Runner
from alround.compute.tile_set import TileSet
from alround.core.detector_record import MATCHER_TYPE, DetectorFile
from alround.detectors.interface import Detector, Predictor, PreparedPredictor, Scope
from alround.detectors.matcher import MatcherDetector
from alround.detectors.predictions import PredictionsDetector
from alround.detectors.probe.detector import ProbeDetector
from alround.detectors.shapes import adapt_predictor
from alround.detectors.transformers.detector import TransformersDetector
from alround.evaluation.calibration import apply_temperature
from alround.geometry.instances import Instances
from alround.geometry.polygons import Geometry
from alround.store.cache import Cache
from alround.store.project import Project
from alround_specs.round import Spec


@dataclass(frozen=True)
class DetectorRegistry:
    """Holds every type, since a round also runs the detectors of earlier rounds."""

    by_type: Mapping[str, Detector]
    matcher: MatcherDetector

    def prepare_predictor(
        self, stored: DetectorFile, tiles: TileSet, scope: Scope
    ) -> PreparedPredictor:
        """Return a predictor for `scope`, in the stored geometry and temperature."""
        predictor, tiles = self.prepare_unadapted_predictor(stored, tiles, scope)
        if stored.matcher_file:
            added = self.matcher.prepare_predictor(stored.matcher_file, tiles, scope).predictor
            predictor = _CombinedPredictor(predictor, added)
        return adapt_predictor(predictor, tiles, stored.geometry)

    def prepare_unadapted_predictor(
        self, stored: DetectorFile, tiles: TileSet, scope: Scope
    ) -> PreparedPredictor:
        """Return a predictor that takes no shape from the proposals, for FDSU to compare them."""
        detector = self.by_type[stored.type]
        predictor, tiles = detector.prepare_predictor(stored.file, tiles, scope)
        calibrated = _CalibratedPredictor(predictor, stored.temperature, stored.geometry)
        return PreparedPredictor(calibrated, tiles.with_shapes(stored.geometry))


def create_registry(
    spec: Spec, project: Project, cache: Cache, resolver: ModelResolver, runner: Runner
) -> DetectorRegistry:
    """Return the detectors, each with the settings and storage that it needs. Does no I/O."""
    seed = spec.selection.seed
    matcher = MatcherDetector(project.detectors, runner)
    by_type: dict[str, Detector] = {
        MATCHER_TYPE: matcher,
        "probe": ProbeDetector(project.detectors, seed, runner),
        "transformers": TransformersDetector(
            spec.detector, spec.archive.tile_size, seed, project, cache, resolver, runner
        ),
        "predictions": PredictionsDetector(
            spec.detector, project.detectors, resolver.base_directory
        ),
    }
    return DetectorRegistry(by_type, matcher)


@dataclass(frozen=True)
class _CombinedPredictor:
    first: Predictor
    second: Predictor

    def predict(self, batch: Sequence[LoadedTile[object]]) -> list[Instances]:
        pairs = zip(self.first.predict(batch), self.second.predict(batch), strict=True)
        return [
            detections.take(np.argsort(-detections.scores, kind="stable"))
            for detections in map(Instances.concatenate, pairs)
        ]


@dataclass(frozen=True)
class _CalibratedPredictor:
    predictor: Predictor
    temperature: float
    geometry: Geometry

    def predict(self, batch: Sequence[LoadedTile[object]]) -> list[Instances]:
        return [
            detections.reduce_to(self.geometry)._replace(
                scores=apply_temperature(detections.scores, self.temperature)
            )
            for detections in self.predictor.predict(batch)
        ]
