"""Probe training. The same examples and seed give the same weights."""

from collections.abc import Sequence

import numpy as np

from alround.arrays import Array
from alround.detectors.probe.box_coding import get_coder
from alround.detectors.probe.examples import BACKGROUND_IOU, FOREGROUND_IOU, MATCH_IOU, Examples
from alround.detectors.probe.features import SHAPE_FEATURE_COUNT
from alround.detectors.probe.head import Probe
from alround.detectors.probe.mlp import Batch, fit_mlp

MIN_OBJECT_COUNT = 3
HIDDEN_WIDTH = 256
MIN_STEPS = 400
MAX_STEPS = 3000
STEPS_PER_TILE = 5
BATCH_SIZE = 256
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 1
DROPOUT = 0.4
SHAPE_FEATURE_GAIN = 6
RIDGE_PENALTY = 3000
# All pseudo-labelled tiles together weigh at most as much as this many labelled tiles.
MAX_PSEUDO_LABEL_WEIGHT = 40
# Subtracted from the bias of a class with no examples, so that it is never predicted.
ABSENT_CLASS_LOGIT_PENALTY = 100


def train_probe(
    labelled_tiles: Sequence[Examples],
    class_count: int,
    seed: int,
    pseudo_labelled_tiles: Sequence[Examples] = (),
    step_fraction: float = 1,
    searched_masks: Array | None = None,
) -> Probe | None:
    """Return a trained probe, or None if fewer than `MIN_OBJECT_COUNT` labels match a proposal.

    Pseudo-labels train only the classifier. `step_fraction` scales the number of training steps.
    `searched_masks` is (labelled tiles, class_count): a tile's background is a negative only for
    its true classes. By default, that is all of them.
    """
    matched_label_count = sum(
        len(np.unique(tile.label_boxes[tile.ious >= MATCH_IOU], axis=0)) for tile in labelled_tiles
    )
    if matched_label_count < MIN_OBJECT_COUNT:
        return None
    columns = zip(*labelled_tiles, *pseudo_labelled_tiles, strict=True)
    examples = Examples(*map(np.concatenate, columns))
    labelled_count = sum(len(tile.boxes) for tile in labelled_tiles)
    examples.sample_weights[labelled_count:] *= MAX_PSEUDO_LABEL_WEIGHT / max(
        len(pseudo_labelled_tiles), MAX_PSEUDO_LABEL_WEIGHT
    )

    inputs = examples.features.astype(np.float32)
    mean = inputs[:labelled_count].mean(axis=0)
    scale = inputs[:labelled_count].std(axis=0) + 1e-3
    scale[-SHAPE_FEATURE_COUNT:] /= SHAPE_FEATURE_GAIN
    inputs -= mean
    inputs /= scale

    logit_offsets = None
    if searched_masks is not None and not searched_masks.all():
        row_masks = np.repeat(searched_masks, [len(tile.boxes) for tile in labelled_tiles], axis=0)
        logit_offsets = _build_logit_offsets(examples, row_masks)

    full_step_count = min(max(MIN_STEPS, STEPS_PER_TILE * len(labelled_tiles)), MAX_STEPS)
    step_count = round(step_fraction * full_step_count)
    hidden_weight, hidden_bias, class_weight, class_bias = _fit_classifier(
        inputs, examples, class_count, step_count, seed, logit_offsets
    )
    positive_indices = np.flatnonzero(examples.ious[:labelled_count] >= MATCH_IOU)
    box_weight, box_bias = _fit_box_regressor(
        inputs[positive_indices], examples.take(positive_indices), class_count
    )
    return Probe(
        mean, scale, hidden_weight, hidden_bias, class_weight, class_bias, box_weight, box_bias
    )


def _fit_classifier(
    inputs: Array,
    examples: Examples,
    class_count: int,
    step_count: int,
    seed: int,
    logit_offsets: Array | None,
) -> list[Array]:
    rng = np.random.default_rng(seed)
    # Square-root sampling oversamples rare classes. Index `class_count` is background.
    classes = np.where(examples.ious >= MATCH_IOU, examples.classes, class_count)
    class_sizes = np.bincount(classes, examples.sample_weights, class_count + 1)
    class_factors = 1 / np.sqrt(class_sizes.clip(min=1))
    weights = examples.sample_weights * class_factors[classes]
    batch_indices = rng.choice(len(classes), (step_count, BATCH_SIZE), p=weights / weights.sum())
    targets = _build_soft_targets(examples, class_count)

    # Dropout masks are slices of one table, since sampling each would dominate the training time.
    input_width = inputs.shape[1]
    kept_mask = rng.random((step_count + BATCH_SIZE, input_width)) > DROPOUT
    dropout_factors = kept_mask / np.float32(1 - DROPOUT)
    batches = (
        Batch(
            inputs[indices] * dropout_factors[step : step + BATCH_SIZE],
            targets[indices],
            None if logit_offsets is None else logit_offsets[indices],
        )
        for step, indices in enumerate(batch_indices)
    )
    layer_widths = input_width, HIDDEN_WIDTH, class_count + 1
    # The total decay over the schedule is independent of its length.
    weight_decay = WEIGHT_DECAY * MIN_STEPS / step_count
    parameters = fit_mlp(batches, step_count, layer_widths, LEARNING_RATE, weight_decay, rng)

    # Logit adjustment removes half of the bias that oversampling introduces.
    offsets = np.where(class_sizes > 0, np.log(class_factors) / 2, ABSENT_CLASS_LOGIT_PENALTY)
    parameters[-1] -= offsets.astype(np.float32)
    return parameters


def _build_logit_offsets(examples: Examples, searched_masks: Array) -> Array:
    """Return (N, class_count + 1) offsets that remove unsearched classes from a negative's softmax.

    Those classes then get no gradient from it. `searched_masks` covers the labelled rows.
    """
    row_count, class_count = searched_masks.shape
    removed_mask = ~searched_masks & (examples.ious[:row_count, None] < MATCH_IOU)
    removed_mask &= examples.classes[:row_count, None] != np.arange(class_count)
    offsets = np.zeros((len(examples.ious), class_count + 1), np.float32)
    offsets[:row_count, :-1][removed_mask] = -np.inf
    return offsets


def _build_soft_targets(examples: Examples, class_count: int) -> Array:
    foreground = ((examples.ious - BACKGROUND_IOU) / (FOREGROUND_IOU - BACKGROUND_IOU)).clip(0, 1)
    targets = np.zeros((len(foreground), class_count + 1), np.float32)
    targets[np.arange(len(foreground)), examples.classes] = foreground
    targets[:, -1] = 1 - foreground
    return targets


def _fit_box_regressor(inputs: Array, positives: Examples, class_count: int) -> tuple[Array, Array]:
    """Return the (features, deltas) weight and (class_count, deltas) bias, by ridge regression."""
    # Scaling up the one-hot class columns exempts the class biases from most of the penalty.
    class_scale = np.sqrt(RIDGE_PENALTY / 10)
    design = np.hstack([inputs, class_scale * np.eye(class_count)[positives.classes]])
    coder = get_coder(positives.boxes.shape[1])
    deltas = coder.encode_deltas(positives.boxes, positives.label_boxes)
    gram_matrix = design.T @ design + RIDGE_PENALTY * np.eye(design.shape[1])
    coefficients = np.linalg.solve(gram_matrix, design.T @ deltas).astype(np.float32)
    return coefficients[:-class_count], coefficients[-class_count:] * np.float32(class_scale)
