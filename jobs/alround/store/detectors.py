"""Detector files: safetensors weights, with the settings as JSON in a tensor of bytes."""

import json
from typing import Any

import numpy as np
import safetensors.numpy

from alround.arrays import Array
from alround.errors import CorruptFileError
from alround.filesystem.location import Location
from alround.hashing import hash_bytes
from alround.store.formats import FORMAT_VERSION, VERSION_KEY, check_version


def encode_json_tensor(settings: Any) -> Array:
    """Return `settings` as JSON in a uint8 array."""
    return np.frombuffer(json.dumps(settings).encode(), np.uint8)


def decode_json_tensor(tensor: Array) -> Any:
    """Return the settings that `encode_json_tensor` encoded."""
    return json.loads(tensor.tobytes())


def to_safetensors(weights: dict[str, Array]) -> bytes:
    """Return `weights` as safetensors, with the format version."""
    contiguous = {name: np.require(array, requirements="C") for name, array in weights.items()}
    return safetensors.numpy.save(contiguous | {VERSION_KEY: np.array([FORMAT_VERSION])})


def write_detector(directory: Location, weights: dict[str, Array]) -> str:
    """Store `weights` in `directory`, and return the file name: a digest of the content."""
    content = to_safetensors(weights)
    name = f"{hash_bytes(content)}.safetensors"
    (directory / name).create(content)
    return name


def read_detector(location: Location) -> dict[str, Array]:
    """Return the tensors that `to_safetensors` encoded, without the format version."""
    try:
        weights = safetensors.numpy.load(location.read())
    except safetensors.SafetensorError as error:
        raise CorruptFileError(f"{location}: is corrupt: {error}") from error
    check_version(weights.pop(VERSION_KEY)[0], location)
    return weights
