"""Search's part of a batch: its classes, its size, and its training and evaluation tiles."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from alround.arrays import Array, Floats, normalise_l2
from alround.selection.ocds import Coverage
from alround.selection.pool import SelectedTile

SEARCH_REASON = "search"
# A class has few labels while it is in fewer labelled tiles than this. Without examples, it must
# also be in at most the fraction of them, unless most are empty: while every class has few labels,
# uncertainty serves them better.
FEW_TILES_WITH_EXAMPLES = 20
FEW_TILES, MAX_RARE_FRACTION = 4, 0.05
# Fractions of the batch: if examples are all that every class has, or that some has, or otherwise.
FULL_FRACTION, HALF_FRACTION, MIN_FRACTION = 0.9, 0.5, 0.25
# OCDS selects a class's tiles from this many times as many. A candidate's weight is the
# exponential of its score divided by the second value.
EXPANSION, SCORE_SCALE = 3, 0.1
# The middle stratum of the evaluation sample has this many tiles for each that is drawn.
MIDDLE_STRATUM_FACTOR = 4


class SearchPlan(NamedTuple):
    class_indices: list[int]  # rarest first
    tile_count: int


class Ranking(NamedTuple):
    """One class's best tiles, best first."""

    tile_indices: Array
    scores: Floats
    vectors: Floats  # the unit vector of each tile's match


def plan_search(
    presence_mask: Array, example_classes: Collection[int], batch_size: int
) -> SearchPlan:
    """Return what to search for, from a (labelled tiles, classes) mask of where objects are."""
    class_tile_counts, labelled_count = presence_mask.sum(axis=0), len(presence_mask)
    example_mask = np.isin(np.arange(len(class_tile_counts)), list(example_classes))
    few_mask = example_mask & (class_tile_counts < FEW_TILES_WITH_EXAMPLES)
    rare_mask = (class_tile_counts > 0) & (class_tile_counts < FEW_TILES)
    if 2 * presence_mask.any(axis=1).sum() >= labelled_count:
        rare_mask &= class_tile_counts <= MAX_RARE_FRACTION * labelled_count
    fraction = MIN_FRACTION
    if few_mask.any():
        fraction = FULL_FRACTION if few_mask.all() else HALF_FRACTION
    order = np.argsort(class_tile_counts, kind="stable")
    class_indices = order[(example_mask | rare_mask)[order]].tolist()
    tile_count = max(int(fraction * batch_size), min(int(example_mask.any()), batch_size))
    return SearchPlan(class_indices if tile_count else [], tile_count if class_indices else 0)


def divide_among_classes(tile_count: int, class_count: int) -> list[int]:
    """Return each class's part of `tile_count`. The first classes get any remainder."""
    return [len(range(offset, tile_count, class_count)) for offset in range(class_count)]


def select_diverse_matches(rankings: Sequence[Ranking], tile_count: int) -> list[SelectedTile]:
    """Return up to `tile_count` distinct tiles, by OCDS over each class's best matches.

    So an object that several tiles show, or a repeated false match, counts once.
    """
    selected: dict[int, SelectedTile] = {}
    quotas = divide_among_classes(tile_count, len(rankings))
    for (tile_indices, scores, vectors), quota in zip(rankings, quotas, strict=True):
        offsets = np.flatnonzero(~np.isin(tile_indices, list(selected)))[: EXPANSION * quota]
        if not len(offsets):
            continue
        candidates = tile_indices[offsets].tolist()
        # All resemble the class, so only their differences count.
        objects = normalise_l2(vectors[offsets] - vectors[offsets].mean(axis=0))
        weights = np.exp((scores[offsets] - scores[offsets[0]]) / SCORE_SCALE)
        picks = Coverage(objects, weights).select_tiles(list(objects[:, None]), np.array([quota]))
        for offset, gain in picks:
            selected[candidates[offset]] = SelectedTile(candidates[offset], SEARCH_REASON, gain)
    return list(selected.values())


def count_ranked_evaluation_tiles(sample_size: int) -> int:
    """Return the length of the ranking that `sample_by_rank` can use."""
    top_count, middle_count, _ = _split_sample(sample_size)
    return top_count + MIDDLE_STRATUM_FACTOR * middle_count


def sample_by_rank(
    ranked_indices: Array,
    shuffled_indices: Array,
    population_size: int,
    sample_size: int,
    seed: int,
) -> dict[int, float]:
    """Return a stratified sample in random order: each tile index with its inverse probability.

    Half is the top of `ranked_indices`, a quarter is drawn from those that follow, and the rest
    from all other tiles, of which `shuffled_indices` has a uniform sample. So every tile of the
    population can be drawn, and a weighted sum over the sample is unbiased (Horvitz-Thompson).
    """
    top_count, middle_count, _ = _split_sample(sample_size)
    rng = np.random.default_rng(seed)
    # The last stratum keeps enough tiles for its part of the sample.
    max_ranked_count = population_size - (sample_size - top_count - middle_count)
    ranked_indices = ranked_indices[
        : min(count_ranked_evaluation_tiles(sample_size), max_ranked_count)
    ]
    top, middle = np.split(ranked_indices, [top_count])
    middle_sample = rng.permutation(middle)[:middle_count]
    other_count = sample_size - len(top) - len(middle_sample)
    other_sample = shuffled_indices[~np.isin(shuffled_indices, ranked_indices)][:other_count]
    strata = (
        (top, len(top)),
        (middle_sample, len(middle)),
        (other_sample, population_size - len(ranked_indices)),
    )
    weights = {index: size / len(sample) for sample, size in strata for index in sample.tolist()}
    return {index: weights[index] for index in rng.permutation(list(weights)).tolist()}


def _split_sample(sample_size: int) -> tuple[int, int, int]:
    top_count = sample_size // 2
    middle_count = (sample_size - top_count) // 2
    return top_count, middle_count, sample_size - top_count - middle_count
