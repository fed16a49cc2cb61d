"""What the log records about a trained detector. Field names are stored keys."""

from pydantic import BaseModel

from alround.geometry.polygons import Geometry

# The type of the detector that a project has until its labels can train the spec's: a `Matcher`.
MATCHER_TYPE = "matcher"


class Gate(BaseModel):
    """The calibration gate: whether the detector's confidence is reliable enough to rank tiles."""

    open: bool  # True if the gate passes
    reason: str
    calibration_error: float | None = None  # net of sampling noise
    auc: float | None = None
    confident: int = 0
    reliability: list[tuple[float, float, int]] = []  # mean confidence, precision, detection count


class HoldoutScore(BaseModel):
    """AP50 of this round's detector and of earlier ones, on the current evaluation labels."""

    version: str
    tiles: int
    ap50: float
    by_class: dict[str, float]
    history: list[tuple[str, int, float]]  # round, training tile count, AP50
    gain_error: float | None  # the standard error of the last step's gain


class DetectorFile(BaseModel):
    type: str
    file: str  # under the project's detectors/
    temperature: float
    geometry: Geometry = "box"  # of its detections
    matcher_file: str = ""  # adds the classes that had only examples

    @property
    def reads_embeddings(self) -> bool:
        return self.type in ("probe", MATCHER_TYPE) or bool(self.matcher_file)


class DetectorRecord(DetectorFile):
    folds_ap50: float | None
    holdout: HoldoutScore | None
    gate: Gate

    @property
    def ap50(self) -> float | None:
        """AP50 on the holdout if it has labels, or else on the cross-validation folds."""
        return self.holdout.ap50 if self.holdout else self.folds_ap50
