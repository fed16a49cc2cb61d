"""Loads pretrained models, their configs and their image processors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from alround.errors import AlroundError, InputError
from alround.inference.revisions import ModelRef

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@contextmanager
def _translate_errors(model: ModelRef) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AlroundError(f"a worker could not load {model.source}: {error}") from error
    except ValueError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{model.source}: is not a model of the required type: {cause}") from error


def load_model(model_class: Any, model: ModelRef, **options: Any) -> Any:
    """Return the model on the CPU, in float32 and evaluation mode, without gradients."""
    with _translate_errors(model):
        loaded = model_class.from_pretrained(
            model.source,
            revision=model.revision,
            use_safetensors=True,
            dtype=torch.float32,
            **options,
        )
    return loaded.eval().requires_grad_(False)


def load_config(model: ModelRef) -> Any:
    """Return the model's transformers config."""
    with _translate_errors(model):
        return transformers.AutoConfig.from_pretrained(model.source, revision=model.revision)


def load_processor(model: ModelRef) -> Any:
    """Return the model's transformers image processor."""
    with _translate_errors(model):
        return transformers.AutoImageProcessor.from_pretrained(
            model.source, revision=model.revision
        )
