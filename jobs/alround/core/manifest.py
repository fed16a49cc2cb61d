"""manifest.json: what a published round did. Field names are stored keys."""

from typing import Any

from pydantic import BaseModel

from alround.core.detector_record import DetectorRecord
from alround.core.label_statistics import Agreement, RoundStatistics
from alround.core.log import StratumCounts
from alround.geometry.polygons import Geometry


class ModelRecord(BaseModel):
    source: str
    revision: str


class RejectRecord(BaseModel):
    scene: str
    reason: str


class InferenceRecord(BaseModel):
    """See `InferenceUsage`."""

    devices: list[str]
    precisions: list[str]
    tiles: int
    tiles_per_second: float
    gpu_seconds: float
    step_seconds: dict[str, float]
    compiled_shapes: list[tuple[int, int]]
    compile_failures: list[str]


class ClassCounts(BaseModel):
    count: int
    confident: int
    area_m2: float  # of the confident detections that are georeferenced


class DetectionRecord(BaseModel):
    """What a reprocessing round published, and how much of it an earlier run had computed."""

    count: int
    confidence: float  # the least score of a confident detection
    by_class: dict[str, ClassCounts]
    duplicates: int  # removed because another scene of the same date has the object
    tiles_processed: int
    tiles_reused: int
    files_reused: int

    @property
    def confident_count(self) -> int:
        return sum(counts.confident for counts in self.by_class.values())


class Manifest(BaseModel):
    round: str
    spec: dict[str, Any]  # with defaults filled in
    versions: dict[str, str]  # by package
    models: dict[str, ModelRecord]  # by role: saSource, proposer, embedding, detector, backbone
    classes: list[str]
    geometry: Geometry = "box"  # of pre-labels and detections
    detector: DetectorRecord | None
    switched: list[str]  # the classes whose pre-labels take SAM2's boxes
    tiles_computed: int
    tiles_cached: int
    tiles_empty: int
    tiles_selected: int
    tiles_evaluation: int
    tiles_review: int
    tiles_relabel: int = 0
    scenes_opened: int
    scenes_cached: int
    counts: dict[str, int]
    reasons: dict[str, int]  # training tiles, by selection reason
    searched_classes: list[str] = []  # for which search selected tiles
    evaluation_weights: dict[str, float] = {}  # by tile id, if the sample is not uniform
    holdout: dict[str, int | float] | None  # see `Holdout.summarise`
    strata: list[StratumCounts]
    rounds: list[RoundStatistics]
    agreement: Agreement
    gaps: list[str]
    seconds: dict[str, float]  # by stage
    inference: dict[str, InferenceRecord] = {}  # by step
    renderings: dict[str, dict[str, Any]]  # by scene
    left_out: dict[str, int]  # excluded scenes, by reason
    rejects: list[RejectRecord]
    notes: list[str]
    detection_files: int
    detections: DetectionRecord | None = None
