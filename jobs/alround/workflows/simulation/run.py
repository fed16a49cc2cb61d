"""One strategy with one seed: real rounds, whose batches are labelled from ground truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from alround.arrays import Array
from alround.compute.models import TileModels
from alround.compute.tile_set import TileSet
from alround.core.labels import LabelledRegion
from alround.core.log import LogEntry
from alround.core.progress import Progress
from alround.detectors.interface import ExampleTiles
from alround.evaluation.average_precision import compute_ap50, compute_mean_ap
from alround.evaluation.learning_curves import CurvePoint
from alround.geometry.windows import Window
from alround.labels.classes import ClassNames
from alround.labels.ledger import Ledger
from alround.selection.strategies import STRATEGIES
from alround.stages.detect.samples import get_tile_labels, predict_samples, to_evaluation_samples
from alround.stages.labels import ProjectLabels
from alround.workflows.context import RoundContext
from alround.workflows.round import commit_batch
from alround_specs.round import Spec

# Each variant's changes to the spec. The last three, with `fdsu`, are the paper's ablations.
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    **{name: {"selection": {"strategy": name}} for name in STRATEGIES},
    "ocds": {"selection": {"strategy": "coverage"}},
    "no-suppression": {"selection": {"strategy": "auto"}, "saSource": {"suppressFragments": False}},
    "no-dsbs": {"selection": {"strategy": "auto"}, "prelabels": {"switchBoxes": "never"}},
}


class SimulationRun(NamedTuple):
    variant: str
    seed: int
    budgets: Sequence[int]  # cumulative tile counts, increasing
    pool_indices: Array
    test_indices: Array
    examples: Sequence[ExampleTiles] = ()


@dataclass(frozen=True)
class Simulator:
    context: RoundContext
    tiles: TileSet  # with every tile of `truth` computed
    models: TileModels
    truth: Ledger

    def iter_points(self, run: SimulationRun, project_uri: str) -> Iterator[CurvePoint]:
        """Yield a point for each budget. Rounds see only the pool, and the labels they select."""
        pool_mask = np.isin(np.arange(len(self.tiles.table)), run.pool_indices)
        regions: list[LabelledRegion] = []
        class_names = ClassNames(self.truth.classes)
        labelled_count = 0
        # A last round with no batch trains on the last budget's labels.
        for round_index, budget in enumerate([*run.budgets, run.budgets[-1]]):
            context = self._build_context(run, round_index, budget - labelled_count, project_uri)
            tiles = replace(
                self.tiles, suppress_fragments=context.spec.sa_source.suppress_fragments
            )
            labels = ProjectLabels(Ledger(regions, class_names), class_names, examples=run.examples)
            pool_tiles = tiles.with_mask(pool_mask)
            entry, _ = commit_batch(context, pool_tiles, self.models, labels, binds_scenes=False)
            if round_index:
                box_count = sum(len(region.xyxy) for region in regions)
                positive_count = sum(bool(len(region.xyxy)) for region in regions)
                point = CurvePoint(
                    run.variant, run.seed, labelled_count, box_count, positive_tiles=positive_count
                )
                yield self._add_scores(point, context, tiles, entry, run.test_indices)
            regions += [self._label_tile(pick.scene, pick.view.window) for pick in entry.picks]
            labelled_count = budget

    def count_pool_objects(self, pool_indices: Array) -> dict[str, Any]:
        """Return the fields of `CurvePoint` that labelling the entire pool would reach."""
        table = self.tiles.table
        counts = [
            len(self._label_tile(table.get_scene(index).name, table.get_view(index).window).xyxy)
            for index in pool_indices.tolist()
        ]
        return {"pool_boxes": sum(counts), "pool_positive_tiles": sum(map(bool, counts))}

    def _build_context(
        self, run: SimulationRun, round_index: int, batch_size: int, project_uri: str
    ) -> RoundContext:
        fields = self.context.spec.model_dump(
            exclude={"after", "labels", "relabel", "release", "review"}
        )
        for section, changes in VARIANTS[run.variant].items():
            fields[section] |= changes
        fields["selection"]["seed"] = run.seed
        fields["geometry"] = self.truth.resolve_geometry(self.context.spec.geometry)
        fields["project"] = project_uri
        fields["cache"] = self.context.cache.root.uri
        fields["budget"] = {"tiles": batch_size}
        fields["holdout"] = {"share": 0}
        spec = Spec.model_validate(fields)
        return replace(self.context, name=f"round-{round_index}", spec=spec, progress=Progress())

    def _label_tile(self, scene: str, window: Window) -> LabelledRegion:
        """Return the ground truth, clipped to the tile as an annotator would draw it."""
        region = self.truth.find_region(scene, window)
        assert region
        region = region.crop(window)
        class_indices = self.truth.get_boxes(region).classes
        listed = region.take(np.flatnonzero(class_indices >= 0))
        names = [self.truth.classes[index] for index in class_indices[class_indices >= 0]]
        searched = frozenset(compress(self.truth.classes, self.truth.get_searched_mask(region)))
        xyxy, _, _, shapes = listed.instances.clip(window.xyxy)
        return LabelledRegion(
            region.scene, window, xyxy, names, listed.crowds, searched, shapes=shapes
        )

    def _add_scores(
        self,
        point: CurvePoint,
        context: RoundContext,
        tiles: TileSet,
        entry: LogEntry,
        test_indices: Array,
    ) -> CurvePoint:
        if entry.detector is None:
            return point
        labels = get_tile_labels(tiles.table, self.truth, test_indices, entry.geometry)
        predictor, tiles = context.detectors.prepare_predictor(entry.detector, tiles, list(labels))
        switchings = [[], None, entry.switched]
        samples = predict_samples(
            predictor, tiles, labels, context.runner, switchings, entry.geometry
        )
        fitted_masks = np.hstack([np.array(sample.fitted_masks) for sample in samples])
        original, switched, scheduled = (
            round(100 * float(mask.mean()), 1) for mask in fitted_masks
        )
        return point._replace(
            ap50=compute_ap50(to_evaluation_samples(samples)) or 0,
            ap=compute_mean_ap(to_evaluation_samples(samples)) or 0,
            recall_own=original,
            recall_switched=switched,
            recall_scheduled=scheduled,
        )
