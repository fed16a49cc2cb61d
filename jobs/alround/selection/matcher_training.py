"""Fits a `Matcher`: a linear discriminant against the archive, corrected by labelled tiles.

Follows Hariharan, Malik and Ramanan, "Discriminative decorrelation" (ECCV 2012). Unlabelled
proposals give only a mean and a covariance, and are never negatives.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from alround.arrays import Array, Floats, normalise_l2
from alround.core.proposals import Proposals
from alround.geometry.boxes import compute_iou
from alround.geometry.instances import Instances
from alround.selection.matcher import (
    MASK_TRAITS,
    Matcher,
    compute_overlap_mask,
    compute_trait_penalties,
)

MATCH_IOU = 0.5
# The covariance is that of each tile's first proposals, which are the most like objects. This
# multiple of its mean eigenvalue is added to its diagonal.
BACKGROUND_PROPOSAL_COUNT, SHRINKAGE = 60, 1.5
# For each of `MASK_TRAITS`: the penalty at one standard deviation from the class's mean, and the
# least standard deviation. They are the logarithms of length, width, their ratio, solidity and
# contrast, and then fill, red, green and blue.
TRAIT_PENALTIES = np.array([0.03, 0.03, 0.004, 0.004, 0, 0.004, 0.004, 0.004, 0.004], np.float32)
MIN_TRAIT_DEVIATIONS = np.array([0.18, 0.18, 0.24, 0.1, 1, 0.08, 0.09, 0.09, 0.09], np.float32)
# Known objects outscore new ones, especially if they share a tile. From objects on k tiles, a
# match is likely at THRESHOLD x k / (k + 1) of their height over the average proposal.
THRESHOLD = 0.5
# A negative that scores over the margin is penalised with this weight.
NEGATIVE_MARGIN, NEGATIVE_WEIGHT = 0.4, 2
MAX_NEGATIVES = 1000
MAX_ITERATIONS = 50


class Whitening(NamedTuple):
    """Maps embeddings to a space in which the archive's proposals are about uncorrelated."""

    centre: Floats  # (D,)
    matrix: Floats  # (D, D), for `Proposals.compute_directions`

    @classmethod
    def fit(cls, tiles: Iterable[Proposals]) -> "Whitening":
        """Return the whitening of the proposals of `tiles`, of which there is at least one."""
        parts = []
        for tile in tiles:  # its own embedding counts too, so that every tile has a row
            embeddings = tile.embeddings[:BACKGROUND_PROPOSAL_COUNT] + tile.tile_embedding
            parts += [embeddings, tile.tile_embedding[None]]
        rows = np.concatenate(parts)
        centre = rows.mean(axis=0)
        rows -= centre
        eigenvalues, eigenvectors = np.linalg.eigh((rows.T @ rows).astype(float) / len(rows))
        scales = (eigenvalues.clip(min=0) + SHRINKAGE * eigenvalues.mean() + 1e-9) ** -0.5
        return cls(centre, (eigenvectors * scales).astype(np.float32))

    def compute_unit_vectors(self, proposals: Proposals) -> Floats:
        """Return the (N, D) whitened embeddings, scaled to unit length."""
        return normalise_l2(proposals.project(self.centre, self.matrix))


class KnownObjects(NamedTuple):
    """One tile's evidence, in its pixels."""

    proposals: Proposals
    objects: Instances
    ignored_xyxy: Array
    searched_classes: Sequence[int]  # its other proposals are negatives for these only
    min_iou: float = MATCH_IOU  # of an object with its proposal


def fit_matcher(
    evidence: Sequence[KnownObjects], class_indices: Sequence[int], whitening: Whitening
) -> Matcher | None:
    """Return a matcher of those `class_indices` that have an object with a proposal, if any has."""
    centre, matrix = whitening
    directions = np.vstack([tile.proposals.compute_directions(centre) for tile in evidence])
    traits = np.vstack([tile.proposals.traits for tile in evidence])
    rows = []
    for class_index in class_indices:
        masks = [_label_proposals(tile, class_index) for tile in evidence]
        positive_mask, negative_mask = map(np.concatenate, zip(*masks, strict=True))
        if not positive_mask.any():
            continue
        positive_traits = traits[positive_mask, MASK_TRAITS]
        means = positive_traits.mean(axis=0)
        gains = TRAIT_PENALTIES / (positive_traits.var(axis=0) + MIN_TRAIT_DEVIATIONS**2)
        penalties = compute_trait_penalties(traits[negative_mask], means[:, None], gains[:, None])
        weight = _fit_weight(
            directions[positive_mask], directions[negative_mask], penalties[:, 0], matrix
        )
        tile_count = sum(bool(mask.any()) for mask, _ in masks)
        threshold = np.float32(THRESHOLD * tile_count / (tile_count + 1))
        rows.append((class_index, weight, threshold, means, gains))
    if not rows:
        return None
    return Matcher(centre, *(np.stack(column, axis=-1) for column in zip(*rows, strict=True)))


def _label_proposals(tile: KnownObjects, class_index: int) -> tuple[Array, Array]:
    """Return masks of each object's best proposal, and of the proposals that are on no object."""
    xyxy, object_xyxy = tile.proposals.xyxy, tile.objects.xyxy[tile.objects.classes == class_index]
    positive_mask = np.zeros(len(xyxy), bool)
    if len(xyxy):
        ious = compute_iou(object_xyxy, xyxy)
        positive_mask[ious.argmax(axis=1)[ious.max(axis=1) >= tile.min_iou]] = True
    overlap_mask = compute_overlap_mask(xyxy, np.vstack([object_xyxy, tile.ignored_xyxy]))
    negative_mask = ~overlap_mask.any(axis=1) & (class_index in tile.searched_classes)
    return positive_mask, np.asarray(negative_mask)


def _fit_weight(positives: Floats, negatives: Floats, penalties: Floats, matrix: Floats) -> Floats:
    """Return a (D,) weight whose mean product with the `positives` is 1."""
    prototype = positives.mean(axis=0) @ matrix
    length = max(float(np.linalg.norm(prototype)), 1e-9)
    direction, matrix = prototype / length, matrix / length
    if len(negatives):
        scores = negatives @ (matrix @ direction) - penalties
        indices = np.argsort(-scores, kind="stable")[:MAX_NEGATIVES]
        hardest = negatives[indices] @ matrix
        direction = _avoid_negatives(direction.astype(float), hardest, penalties[indices])
    return np.asarray(matrix @ direction, np.float32)


def _avoid_negatives(prototype: Array, negatives: Array, penalties: Array) -> Array:
    """Return a w near the unit vector `prototype`, with w . prototype = 1, and low on negatives."""
    from scipy.optimize import minimize

    excesses = negatives @ prototype - penalties - NEGATIVE_MARGIN
    residuals = negatives - np.outer(negatives @ prototype, prototype)

    def compute_loss(offset: Array) -> tuple[float, Array]:
        violations = (excesses + residuals @ offset).clip(min=0)
        loss = offset @ offset + NEGATIVE_WEIGHT * violations @ violations
        return loss / 2, offset + NEGATIVE_WEIGHT * violations @ residuals

    options = {"maxiter": MAX_ITERATIONS}
    result = minimize(compute_loss, 0 * prototype, jac=True, method="L-BFGS-B", options=options)
    return np.asarray(prototype + result.x)
