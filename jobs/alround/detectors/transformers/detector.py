"""Decides what fine-tuning starts from, runs it, and serves the cached detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from alround.compute.archive_inference import compute_archive
from alround.compute.cached_inference import InferenceJob, compute_missing
from alround.compute.models import ModelResolver, PretrainedModels, find_changed_models
from alround.compute.runner import LoadedTile, Runner
from alround.compute.tile_set import TileSet
from alround.core.log import LogEntry, get_assignments
from alround.core.shard_index import ShardIndex
from alround.detectors.interface import (
    ArchiveScope,
    FitResult,
    PreparedPredictor,
    Scope,
    TrainingData,
    build_folds,
)
from alround.detectors.probe.training import MIN_OBJECT_COUNT
from alround.detectors.transformers.training import FineTuningTask, validate_gpu
from alround.detectors.transformers.worker import DetectionWorker
from alround.geometry.instances import Instances
from alround.hashing import hash_values
from alround.inference.config import FineTuningConfig
from alround.selection.tile_state import compute_assigned_mask
from alround.store.cache import Cache
from alround.store.detections import read_detections
from alround.store.project import Project
from alround.store.work_files import ArchiveIndex
from alround_specs.models import Detector as DetectorSettings

# Fine-tuning continues from an earlier round's detector if these fields are equal.
ARCHITECTURE_FIELDS = ("type", "model", "backbone")


@dataclass(frozen=True)
class TransformersDetector:
    settings: DetectorSettings
    tile_size: int
    seed: int
    project: Project
    cache: Cache
    resolver: ModelResolver
    runner: Runner

    def fit(self, tiles: TileSet, data: TrainingData) -> FitResult | None:
        # The model's loss treats every unlabelled object as background, for every class.
        complete = {index: tile for index, tile in data.labels.items() if tile.searched_mask.all()}
        notes = []
        if omitted_count := len(data.labels) - len(complete):
            notes.append(
                f"Fine-tuning omitted {omitted_count:,} tile(s) not searched for every class."
            )
        data = data._replace(labels=complete)
        if sum(len(labels.boxes.xyxy) for labels in data.labels.values()) < MIN_OBJECT_COUNT:
            return None
        pretrained = self.resolver.resolve_pretrained_models(self.settings)
        parent = self._find_parent_entry(data.log, pretrained)
        start_file = parent.detector.file if parent and parent.detector else None
        file = self._fine_tune(tiles, data, pretrained, start_file)
        if not (parent and start_file and parent.classes == data.classes):
            return FitResult(file, [], notes)
        # Cross-validation would triple the cost. The parent was not trained on its own batch.
        later_entries = data.log[data.log.index(parent) :]
        later_mask = compute_assigned_mask(tiles.table, get_assignments(later_entries, "train"))
        later_indices = [index for index in data.labels if later_mask[index]]
        return FitResult(file, build_folds(self, start_file, tiles, later_indices), notes)

    def prepare_predictor(self, file: str, tiles: TileSet, scope: Scope) -> PreparedPredictor:
        create_worker = partial(DetectionWorker, detector_file=self.project.detectors / file)
        job = InferenceJob("infer", self.cache.get_detection_directory(file), create_worker)
        if isinstance(scope, ArchiveScope):
            tiles, index, _ = compute_archive(
                job, tiles, scope.work_directory, self.runner, scope.tile_filter
            )
            return PreparedPredictor(_ArchivePredictor(index), tiles)
        result = compute_missing(job, tiles, scope, self.runner)
        shards = ShardIndex.create_empty(len(tiles.table)).with_shards(result.shard_by_tile)
        return PreparedPredictor(_CachedPredictor(shards), result.tiles)

    def _find_parent_entry(
        self, log: list[LogEntry], pretrained: PretrainedModels
    ) -> LogEntry | None:
        """Return the latest round whose detector descends from `pretrained`."""
        settings = self.settings.model_dump()
        for entry in reversed(log):
            if (
                entry.detector
                and all(entry.spec["detector"][key] == settings[key] for key in ARCHITECTURE_FIELDS)
                and not find_changed_models(self.project, entry, pretrained.by_role)
            ):
                return entry
        return None

    def _fine_tune(
        self,
        tiles: TileSet,
        data: TrainingData,
        pretrained: PretrainedModels,
        start_file: str | None,
    ) -> str:
        """Return the stored detector's file name."""
        max_size = -(-self.tile_size // 16) * 32  # twice the tile, rounded up to a multiple of 32
        config = FineTuningConfig(
            *pretrained,
            classes=data.classes,
            size=min(self.settings.size, max_size),
            epochs=self.settings.epochs,
            batch_size=self.settings.batch_size,
            learning_rate=self.settings.learning_rate,
            seed=self.seed,
        )
        examples = [
            (tiles.get_tile(index), labels.boxes, labels.ignored_xyxy)
            for index, labels in sorted(data.labels.items())
        ]
        example_values = [
            (tile.key, boxes.xyxy.tolist(), boxes.classes.tolist(), ignored_xyxy.tolist())
            for tile, boxes, ignored_xyxy in examples
        ]
        # Named by all its inputs, so that a rerun finds the result or its checkpoint.
        file = f"{hash_values(config, start_file, example_values)}.safetensors"
        result = self.project.detectors / file
        if not result.is_file():
            start = self.project.detectors / start_file if start_file else None
            checkpoint = self.cache.get_checkpoint_location(file)
            task = FineTuningTask(config, examples, start, checkpoint, result)
            max_worker_count = min(self.settings.batch_size, len(examples))
            step_count = config.count_steps(len(examples))
            with self.runner.progress.track_step("train", step_count, "steps") as advance:
                self.runner.executor.train(task, max_worker_count, advance, validate_gpu)
        return file


@dataclass(frozen=True)
class _CachedPredictor:
    shards: ShardIndex  # of detections

    def predict(self, batch: Sequence[LoadedTile[object]]) -> list[Instances]:
        return [read_detections(self.shards.get_shard(item.index))[item.tile.key] for item in batch]


@dataclass(frozen=True)
class _ArchivePredictor:
    index: ArchiveIndex  # of detections

    def predict(self, batch: Sequence[LoadedTile[object]]) -> list[Instances]:
        """A tile that is mostly nodata has no detections."""
        no_detections = Instances.concatenate()
        return [
            read_detections(self.index.get_shard(item.number)).get(item.tile.key, no_detections)
            for item in batch
        ]
