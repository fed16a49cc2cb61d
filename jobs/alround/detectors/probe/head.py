"""The trained probe. It runs in NumPy, so a scoring task starts without importing torch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alround.arrays import Array, Floats
from alround.core.proposals import Proposals
from alround.core.scenes import Tile
from alround.detectors.probe.box_coding import UPRIGHT, BoxCoder, get_coder
from alround.detectors.probe.features import SHAPE_FEATURE_COUNT, compute_shape_features
from alround.detectors.probe.mlp import compute_softmax
from alround.geometry.boxes import suppress_pairs
from alround.geometry.instances import Instances

MIN_CONFIDENCE = 0.0002
# NMS gets this many candidates or, if larger, half the proposal count. It gets all of that count
# for rotated boxes, which pack so closely that most of a tile's proposals can be objects.
PRE_NMS_COUNT = 100
# Per-class NMS suppresses by IoU, and by the fraction of the smaller box inside the larger.
NMS_IOU = 0.4
NMS_CONTAINMENT = 0.8


@dataclass(frozen=True)
class Probe:
    """The probe's weights. The field names are keys in the stored detector file."""

    mean: Floats
    scale: Floats
    hidden_weight: Floats
    hidden_bias: Floats
    class_weight: Floats  # the last column is background
    class_bias: Floats
    box_weight: Floats
    box_bias: Floats  # (classes, 4), or (classes, 5) for rotated boxes

    @property
    def coder(self) -> BoxCoder:
        return get_coder(self.box_bias.shape[1])

    @cached_property
    def _first_layer(self) -> tuple[Floats, Floats]:
        """Weight and bias of the hidden units and the box deltas, including standardisation."""
        weight = np.hstack([self.hidden_weight, self.box_weight]) / self.scale[:, None]
        return weight, np.pad(self.hidden_bias, (0, self.box_bias.shape[1])) - self.mean @ weight

    def detect(
        self, tile: Tile, proposals: Proposals, min_confidence: float = MIN_CONFIDENCE
    ) -> Instances:
        """Return detections (the paper's OD-source) in tile pixels, by descending confidence."""
        weight, bias = self._first_layer
        coder, hidden_width = self.coder, len(self.hidden_bias)
        inputs = np.hstack([proposals.embeddings, compute_shape_features(proposals, coder)])
        outputs = inputs @ weight
        outputs += proposals.tile_embedding @ weight[:-SHAPE_FEATURE_COUNT] + bias
        hidden = np.maximum(outputs[:, :hidden_width], 0)
        probabilities = compute_softmax(hidden @ self.class_weight + self.class_bias)

        proposal_indices, classes = np.nonzero(probabilities[:, :-1] >= min_confidence)
        scores = probabilities[proposal_indices, classes]
        candidate_count = max(PRE_NMS_COUNT, len(inputs) // 2 if coder is UPRIGHT else len(inputs))
        order = np.argsort(-scores, kind="stable")[:candidate_count]
        proposal_indices = proposal_indices[order]
        classes = classes[order]

        deltas = outputs[proposal_indices, hidden_width:] + self.box_bias[classes]
        proposal_boxes = coder.get_proposal_boxes(proposals)[proposal_indices]
        boxes = coder.decode_deltas(proposal_boxes, deltas, tile.view)
        kept = _apply_nms(boxes, classes, coder)
        return coder.build_instances(boxes[kept], scores[order][kept], classes[kept], tile.view)


def _apply_nms(boxes: Array, classes: Array, coder: BoxCoder) -> Array:
    """Return the indices of the ranked `boxes` that have area and are not suppressed."""
    ranks, classes = np.arange(len(classes), dtype=np.int32), classes.astype(np.int32)
    pair_mask = (classes[:, None] == classes) & (ranks[:, None] < ranks)
    earlier, later, intersections = coder.find_overlaps(boxes, pair_mask)
    areas = coder.compute_sides(boxes).prod(axis=1)
    overlap_mask = intersections > NMS_IOU * (areas[earlier] + areas[later] - intersections)
    nested_mask = intersections > NMS_CONTAINMENT * np.minimum(areas[earlier], areas[later])
    conflict_mask = overlap_mask | nested_mask
    kept_indices = suppress_pairs(len(areas), earlier[conflict_mask], later[conflict_mask])
    return np.asarray(kept_indices[areas[kept_indices] > 0])
