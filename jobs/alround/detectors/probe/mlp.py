"""A classifier with one hidden layer, in NumPy: importing torch takes longer than training it."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from alround.arrays import Array

ADAM_BETA1 = 0.9
ADAM_BETA2 = 0.999
ADAM_EPSILON = 1e-8


class Batch(NamedTuple):
    inputs: Array  # (N, features)
    targets: Array  # (N, C) probabilities
    logit_offsets: Array | None = None  # (N, C)


def compute_softmax(logits: Array) -> Array:
    """Return (N, C) probabilities from (N, C) logits."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))


def compute_gradients(
    parameters: list[Array], inputs: Array, targets: Array, logit_offsets: Array | None = None
) -> list[Array]:
    """Return the gradient of the mean cross-entropy for each of `parameters`."""
    hidden_weight, hidden_bias, output_weight, output_bias = parameters
    hidden = np.maximum(inputs @ hidden_weight + hidden_bias, 0)
    logits = hidden @ output_weight + output_bias
    if logit_offsets is not None:
        logits += logit_offsets
    logit_gradient = (compute_softmax(logits) - targets) / len(inputs)
    hidden_gradient = (logit_gradient @ output_weight.T) * (hidden > 0)
    return [
        inputs.T @ hidden_gradient,
        hidden_gradient.sum(axis=0),
        hidden.T @ logit_gradient,
        logit_gradient.sum(axis=0),
    ]


def fit_mlp(
    batches: Iterable[Batch],
    step_count: int,
    layer_widths: tuple[int, int, int],
    peak_learning_rate: float,
    weight_decay: float,
    rng: np.random.Generator,
) -> list[Array]:
    """Train by AdamW on a cosine schedule, and return each layer's weight and then its bias."""
    parameters = [
        (rng.uniform(-1, 1, shape) / math.sqrt(fan_in)).astype(np.float32)
        for fan_in, fan_out in pairwise(layer_widths)
        for shape in ((fan_in, fan_out), fan_out)
    ]
    moments = [np.zeros((2, *parameter.shape), np.float32) for parameter in parameters]
    for step, batch in enumerate(batches):
        learning_rate = peak_learning_rate * (1 + math.cos(math.pi * step / step_count)) / 2
        step_size = learning_rate / (1 - ADAM_BETA1 ** (step + 1))
        bias_correction = 1 - ADAM_BETA2 ** (step + 1)
        gradients = compute_gradients(parameters, *batch)
        for parameter, (mean, variance), gradient in zip(
            parameters, moments, gradients, strict=True
        ):
            # Without this, a dead unit's moments decay to subnormal floats, which are slow.
            gradient += ADAM_EPSILON**2
            mean += (1 - ADAM_BETA1) * (gradient - mean)
            variance += (1 - ADAM_BETA2) * (gradient * gradient - variance)
            parameter *= 1 - learning_rate * weight_decay
            parameter -= step_size * mean / (np.sqrt(variance / bias_correction) + ADAM_EPSILON)
    return parameters
