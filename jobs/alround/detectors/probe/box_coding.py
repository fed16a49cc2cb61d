"""The probe's two kinds of box: (N, 4) upright xyxy, and (N, 5) rotated rectangles."""

from typing import Protocol

import numpy as np
import shapely

from alround.arrays import Array
from alround.core.proposals import Proposals
from alround.geometry import boxes, rectangles
from alround.geometry.instances import Instances
from alround.geometry.windows import TileView

MAX_LOG_SCALE = 0.7


class BoxCoder(Protocol):
    def get_proposal_boxes(self, proposals: Proposals) -> Array: ...

    def match_labels(self, proposals: Proposals, labels: Instances) -> tuple[Array, Array]:
        """Return the (proposals, labels) IoU matrix, and each label's box."""

    def compute_sides(self, boxes: Array, /) -> Array:
        """Return (N, 2) side lengths."""

    def find_overlaps(self, boxes: Array, pair_mask: Array, /) -> tuple[Array, Array, Array]:
        """Return the rows, columns and intersections of the pairs in `pair_mask` that overlap."""

    def encode_deltas(self, proposal_boxes: Array, target_boxes: Array) -> Array:
        """Return R-CNN deltas: the centre's shift in proposal sides, log side ratios, any turn."""

    def decode_deltas(self, proposal_boxes: Array, deltas: Array, view: TileView) -> Array: ...

    def build_instances(
        self, boxes: Array, scores: Array, classes: Array, view: TileView, /
    ) -> Instances: ...


class UprightCoder:
    def get_proposal_boxes(self, proposals: Proposals) -> Array:
        return proposals.xyxy

    def match_labels(self, proposals: Proposals, labels: Instances) -> tuple[Array, Array]:
        return boxes.compute_iou(proposals.xyxy, labels.xyxy), labels.xyxy

    def compute_sides(self, xyxy: Array) -> Array:
        return np.asarray(xyxy[:, 2:] - xyxy[:, :2])

    def find_overlaps(self, xyxy: Array, pair_mask: Array) -> tuple[Array, Array, Array]:
        return boxes.find_overlaps(xyxy, xyxy, pair_mask)

    def encode_deltas(self, proposal_boxes: Array, target_boxes: Array) -> Array:
        sides = self.compute_sides(proposal_boxes).clip(min=1)
        shifts = (_compute_centres(target_boxes) - _compute_centres(proposal_boxes)) / sides
        return np.hstack([shifts, np.log(self.compute_sides(target_boxes).clip(min=1) / sides)])

    def decode_deltas(self, proposal_boxes: Array, deltas: Array, view: TileView) -> Array:
        sides = self.compute_sides(proposal_boxes).clip(min=1)
        centres = _compute_centres(proposal_boxes) + deltas[:, :2] * sides
        half_sides = _scale_sides(sides, deltas) / 2
        return boxes.clip_boxes(np.hstack([centres - half_sides, centres + half_sides]), view.xyxy)

    def build_instances(
        self, xyxy: Array, scores: Array, classes: Array, view: TileView
    ) -> Instances:
        return Instances(xyxy, scores, classes)


class RotatedCoder:
    def get_proposal_boxes(self, proposals: Proposals) -> Array:
        return proposals.get_shapes().rectangles

    def match_labels(self, proposals: Proposals, labels: Instances) -> tuple[Array, Array]:
        label_boxes = rectangles.fit_rectangles(labels.to_polygons())
        ious = rectangles.compute_rectangle_iou(self.get_proposal_boxes(proposals), label_boxes)
        # An upright label may be only the bounds of a diagonal object, which is not background.
        upright_mask = shapely.is_missing(labels.get_shapes())
        upright_ious = boxes.compute_iou(proposals.xyxy, labels.xyxy) * upright_mask
        return np.maximum(ious, upright_ious), label_boxes

    def compute_sides(self, rotated: Array) -> Array:
        return rotated[:, 2:4]

    def find_overlaps(self, rotated: Array, pair_mask: Array) -> tuple[Array, Array, Array]:
        return rectangles.find_overlaps(rotated, rotated, pair_mask)

    def encode_deltas(self, proposal_boxes: Array, target_boxes: Array) -> Array:
        sides, angles = proposal_boxes[:, 2:4].clip(min=1), proposal_boxes[:, 4]
        targets = rectangles.align_rectangles(target_boxes, angles)
        shifts = _rotate_vectors(targets[:, :2] - proposal_boxes[:, :2], -angles) / sides
        log_ratios = np.log(targets[:, 2:4].clip(min=1) / sides)
        return np.column_stack([shifts, log_ratios, targets[:, 4] - angles])

    def decode_deltas(self, proposal_boxes: Array, deltas: Array, view: TileView) -> Array:
        sides, angles = proposal_boxes[:, 2:4].clip(min=1), proposal_boxes[:, 4]
        centres = proposal_boxes[:, :2] + _rotate_vectors(deltas[:, :2] * sides, angles)
        centres = centres.clip(0, (view.width, view.height))
        return np.column_stack([centres, _scale_sides(sides, deltas), angles + deltas[:, 4]])

    def build_instances(
        self, rotated: Array, scores: Array, classes: Array, view: TileView
    ) -> Instances:
        xyxy = boxes.clip_boxes(rectangles.compute_rectangle_bounds(rotated), view.xyxy)
        return Instances(xyxy, scores, classes, rectangles.to_rectangle_shapes(rotated))


UPRIGHT, ROTATED = UprightCoder(), RotatedCoder()


def get_coder(column_count: int) -> BoxCoder:
    """Return the coder whose boxes and deltas have `column_count` columns."""
    return UPRIGHT if column_count == 4 else ROTATED


def _compute_centres(xyxy: Array) -> Array:
    return np.asarray((xyxy[:, :2] + xyxy[:, 2:]) / 2)


def _scale_sides(sides: Array, deltas: Array) -> Array:
    return np.asarray(sides * np.exp(deltas[:, 2:4].clip(-MAX_LOG_SCALE, MAX_LOG_SCALE)))


def _rotate_vectors(vectors: Array, angles: Array) -> Array:
    rotated = vectors @ [1, 1j] * np.exp(1j * angles)
    return np.column_stack([rotated.real, rotated.imag])
