"""Reads a vector file of labels, or of the area that they cover."""

import json
from enum import Enum, auto
from typing import Any

import numpy as np

from alround.core.label_imports import VectorLayer
from alround.core.scenes import normalise_property_key
from alround.geometry.vector_files import PARQUET_MAGIC, SQLITE_MAGIC, read_features, read_shapefile
from alround.hashing import hash_values
from alround.labels.files import get_suffix
from alround.labels.formats.coco import MODEL_MARK
from alround.labels.formats.interface import InputFile


class ModelMark(Enum):
    ABSENT = auto()
    PRESENT = auto()
    UNEDITED = auto()  # the features are exactly those that a round published


def build_prelabel_collection(features: list[Any]) -> dict[str, Any]:
    """Return GeoJSON with a mark that shows whether `features` have been saved again since."""
    return {"type": "FeatureCollection", MODEL_MARK: hash_values(features), "features": features}


def read_model_mark(content: bytes) -> ModelMark:
    """Return whether a valid vector file has alround's mark of model output."""
    if MODEL_MARK.encode() not in content:
        return ModelMark.ABSENT
    if content.startswith((PARQUET_MAGIC, SQLITE_MAGIC)):  # their metadata is not compressed
        return ModelMark.PRESENT
    document = json.loads(content)
    if MODEL_MARK not in document:
        return ModelMark.ABSENT
    is_unedited = document[MODEL_MARK] == hash_values(document.get("features"))
    return ModelMark.UNEDITED if is_unedited else ModelMark.PRESENT


def read_vector_layer(file: InputFile) -> VectorLayer:
    """Return the file's shapes in degrees, with every attribute as text."""
    file_set, path = file.file_set, file.path
    if file.suffix == ".shp":
        content_by_suffix = {
            get_suffix(part_path): content
            for part_path, content in file_set.contents.items()
            if part_path[:-4] == path[:-4]
        }
        frame = read_shapefile(content_by_suffix, file_set.format_path(path))
    else:
        frame = read_features(file.content, file_set.format_path(path), lambda: file.json_document)
    columns = {
        normalise_property_key(name): list(values.astype("string").to_numpy(object, na_value=None))
        for name, values in frame.items()
        if name != "geometry"
    }
    shapes = frame.geometry.to_numpy() if "geometry" in frame else np.full(len(frame), None)
    return VectorLayer(shapes, columns)
