"""The inputs of a strategy: the evaluation order and the candidates' summaries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.compute.runner import LoadedTile, Runner
from alround.compute.tile_set import TileSet
from alround.core.log import Histogram
from alround.detectors.interface import Predictor
from alround.selection.pool import SelectedTile, interleave_groups
from alround.selection.pool_scores import PoolScores
from alround.selection.tile_state import TileState
from alround.selection.tile_summary import TileSummary, summarise_tile
from alround.selection.uncertainty_weights import summarise_with_uncertainty
from alround.stages.batch_plan import BatchPlan
from alround.stages.score import ScoreResult

HOLDOUT_REASON, REVIEW_REASON, RELABEL_REASON = "holdout", "second-opinion", "relabel"


class SelectResult(NamedTuple):
    tiles: TileSet
    selected: list[SelectedTile]  # for training, and then for evaluation
    scores: PoolScores | None = None
    uncertainty: Histogram | None = None  # over the entire pool

    def is_complete(self, plan: BatchPlan) -> bool:
        """Return False if tiles proved unusable, so that the batch must be planned again."""
        usable_indices = self.tiles.filter_usable([tile.tile_index for tile in self.selected])
        return len(usable_indices) == plan.batch_size + plan.evaluation_size


def select_evaluation_tiles(
    state: TileState, seed: int, tile_count: int, allowed_mask: Array
) -> list[SelectedTile]:
    """Return up to `tile_count` holdout tiles, with one from each unit before a second from any."""
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(state.evaluable_mask))
    ordered = interleave_groups(shuffled, state.holdout.unit_indices)
    tile_indices = ordered[allowed_mask[ordered]][:tile_count]
    return [SelectedTile(index, HOLDOUT_REASON) for index in tile_indices.tolist()]


def load_summaries(
    tiles: TileSet, tile_indices: Sequence[int], state: TileState, pool: ScoreResult, runner: Runner
) -> dict[int, TileSummary]:
    """Return each usable tile's summary, weighted by uncertainty if the tile was scored."""
    scored_mask = state.free_mask & (pool.predictor is not None)
    payloads = {index: bool(scored_mask[index]) for index in tile_indices}
    task = _SummaryTask(pool.predictor, pool.class_weights)
    return dict(runner.map_tiles("summarise", task, tiles, payloads))


@dataclass(frozen=True)
class _SummaryTask:
    """Each tile's payload is whether `predictor` covers it."""

    predictor: Predictor | None
    class_weights: Array

    def __call__(self, batch: Sequence[LoadedTile[bool]]) -> list[TileSummary]:
        scored = [item for item in batch if item.payload]
        detections = iter(self.predictor.predict(scored) if self.predictor else ())
        return [
            summarise_with_uncertainty(next(detections), item.proposals, self.class_weights)
            if item.payload
            else summarise_tile(item.proposals)
            for item in batch
        ]
