"""Scores proposals by their resemblance to a class's known objects."""

from dataclasses import dataclass

import numpy as np

from alround.arrays import Array, Floats
from alround.core.proposals import Proposals, QuantisedProposals
from alround.geometry.boxes import compute_areas, compute_intersections, suppress_conflicts
from alround.geometry.instances import Instances

# Of `Proposals.traits`: those of the mask itself, which are its size, shape and colour.
MASK_TRAITS = slice(0, 9)
# Bounded, since examples from other imagery may have another resolution or other colours.
MAX_TRAIT_PENALTY = 0.4
OBJECTNESS_PENALTY, FRAGMENT_PENALTY = 0.15, 0.05
# A detection's confidence is the logistic function of its score divided by this.
CONFIDENCE_SCALE = 0.12
MIN_CONFIDENCE = 0.02
MAX_CANDIDATES = 150
# Of the smaller box: so that neither a part nor a group repeats a better match.
MAX_OVERLAP_FRACTION = 0.5


@dataclass(frozen=True)
class Matcher:
    """A scoring function for each of C classes. The field names are keys in the stored file."""

    centre: Floats  # (D,) the archive's mean embedding
    classes: Array  # (C,) indices into the project's classes
    weight: Floats  # (D, C)
    thresholds: Floats  # (C,)
    trait_means: Floats  # (9, C), as is the next
    trait_gains: Floats

    def score_proposals(self, proposals: Proposals | QuantisedProposals) -> Floats:
        """Return (N, C) scores: over 0 for a likely object, and about 1 less for an average one."""
        scores = proposals.project(self.centre, self.weight) - self.thresholds
        scores -= compute_quality_penalties(proposals)[:, None]
        scores -= compute_trait_penalties(proposals.traits, self.trait_means, self.trait_gains)
        return scores

    def detect(self, proposals: Proposals) -> Instances:
        """Return the matching proposals, each with its likeliest class, most confident first."""
        scores = self.score_proposals(proposals)
        confidences = compute_confidences(scores.max(axis=1))
        indices = select_distinct_boxes(proposals.xyxy, confidences, MAX_CANDIDATES)
        indices = indices[confidences[indices] >= MIN_CONFIDENCE]
        classes = self.classes[scores[indices].argmax(axis=1)]
        return Instances(proposals.xyxy[indices], confidences[indices], classes)


def compute_trait_penalties(traits: Floats, means: Floats, gains: Floats) -> Floats:
    """Return (N, C) penalties for `Proposals.traits`, given the fields of a `Matcher`."""
    deviations = np.ascontiguousarray(traits.T[MASK_TRAITS, None]) - means[..., None]
    deviations *= deviations
    deviations *= gains[..., None]
    return np.asarray(np.minimum(deviations.sum(axis=0), MAX_TRAIT_PENALTY).T)


def compute_quality_penalties(proposals: Proposals | QuantisedProposals) -> Floats:
    """Return (N,) penalties. An object's parts and its shadow have embeddings like its own."""
    objectness_penalties = OBJECTNESS_PENALTY * (1 - proposals.relative_scores)
    return objectness_penalties + FRAGMENT_PENALTY * (1 - proposals.weights)


def compute_confidences(scores: Array) -> Array:
    """Return values from 0 to 1, in the order of `scores`. They are not calibrated."""
    return np.asarray((1 + np.tanh(scores / CONFIDENCE_SCALE / 2)) / 2)


def select_distinct_boxes(xyxy: Array, scores: Array, candidate_count: int) -> Array:
    """Return the indices of those of the best boxes that overlap no better one, best first."""
    order = np.argsort(-scores, kind="stable")[:candidate_count]
    conflict_mask = compute_overlap_mask(xyxy[order], xyxy[order])
    return np.asarray(order[suppress_conflicts(conflict_mask)])


def compute_overlap_mask(xyxy_a: Array, xyxy_b: Array) -> Array:
    """Return an (A, B) mask of the pairs that are probably one object, or a part and its whole."""
    min_areas = np.minimum.outer(compute_areas(xyxy_a), compute_areas(xyxy_b))
    return np.asarray(compute_intersections(xyxy_a, xyxy_b) > MAX_OVERLAP_FRACTION * min_areas)
