"""The strategy for each value of `spec.selection.strategy`.

A strategy first names its candidates. The caller loads their summaries, which may need a model,
and the strategy then selects the batch from those.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from alround.arrays import Array
from alround.core.proposals import Proposals
from alround.geometry.instances import Instances
from alround.selection.baselines import compute_entropy, select_core_set
from alround.selection.ocds import Coverage
from alround.selection.pool import Pool, SelectedTile
from alround.selection.pool_scores import (
    PoolScores,
    TileScore,
    TileScorer,
    build_shortlist,
    rank_by_uncertainty,
)
from alround.selection.tile_summary import TileSummary, compute_centre, compute_directions
from alround.selection.uncertainty_weights import score_tile

# These bound the time and memory of the last step of OCDS. In a larger pool, the other tiles are
# candidates in `greedi`, whose winners join the sample.
SAMPLED_TILES = 4000
SAMPLED_TILES_PER_SELECTION = 3
MAX_COVERED_TILES = 10_000
# With few objects for each selected tile, the batch fits the sample and not the pool.
MIN_OBJECTS, OBJECTS_PER_SELECTION, MAX_OBJECTS = 12_000, 16, 20_000
MAX_SHORTLIST = 5000

Summaries = Mapping[int, TileSummary]


class SelectionRequest(NamedTuple):
    pool: Pool
    batch_size: int  # from 1 to the pool's size
    seed: int
    expansion: float  # theta: the shortlist's size, in batches
    scores: PoolScores | None = None  # None without a detector, or without a `scorer`
    is_calibrated: bool = False
    winner_indices: Sequence[int] = ()  # of `greedi`, if the pool is larger than its sample


class Candidates(NamedTuple):
    """The indices of the tiles whose summaries a strategy needs."""

    uncertain: Sequence[int] = ()
    sampled: Sequence[int] = ()
    covered: Sequence[int] = ()
    winners: Sequence[int] = ()

    @property
    def tile_indices(self) -> list[int]:
        return sorted({*self.uncertain, *self.sampled, *self.covered, *self.winners})


class Strategy(Protocol):
    @property
    def scorer(self) -> TileScorer | None:
        """The strategy's uncertainty measure, or None if it does not use the detector."""

    def needs_signatures(self, *, has_scores: bool, is_calibrated: bool) -> bool:
        """Return whether it selects by coverage of the entire pool, and so uses `greedi`."""

    def choose_candidates(self, request: SelectionRequest) -> Candidates:
        """Return the tiles whose summaries `select_tiles` needs."""

    def select_tiles(
        self, request: SelectionRequest, candidates: Candidates, summaries: Summaries
    ) -> list[SelectedTile]:
        """Return exactly `request.batch_size` free tiles, best first."""


@dataclass(frozen=True)
class OcdsStrategy:
    """OCDS over the FDSU shortlist for a fraction of the batch, and over the pool for the rest."""

    scorer: TileScorer | None = None
    calibrated_fdsu_fraction: float = 0
    uncalibrated_fdsu_fraction: float = 0

    def needs_signatures(self, *, has_scores: bool, is_calibrated: bool) -> bool:
        return not has_scores or self._get_fdsu_fraction(is_calibrated) < 1

    def count_fdsu_tiles(self, request: SelectionRequest) -> int:
        if request.scores is None:
            return 0
        return int(request.batch_size * self._get_fdsu_fraction(request.is_calibrated))

    def choose_candidates(self, request: SelectionRequest) -> Candidates:
        pool, batch_size = request.pool, request.batch_size
        shortlist = []
        if request.scores:
            uncertainty, classes, _ = request.scores
            size = compute_shortlist_size(batch_size, request.expansion)
            shortlist = build_shortlist(pool.free_indices, uncertainty, classes, size).tolist()
        sample_sizes = compute_sample_sizes(pool, batch_size)
        sampled = [
            tile_index
            for stratum_index, tile_indices in pool.iter_strata(np.flatnonzero(sample_sizes))
            for tile_index in tile_indices[: sample_sizes[stratum_index]].tolist()
        ]
        covered = pool.covered_indices[:MAX_COVERED_TILES].tolist()
        return Candidates(shortlist, sampled, covered, request.winner_indices)

    def select_tiles(
        self, request: SelectionRequest, candidates: Candidates, summaries: Summaries
    ) -> list[SelectedTile]:
        uncertain, sampled, covered, winners = candidates
        centre = compute_centre([summaries[index] for index in [*sampled, *covered]])
        vectors = {index: compute_directions(summaries[index], centre) for index in summaries}

        target_indices = list(dict.fromkeys([*uncertain, *sampled]))
        objects = np.concatenate([vectors[index] for index in target_indices])
        weights = np.concatenate([summaries[index].weights for index in target_indices])
        random = np.random.default_rng(request.seed)
        object_count = np.clip(OBJECTS_PER_SELECTION * request.batch_size, MIN_OBJECTS, MAX_OBJECTS)
        object_sample = np.sort(random.permutation(len(weights))[:object_count])
        objects, weights = objects[object_sample], weights[object_sample]
        # A winner may resemble no sampled object, so its tile embedding counts as one more.
        coverage = Coverage(
            np.vstack([objects, *(vectors[index][0] for index in winners)]),
            np.pad(weights, (0, len(winners)), "mean"),
        )
        coverage.add_tiles([vectors[index] for index in covered])

        fdsu_count = self.count_fdsu_tiles(request)
        gains = coverage.select_tiles(
            [vectors[index] for index in uncertain], np.array([fdsu_count])
        )
        selected = [SelectedTile(uncertain[offset], "fdsu-ocds", gain) for offset, gain in gains]
        if coverage_count := request.batch_size - fdsu_count:
            selected_indices = [tile.tile_index for tile in selected]
            pool = request.pool.with_covered(selected_indices)
            # In shuffled order, so that copies of a tile do not all go to the first stratum.
            remaining = pool.free_indices[np.isin(pool.free_indices, [*sampled, *winners])]
            gains = coverage.select_tiles(
                [vectors[index] for index in remaining.tolist()],
                pool.compute_quotas(coverage_count, remaining),
                pool.stratum_indices[remaining],
            )
            selected += [
                SelectedTile(int(remaining[offset]), "coverage", gain) for offset, gain in gains
            ]
        return selected

    def _get_fdsu_fraction(self, is_calibrated: bool) -> float:
        return self.calibrated_fdsu_fraction if is_calibrated else self.uncalibrated_fdsu_fraction


@dataclass(frozen=True)
class RankingStrategy:
    """The most uncertain tiles or, without scores, a random sample."""

    reason: str
    scorer: TileScorer | None = None

    def needs_signatures(self, *, has_scores: bool, is_calibrated: bool) -> bool:
        return False

    def choose_candidates(self, request: SelectionRequest) -> Candidates:
        return Candidates()

    def select_tiles(
        self, request: SelectionRequest, candidates: Candidates, summaries: Summaries
    ) -> list[SelectedTile]:
        if request.scores is None:
            return select_at_random(request.pool, request.batch_size)
        ranked = rank_by_uncertainty(request.pool.free_indices, request.scores.uncertainty)
        return [SelectedTile(index, self.reason) for index in ranked[: request.batch_size].tolist()]


class CoreSetStrategy:
    """Greedy k-centre on tile embeddings."""

    scorer = None

    def needs_signatures(self, *, has_scores: bool, is_calibrated: bool) -> bool:
        return False

    def choose_candidates(self, request: SelectionRequest) -> Candidates:
        sample_size = compute_uniform_sample_size(request.batch_size)
        return Candidates(
            sampled=request.pool.free_indices[:sample_size].tolist(),
            covered=request.pool.covered_indices[:MAX_COVERED_TILES].tolist(),
        )

    def select_tiles(
        self, request: SelectionRequest, candidates: Candidates, summaries: Summaries
    ) -> list[SelectedTile]:
        sampled, covered = candidates.sampled, candidates.covered
        embeddings = [summaries[index].vectors[0] for index in [*sampled, *covered]]
        free_embeddings, covered_embeddings = np.split(
            np.array(embeddings, np.float32), [len(sampled)]
        )
        offsets = select_core_set(free_embeddings, covered_embeddings, request.batch_size)
        return [SelectedTile(sampled[offset], "coreset") for offset in offsets]


def select_at_random(pool: Pool, batch_size: int) -> list[SelectedTile]:
    """Return a seeded uniform sample of up to `batch_size` free tiles."""
    return [SelectedTile(index, "random") for index in pool.free_indices[:batch_size].tolist()]


def _score_by_entropy(detections: Instances, proposals: Proposals, class_count: int) -> TileScore:
    _, class_totals = score_tile(detections, proposals, class_count)
    return compute_entropy(detections.scores), class_totals


def compute_shortlist_size(batch_size: int, expansion: float) -> int:
    return min(math.ceil(batch_size * expansion), max(MAX_SHORTLIST, 2 * batch_size))


def compute_uniform_sample_size(batch_size: int) -> int:
    return max(SAMPLED_TILES, SAMPLED_TILES_PER_SELECTION * batch_size)


def compute_sample_sizes(pool: Pool, batch_size: int) -> Array:
    """Return a sample size for each of the pool's strata, which is several times its quota."""
    stratum_sizes = pool.free_counts
    # One more than the quota samples every stratum, unless there are too many strata for that.
    quotas = pool.compute_quotas(batch_size) + (len(stratum_sizes) <= SAMPLED_TILES)
    proportional_sizes = np.ceil(SAMPLED_TILES * stratum_sizes / max(stratum_sizes.sum(), 1) - 0.5)
    return np.asarray(np.maximum(SAMPLED_TILES_PER_SELECTION * quotas, proportional_sizes), int)


# The names are those of `alround_specs.round.Strategy`.
STRATEGIES: Mapping[str, Strategy] = {
    "auto": OcdsStrategy(score_tile, calibrated_fdsu_fraction=1, uncalibrated_fdsu_fraction=0.5),
    "coverage": OcdsStrategy(),
    "fdsu-ocds": OcdsStrategy(score_tile, calibrated_fdsu_fraction=1, uncalibrated_fdsu_fraction=1),
    "fdsu": RankingStrategy("fdsu", score_tile),
    "entropy": RankingStrategy("entropy", _score_by_entropy),
    "random": RankingStrategy("random"),
    "coreset": CoreSetStrategy(),
}
