"""`predictions`: the output of the user's detector. The project stores a copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from alround.arrays import Array
from alround.compute.runner import LoadedTile
from alround.compute.tile_set import TileSet
from alround.core.catalogue import Catalogue
from alround.core.log import LogEntry
from alround.detectors.interface import (
    FitResult,
    PreparedPredictor,
    Scope,
    TrainingData,
    build_folds,
)
from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.geometry.polygons import decode_shapes, infer_geometry
from alround.hashing import hash_bytes
from alround.labels.classes import ClassNames
from alround.labels.external_predictions import (
    COLUMN_COUNT,
    ExternalPredictions,
    crop_rows,
    read_external_predictions,
)
from alround.store.detectors import (
    decode_json_tensor,
    encode_json_tensor,
    read_detector,
    write_detector,
)
from alround_specs.models import Detector as DetectorSettings


@dataclass(frozen=True)
class PredictionsDetector:
    settings: DetectorSettings
    directory: Location  # of stored detectors
    base_directory: Path

    def fit(self, tiles: TileSet, data: TrainingData) -> FitResult:
        uri = self.settings.uri or ""
        by_scene, shapes_by_scene = read_prediction_file(
            uri, self.settings.ids, self.base_directory, tiles.catalogue, data.log, data.class_names
        )
        notes = []
        if missing_count := len(tiles.grid.scenes) - len(by_scene):
            notes.append(f"{missing_count:,} scene(s) have no box in {uri}, and so no detections.")
        tensors = {
            "scenes": encode_json_tensor({scene: len(rows) for scene, rows in by_scene.items()}),
            "boxes": np.vstack([np.zeros((0, COLUMN_COUNT)), *by_scene.values()]),
        }
        shapes = np.concatenate(
            [
                np.zeros(0, object),
                *(shapes_by_scene.get(s, np.full(len(rows), None)) for s, rows in by_scene.items()),
            ]
        )
        if shapes_by_scene:
            codes = [code or b"" for code in shapely.to_wkb(shapes)]
            tensors["shapes"] = np.frombuffer(b"".join(codes), np.uint8)
            tensors["shape_offsets"] = np.cumsum([0, *map(len, codes)])
        file = write_detector(self.directory, tensors)
        folds = build_folds(self, file, tiles, list(data.labels))
        return FitResult(file, folds, notes, infer_geometry(shapes))

    def prepare_predictor(self, file: str, tiles: TileSet, scope: Scope) -> PreparedPredictor:
        tensors = read_detector(self.directory / file)
        row_ranges = np.zeros((len(tiles.grid.scenes), 2), int)
        start = 0
        for scene, row_count in decode_json_tensor(tensors["scenes"]).items():
            if (scene_index := tiles.grid.scene_index_by_name.get(scene)) is not None:
                row_ranges[scene_index] = start, start + row_count
            start += row_count
        predictor = _LookupPredictor(
            tensors["boxes"],
            row_ranges,
            tiles.grid.first_numbers,
            tensors.get("shapes"),
            tensors.get("shape_offsets"),
        )
        return PreparedPredictor(predictor, tiles)


def hash_scene_predictions(location: Location) -> dict[str, str]:
    """Return a digest of each scene's rows in a stored detector, by scene name."""
    tensors = read_detector(location)
    digests, start = {}, 0
    for scene, row_count in decode_json_tensor(tensors["scenes"]).items():
        content = tensors["boxes"][start : start + row_count].tobytes()
        if "shapes" in tensors:
            offsets = tensors["shape_offsets"][start : start + row_count + 1]
            content += np.diff(offsets).tobytes()
            content += tensors["shapes"][offsets[0] : offsets[-1]].tobytes()
        digests[scene] = hash_bytes(content)
        start += row_count
    return digests


def read_prediction_file(
    uri: str,
    ids_uri: str | None,
    base_directory: Path,
    catalogue: Catalogue,
    log: list[LogEntry],
    class_names: ClassNames | None = None,
) -> ExternalPredictions:
    """Return the instances that a spec names, by scene. `ids_uri` is `detector.ids`."""
    location = Location.parse(uri, base_directory)
    ids_location = Location.parse(ids_uri, base_directory) if ids_uri else None
    return read_external_predictions(location, ids_location, catalogue, log, class_names)


@dataclass(frozen=True)
class _LookupPredictor:
    rows: Array  # (box_count, COLUMN_COUNT), grouped by scene
    row_ranges: Array  # (scene_count, 2): start and end in `rows`
    first_numbers: Array  # (scene_count,): each scene's first tile
    # Each row's WKB, which is empty for an upright box. None if all are upright.
    shape_bytes: Array | None
    shape_offsets: Array | None  # (box_count + 1,): into `shape_bytes`

    def predict(self, batch: Sequence[LoadedTile[object]]) -> list[Instances]:
        detections = []
        for item in batch:
            scene_index = np.searchsorted(self.first_numbers, item.number, "right") - 1
            start, end = self.row_ranges[scene_index]
            get_shapes = partial(self._decode_shapes, start)
            detections.append(crop_rows(self.rows[start:end], item.tile.view, get_shapes))
        return detections

    def _decode_shapes(self, first_row: int, indices: Array) -> Array | None:
        if self.shape_bytes is None or self.shape_offsets is None:
            return None
        offsets = self.shape_offsets[first_row:]
        codes = [self.shape_bytes[offsets[i] : offsets[i + 1]].tobytes() or None for i in indices]
        return decode_shapes(codes)
