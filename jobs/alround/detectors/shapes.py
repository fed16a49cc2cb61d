"""Makes any predictor's detections take the project's geometry."""

from collections.abc import Sequence
from dataclasses import dataclass

from alround.compute.runner import LoadedTile
from alround.compute.tile_set import TileSet
from alround.detectors.interface import Predictor, PreparedPredictor
from alround.geometry.instances import Instances
from alround.geometry.polygons import Geometry
from alround.selection.pairing import complete_shapes


def adapt_predictor(predictor: Predictor, tiles: TileSet, geometry: Geometry) -> PreparedPredictor:
    """Return a predictor whose detections are in `geometry`, and tiles that can provide it."""
    return PreparedPredictor(_ShapedPredictor(predictor, geometry), tiles.with_shapes(geometry))


@dataclass(frozen=True)
class _ShapedPredictor:
    predictor: Predictor
    geometry: Geometry

    def predict(self, batch: Sequence[LoadedTile[object]]) -> list[Instances]:
        return [
            complete_shapes(detections, item.proposals, self.geometry)
            for item, detections in zip(batch, self.predictor.predict(batch), strict=True)
        ]
