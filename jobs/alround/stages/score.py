"""Stage 5: one pass over the pool's proposals, for each tile's uncertainty and signature."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alround.arrays import Array
from alround.compute.partitions import list_partitions
from alround.compute.runner import LoadedTile, Runner, iter_batches
from alround.compute.tile_set import TileFilter, TileSet
from alround.detectors.interface import ArchiveScope, Predictor
from alround.detectors.registry import DetectorRegistry
from alround.filesystem.location import Location
from alround.hashing import hash_values
from alround.selection.greedi import compute_signature
from alround.selection.pool_scores import TileScorer
from alround.selection.strategies import STRATEGIES, compute_sample_sizes
from alround.selection.tile_summary import summarise_tile
from alround.selection.uncertainty_weights import compute_class_weights
from alround.stages.batch_plan import BatchPlan
from alround.stages.detect.training import TrainedDetector
from alround.stages.survey import FreeTileFilter
from alround.store.work_files import Columns, read_columns, write_columns
from alround_specs.round import Selection


class ScoreFile(NamedTuple):
    """A partition's free tiles. Its columns are `number`, and either or both of these groups:

    - `uncertainty`, and the `class_totals` of `uncertainty_weights.score_tile`;
    - `signature` and `weight`, as in `greedi.Signatures`.
    """

    location: Location
    tile_count: int


class ScoreResult(NamedTuple):
    tiles: TileSet
    files: Sequence[ScoreFile] = ()
    predictor: Predictor | None = None  # for the pool's tiles; None if they have no uncertainty
    class_weights: Array = np.zeros(0)
    max_uncertainty: float = 0
    mean_signature: Array | None = None  # None if they have no signature


class _PartitionTotals(NamedTuple):
    file: ScoreFile
    sums: Columns  # of `class_totals` and `signature`
    max_uncertainty: float


def score_pool(
    selection: Selection,
    tiles: TileSet,
    plan: BatchPlan,
    detector: TrainedDetector | None,
    registry: DetectorRegistry,
    work_directory: Location,
    runner: Runner,
) -> ScoreResult:
    """Write what the strategy needs of every free tile, except the files that a rerun finds."""
    if not plan.batch_size or selection.metadata_only:
        return ScoreResult(tiles)
    strategy, free_filter = STRATEGIES[selection.strategy], FreeTileFilter(plan.rules)
    scoring = None
    if detector and strategy.scorer:
        scope = ArchiveScope(work_directory, free_filter)
        predictor, tiles = registry.prepare_unadapted_predictor(detector.record, tiles, scope)
        identity = [detector.record.model_dump(mode="json"), detector.classes, selection.strategy]
        scoring = _Scoring(predictor, strategy.scorer, len(detector.classes), identity)
    is_calibrated = bool(detector and detector.record.gate.open)
    pool = plan.build_pool(selection, tiles)
    is_sampled = (pool.free_counts > compute_sample_sizes(pool, plan.batch_size)).any()
    has_signatures = bool(is_sampled) and strategy.needs_signatures(
        has_scores=bool(scoring), is_calibrated=is_calibrated
    )
    if not (scoring or has_signatures):
        return ScoreResult(tiles)

    task = _ScoringTask(free_filter, scoring, has_signatures, work_directory / "scores")
    partitions = list_partitions(tiles.grid.number_count)
    files, max_uncertainty = [], 0.0
    sums: dict[str, Array] = defaultdict(lambda: np.zeros(1, int))
    for totals in filter(None, runner.map_partitions("score", task, tiles, partitions)):
        files.append(totals.file)
        max_uncertainty = max(max_uncertainty, totals.max_uncertainty)
        sums |= {name: sums[name] + value for name, value in totals.sums.items()}
    result = ScoreResult(tiles, files, max_uncertainty=max_uncertainty)
    if scoring and files:
        class_weights = compute_class_weights(sums["class_totals"])
        result = result._replace(predictor=scoring.predictor, class_weights=class_weights)
    if has_signatures and files:
        mean_signature = sums["signature"] / sum(file.tile_count for file in files)
        result = result._replace(mean_signature=mean_signature.astype(np.float32))
    return result


class _Scoring(NamedTuple):
    predictor: Predictor
    scorer: TileScorer
    class_count: int
    identity: object  # determines the other fields


@dataclass(frozen=True)
class _ScoringTask:
    free_filter: TileFilter
    scoring: _Scoring | None
    has_signatures: bool
    directory: Location

    def __call__(self, tiles: TileSet) -> _PartitionTotals | None:
        indices = np.flatnonzero(self.free_filter(tiles))
        if not len(indices):
            return None
        location = self.directory / f"{self._hash_inputs(tiles, indices)}.parquet"
        if location.is_file():
            columns = read_columns(location)
        else:
            columns = self._compute_columns(tiles, indices)
            write_columns(self.directory, columns, location.name)
        sums = {
            name: columns[name].sum(axis=0, dtype=dtype)
            for name, dtype in (("class_totals", np.int64), ("signature", np.float64))
            if name in columns
        }
        max_uncertainty = float(np.max(columns.get("uncertainty", 0)))
        return _PartitionTotals(ScoreFile(location, len(indices)), sums, max_uncertainty)

    def _hash_inputs(self, tiles: TileSet, indices: Array) -> str:
        """A shard's name is a digest of its content, and so covers the models and the pixels."""
        shards = tiles.shards.take(indices)
        return hash_values(
            self.scoring and self.scoring.identity,
            self.has_signatures,
            tiles.suppress_fragments,
            [tiles.opened_scenes[scene.name].profile for scene in tiles.table.take(indices).scenes],
            tiles.table.numbers[indices].tolist(),
            tiles.table.windows[indices].tolist(),
            shards.shard_indices.tolist(),
            list(map(bytes.hex, shards.uris.tolist())),
        )

    def _compute_columns(self, tiles: TileSet, indices: Array) -> Columns:
        values: dict[str, list[object]] = defaultdict(list)
        for batch in iter_batches(tiles, dict.fromkeys(indices.tolist())):
            self._add_rows(batch, values)
        order = np.argsort(np.array(values["number"]))
        dtypes = {"signature": np.float16, "weight": np.float32}
        return {name: np.array(column, dtypes.get(name))[order] for name, column in values.items()}

    def _add_rows(self, batch: Sequence[LoadedTile[None]], values: dict[str, list[object]]) -> None:
        values["number"] += [item.number for item in batch]
        if self.scoring:
            predictor, scorer, class_count, _ = self.scoring
            for item, detections in zip(batch, predictor.predict(batch), strict=True):
                uncertainty, class_totals = scorer(detections, item.proposals, class_count)
                values["uncertainty"].append(uncertainty)
                values["class_totals"].append(class_totals)
        for item in batch if self.has_signatures else ():
            signature, weight = compute_signature(summarise_tile(item.proposals))
            values["signature"].append(signature)
            values["weight"].append(weight)
