"""What the read-only commands return. Field names are the keys of their `--json` output."""

from pydantic import BaseModel

from alround.core.detector_record import DetectorRecord
from alround.core.label_imports import ImportChanges
from alround.core.label_statistics import Agreement, AssignmentCounts, RoundStatistics, StateCounts
from alround.core.manifest import RejectRecord


class StratumQuota(BaseModel):
    name: str
    tiles: int
    covered: int
    quota: int  # if the entire batch were selected by coverage


class RoundPlan(BaseModel):
    round: str
    published: bool
    scenes: int
    georeferenced: int
    pixel_m: tuple[float, float, float] | None  # minimum, median and maximum
    tiles: int
    tiles_cached: int
    tiles_empty: int
    tiles_labelled: int
    tiles_to_compute: int
    pool: int
    tiles_selected: int
    tiles_evaluation: int
    tiles_reserved: int
    holdout: dict[str, int | float] | None  # see `Holdout.summarise`
    axes: list[str]
    strata: list[StratumQuota]
    gaps: list[str]
    left_out: dict[str, int]  # excluded scenes, by reason
    rejects: list[RejectRecord]
    cache_bytes: int
    batch_bytes: int
    seconds: int
    seconds_basis: str
    precompute_gpu_hours: float  # either this or the next, by where the models run
    precompute_core_hours: float
    round_core_hours: float  # scoring and selection, or reprocessing
    notes: list[str]


class RoundStatus(RoundStatistics):
    published: bool
    trained_on: int
    detector: DetectorRecord | None
    ap50: float | None


class BudgetStatus(BaseModel):
    total: int | None
    used: int
    left: int | None


class HoldoutStatus(StateCounts):
    version: str


class ProjectStatus(BaseModel):
    project: str
    rounds: list[RoundStatus]
    tiles: AssignmentCounts
    boxes: int
    classes: list[str]
    budget: BudgetStatus
    holdout: HoldoutStatus | None
    agreement: Agreement
    relabels_pending: int
    notes: list[str]


class ImportStatus(ImportChanges):
    number: int  # for `spec.withdrawImports`
    created: str | None  # None in format 1
    source: str  # empty if only the order of `spec.labels` changed
    files: list[str]  # new or changed
    deleted_files: list[str]
    withdrawn: bool


class CachePart(BaseModel):
    name: str
    files: int
    bytes: int
    used: bool  # by the spec
    about: str
