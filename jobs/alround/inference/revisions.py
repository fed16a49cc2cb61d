"""Resolves a model name to a revision of its weights, without loading them."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from alround.errors import AlroundError, SpecFieldError
from alround.hashing import hash_values


class ModelRef(NamedTuple):
    source: str  # a Hugging Face id, or an absolute path
    revision: str  # the hub's commit, or a digest of the files

    @property
    def is_checkpoint(self) -> bool:
        return is_path(self.source) and Path(self.source).is_file()

    @property
    def has_weights(self) -> bool:
        return not is_path(self.source) or any(Path(self.source).glob("*.safetensors"))


def is_path(model: str) -> bool:
    """Return whether `model` names a local file or directory, and not a Hugging Face id."""
    return model.startswith(("/", "./", "../", "~")) or model.endswith((".pt", ".pth"))


@cache
def _hash_file(path: Path, _modified_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_local_revision(path: Path, field: str, *, weights: bool = True) -> str:
    """Return a digest of a checkpoint, or of a directory in transformers format.

    Unless `weights` is true, the directory may hold only a config. `field` is for error messages.
    """
    if not path.exists():
        raise SpecFieldError(f"{field}: {path} does not exist")
    if path.is_file():
        files = [path]
    else:
        config_file = path / "config.json"
        weight_files = sorted(path.glob("*.safetensors"))
        if not config_file.is_file() or (weights and not weight_files):
            raise SpecFieldError(f"{field}: {path} must hold config.json and safetensors weights")
        files = [config_file, *weight_files]
    return hash_values([_hash_file(file, file.stat().st_mtime_ns) for file in files])


def resolve_hub_revision(model: str, field: str, model_type: str) -> str:
    """Return the commit of the hub's main branch."""
    from huggingface_hub import errors, hf_hub_download

    try:
        config = Path(hf_hub_download(model, "config.json"))
    except errors.LocalEntryNotFoundError as error:
        raise AlroundError(
            f"{field}: '{model}' is not in the local model cache, and Hugging Face did not serve "
            "it. Check the name and the connection, or name a directory that holds the model."
        ) from error
    except (errors.HFValidationError, errors.HfHubHTTPError) as error:
        raise SpecFieldError(
            f"{field}: Hugging Face did not serve a model '{model}'. "
            "Check the name; a directory must start with / or ./"
        ) from error
    if not json.loads(config.read_bytes()).get("model_type", "").startswith(model_type):
        raise SpecFieldError(f"{field}: '{model}' is not a {model_type} model: name one that is")
    return config.parent.name
