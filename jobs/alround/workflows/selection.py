"""The select stage of a round: candidates, then their embeddings and summaries, then the batch."""

from functools import partial

import numpy as np

from alround.compute.models import TileModels
from alround.core.tile_table import TileTable
from alround.selection.pool import SelectedTile
from alround.selection.search import SEARCH_REASON
from alround.selection.strategies import STRATEGIES, SelectionRequest
from alround.stages.batch_plan import BatchPlan
from alround.stages.detect.training import TrainedDetector
from alround.stages.precompute import embed_tiles
from alround.stages.score import ScoreResult
from alround.stages.search.batch import SearchResult
from alround.stages.select.by_metadata import select_by_metadata
from alround.stages.select.candidates import (
    HOLDOUT_REASON,
    SelectResult,
    load_summaries,
    select_evaluation_tiles,
)
from alround.stages.select.reduction import load_shortlist, select_winners
from alround.workflows.context import RoundContext


def select_batch(
    context: RoundContext,
    scored: ScoreResult,
    models: TileModels,
    plan: BatchPlan,
    detector: TrainedDetector | None,
    searched: SearchResult,
) -> SelectResult:
    """Return the training and evaluation tiles. Check the result with `is_complete`."""
    selection, tiles, runner = context.spec.selection, scored.tiles, context.runner
    if not plan.batch_size:
        return SelectResult(tiles, [])
    if selection.metadata_only:
        return select_by_metadata(selection, tiles, plan, context.cache, runner)

    covered_indices = plan.build_pool(selection, tiles).covered_indices
    winner_numbers = select_winners(
        scored, covered_indices, plan.batch_size, selection.seed, context.work_directory, runner
    )
    tiles, scores, histogram = load_shortlist(
        scored,
        tiles.load_tiles(np.append(winner_numbers, searched.numbers)),
        plan.batch_size,
        selection.expansion,
        runner,
    )
    strategy, state = STRATEGIES[selection.strategy], plan.compute_state(tiles)
    if state.free_mask.sum() < plan.batch_size:  # a scene proved unreadable
        return SelectResult(tiles, [])
    found, evaluation = _list_searched_tiles(searched, tiles.table)
    request = SelectionRequest(
        plan.build_pool(selection, tiles).with_covered([tile.tile_index for tile in found]),
        plan.batch_size - len(found),
        selection.seed,
        selection.expansion,
        scores,
        is_calibrated=bool(detector and detector.record.gate.open),
        winner_indices=tiles.table.find_numbers(winner_numbers).tolist(),
    )
    evaluation = evaluation or select_evaluation_tiles(
        state, selection.seed, plan.evaluation_size, tiles.usable_mask
    )
    if not request.batch_size:
        return SelectResult(tiles, found + evaluation, scores, histogram)
    candidates = strategy.choose_candidates(request)
    tile_indices = candidates.tile_indices
    tiles = embed_tiles(tiles, tile_indices, models, context.cache, runner)
    if len(tiles.filter_usable(tile_indices)) < len(tile_indices):  # likewise
        return SelectResult(tiles, [])
    summaries = load_summaries(tiles, tile_indices, state, scored, runner)
    task = partial(strategy.select_tiles, request, candidates)
    (training,) = runner.map_inputs("select", task, [summaries], [request.batch_size])
    return SelectResult(tiles, found + training + evaluation, scores, histogram)


def _list_searched_tiles(
    searched: SearchResult, table: TileTable
) -> tuple[list[SelectedTile], list[SelectedTile]]:
    """Return the training tiles and the evaluation tiles, all of which `table` has."""
    indices = iter(table.find_numbers(searched.numbers).tolist())
    gains, weights = searched.gain_by_number.values(), searched.weight_by_number.values()
    return (
        [SelectedTile(next(indices), SEARCH_REASON, gain) for gain in gains],
        [SelectedTile(next(indices), HOLDOUT_REASON, weight=weight) for weight in weights],
    )
