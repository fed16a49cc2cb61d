"""Training examples: a tile's proposals, each matched to the label or pseudo-label it overlaps."""

from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.core.proposals import Proposals
from alround.detectors.probe.box_coding import UPRIGHT, BoxCoder
from alround.detectors.probe.features import compute_features
from alround.geometry.boxes import compute_areas, compute_intersections
from alround.geometry.instances import Instances

BACKGROUND = -1
# The soft target rises from background at the first IoU to the label's class at the second.
# Confidence then also predicts box quality, and an object's best proposal ranks first.
BACKGROUND_IOU = 0.25
FOREGROUND_IOU = 0.75
MATCH_IOU = 0.45  # below 0.5, since the box is regressed afterwards
MAX_IGNORED_FRACTION = 0.5


class Examples(NamedTuple):
    """Arrays with one row per sampled proposal."""

    features: Array
    classes: Array  # of the label with the highest IoU, or BACKGROUND
    ious: Array  # with that label
    boxes: Array  # upright or rotated: see `BoxCoder`
    label_boxes: Array
    sample_weights: Array  # how many of the tile's proposals the row represents

    def take(self, index: Array) -> "Examples":
        """Return the rows that an index array or a Boolean mask selects."""
        return Examples(*(column[index] for column in self))


def build_examples(
    proposals: Proposals,
    labels: Instances,
    ignored_xyxy: Array,
    max_count: int,
    seed: int,
    coder: BoxCoder = UPRIGHT,
) -> Examples:
    """Sample up to `max_count` positives, and as many negatives outside the ignored regions."""
    examples = _match_proposals(proposals, labels, coder)
    ignored_areas = compute_intersections(proposals.xyxy, ignored_xyxy).max(axis=1, initial=0)
    ignored_mask = ignored_areas > MAX_IGNORED_FRACTION * compute_areas(proposals.xyxy)
    positive_mask = examples.ious >= MATCH_IOU
    negative_mask = ~positive_mask & ~ignored_mask
    return _sample_examples(examples, [positive_mask, negative_mask], max_count, seed)


def build_pseudo_examples(
    proposals: Proposals,
    pseudo_labels: Instances,
    max_count: int,
    seed: int,
    coder: BoxCoder = UPRIGHT,
) -> Examples:
    """Sample up to `max_count` of an unlabelled tile's proposals that overlap `pseudo_labels`.

    The other proposals are not used as negatives, since they include the detector's misses.
    """
    examples = _match_proposals(proposals, pseudo_labels, coder)
    return _sample_examples(examples, [examples.classes != BACKGROUND], max_count, seed)


def _match_proposals(proposals: Proposals, labels: Instances, coder: BoxCoder) -> Examples:
    boxes = coder.get_proposal_boxes(proposals)
    classes = np.full(len(boxes), BACKGROUND)
    matched_boxes = boxes.copy()
    ious, label_boxes = coder.match_labels(proposals, labels)
    max_ious = ious.max(axis=1, initial=0)
    matched_mask = max_ious > BACKGROUND_IOU
    if matched_mask.any():
        label_indices = ious.argmax(axis=1)[matched_mask]
        classes[matched_mask] = labels.classes[label_indices]
        matched_boxes[matched_mask] = label_boxes[label_indices]
    features = compute_features(proposals, coder)
    return Examples(features, classes, max_ious, boxes, matched_boxes, np.ones(len(boxes)))


def _sample_examples(
    examples: Examples, group_masks: list[Array], max_count: int, seed: int
) -> Examples:
    """Sample up to `max_count` rows per group, weighted by the inverse of the sampling rate."""
    rng = np.random.default_rng(seed)
    sample_weights = np.zeros(len(examples.boxes), np.float32)
    for group_mask in group_masks:
        sampled_indices = rng.permutation(np.flatnonzero(group_mask))[:max_count]
        sample_weights[sampled_indices] = group_mask.sum() / max(len(sampled_indices), 1)
    sample = examples._replace(sample_weights=sample_weights).take(sample_weights > 0)
    return sample._replace(features=sample.features.astype(np.float16))
