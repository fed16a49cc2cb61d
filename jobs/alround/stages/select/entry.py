"""Builds the log entry that records a selected batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from alround.catalogue.strata import find_gaps
from alround.compute.models import TileModels
from alround.core.log import (
    LogEntry,
    Role,
    StratumCounts,
    TileAssignment,
    get_assignments,
)
from alround.hashing import hash_values
from alround.selection.pool import SelectedTile
from alround.selection.tile_state import TileCounts
from alround.stages.batch_plan import BatchPlan
from alround.stages.catalogue import get_tiling
from alround.stages.detect.training import TrainedDetector
from alround.stages.labels import ProjectLabels
from alround.stages.search.batch import SearchResult
from alround.stages.select.candidates import (
    HOLDOUT_REASON,
    RELABEL_REASON,
    REVIEW_REASON,
    SelectResult,
)
from alround_specs.round import MUTABLE_FIELDS, Prelabels, Spec

ROLE_BY_REASON: dict[str, Role] = {
    HOLDOUT_REASON: "evaluation",
    REVIEW_REASON: "review",
    RELABEL_REASON: "relabel",
}
MAX_REPORTED_STRATA = 1000
# `project` may be spelt in several ways, and any spelling that reaches this log is equivalent.
UNCOMPARED_FIELDS = {"project", "campaign", *MUTABLE_FIELDS}


@dataclass(frozen=True)
class Batch:
    """The results of the stages that precede a commit."""

    labels: ProjectLabels
    plan: BatchPlan
    detector: TrainedDetector | None
    selection: SelectResult
    counts: TileCounts  # without the tiles that selection found unusable
    notes: Sequence[str]
    searched: SearchResult


def build_entry(
    round_name: str, spec: Spec, batch: Batch, models: TileModels, log: list[LogEntry]
) -> LogEntry:
    """Return the entry to append to `log`."""
    plan, detector, ledger = batch.plan, batch.detector, batch.labels.ledger
    tiles, strata = batch.selection.tiles, batch.selection.tiles.catalogue.strata
    reassigned = [
        SelectedTile(index, reason)
        for numbers, reason in (
            (plan.review_numbers, REVIEW_REASON),
            (plan.relabel_numbers, RELABEL_REASON),
        )
        for index in tiles.table.find_numbers(numbers).tolist()
    ]
    earlier_assignments = get_assignments(log)
    scene_by_tile_id = {a.tile_id: a.scene for entry in log for a in entry.picks}
    return LogEntry(
        round=round_name,
        spec=spec.model_dump(),
        written=list_written_fields(spec),
        tiling=get_tiling(spec.archive),
        holdout=plan.rules.holdout if plan.is_holdout_new else None,
        classes=detector.classes if detector else ledger.classes,
        detector=detector.record if detector else None,
        switched=_get_switched_classes(spec.prelabels, detector, log),
        picks=[
            _build_assignment(round_name, batch, selected, scene_by_tile_id)
            for selected in batch.selection.selected + reassigned
        ],
        released=[assignment.tile_id for assignment in plan.released],
        uncertainty=batch.selection.uncertainty,
        notes=[*dict.fromkeys(batch.notes), *plan.notes],
        counts={
            "pool": int(batch.counts.free.sum()),
            "reserved": int(batch.counts.reserved.sum()),
            "trained_on": detector.training_tile_count if detector else 0,
            "readings": len(batch.labels.imports),
            "handed_out_before": len(earlier_assignments),
            **ledger.count_states(earlier_assignments),
        },
        strata=_count_strata(batch),
        gaps=find_gaps(strata, batch.counts.usable),
        scene_owner=f"round/{round_name}",
        training_digest=detector.training_digest if detector else "",
        geometry=detector.record.geometry if detector else ledger.resolve_geometry(spec.geometry),
        model_revisions={role: model.revision for role, model in models.by_role.items() if model},
        searched_classes=list(batch.searched.classes),
        evaluated_classes=plan.evaluated_classes,
    )


def list_written_fields(spec: Spec) -> list[str]:
    """Return the dotted paths of the frozen fields that the user set."""
    return list(flatten_fields(spec.model_dump(exclude_unset=True, exclude=UNCOMPARED_FIELDS)))


def flatten_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the leaves of a dumped spec by dotted path, such as `labels[0].uri`."""
    return dict(_iter_leaves(fields, ""))


def _iter_leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_leaves(item, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for index, item in enumerate(value):
            yield from _iter_leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def _build_assignment(
    round_name: str, batch: Batch, selected: SelectedTile, scene_by_tile_id: dict[str, str]
) -> TileAssignment:
    index, tiles = selected.tile_index, batch.selection.tiles
    role = ROLE_BY_REASON.get(selected.reason, "train")
    tile_id, scene = tiles.table.get_id(index), tiles.table.get_scene(index).name
    if role == "review":  # a separate id, so that no label format can read it as a correction
        tile_id = f"t{hash_values(tile_id, role)}"
    # Another image may have had this scene's name, and a tile can be relabelled many times.
    is_id_taken = scene_by_tile_id.get(tile_id, scene) != scene
    if role == "relabel" or is_id_taken or scene in batch.labels.scene_map.former_names:
        tile_id = f"t{hash_values(tile_id, role, round_name)}"
    scores = batch.selection.scores if role == "train" else None
    return TileAssignment(
        tile_id=tile_id,
        round=round_name,
        readings=len(batch.labels.imports),
        scene=scene,
        view=tiles.table.get_view(index),
        role=role,
        reason=selected.reason,
        stratum=tiles.catalogue.strata.get_name(tiles.stratum_indices[index]),
        uncertainty=float(scores.uncertainty[index]) if scores else None,
        coverage_gain=selected.coverage_gain,
        weight=selected.weight,
    )


def _count_strata(batch: Batch) -> list[StratumCounts]:
    """Return the largest non-empty strata, largest first."""
    tiles, selected = batch.selection.tiles, batch.selection.selected
    strata = tiles.catalogue.strata
    training_indices = [tile.tile_index for tile in selected if tile.reason != HOLDOUT_REASON]
    tile_counts, covered_counts = batch.counts.usable, batch.counts.covered
    selected_counts = np.bincount(
        tiles.stratum_indices[training_indices], minlength=len(strata.values)
    )
    return [
        StratumCounts(
            name=strata.get_name(index),
            tiles=tile_counts[index],
            covered=covered_counts[index],
            picked=selected_counts[index],
        )
        for index in np.argsort(-tile_counts, kind="stable")[:MAX_REPORTED_STRATA]
        if tile_counts[index]
    ]


def _get_switched_classes(
    settings: Prelabels, detector: TrainedDetector | None, log: list[LogEntry]
) -> list[int]:
    batch_count = sum(bool(entry.picks) for entry in log)
    is_expired = settings.switch_rounds is not None and batch_count >= settings.switch_rounds
    if detector is None or is_expired or settings.switch_boxes == "never":
        return []
    if settings.switch_boxes == "always":
        return list(range(len(detector.classes)))
    return detector.switchable_classes
