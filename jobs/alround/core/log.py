"""The records of a project's log. Field names are stored keys."""

from typing import Any, Literal

from pydantic import BaseModel

from alround.core.detector_record import DetectorRecord
from alround.core.holdout import Holdout
from alround.core.tile_table import Tiling
from alround.geometry.polygons import Geometry
from alround.geometry.windows import TileView

# The last two are for labelled tiles: "review" for a second opinion, "relabel" for new labels.
Role = Literal["train", "evaluation", "review", "relabel"]


class TileAssignment(BaseModel):
    """A tile that was assigned to annotators, and the reason."""

    tile_id: str
    round: str
    readings: int  # the project's label import count when the tile was assigned
    scene: str
    view: TileView
    role: Role
    reason: str
    stratum: str
    uncertainty: float | None = None
    coverage_gain: float | None = None
    weight: float = 1  # of an evaluation tile in AP: the number of holdout tiles that it represents


class StratumCounts(BaseModel):
    name: str
    tiles: int
    covered: int  # labelled or assigned before this round
    picked: int


class Histogram(BaseModel):
    counts: list[int]  # in equal bins from 0 to `top`
    top: float


class LogEntry(BaseModel):
    """One committed round. Once it is in the log, its tiles are assigned."""

    round: str
    spec: dict[str, Any]  # with defaults filled in
    written: list[str]  # dotted paths of the fields that the user set
    tiling: Tiling
    holdout: Holdout | None  # only in the entry that froze it
    classes: list[str]
    detector: DetectorRecord | None
    switched: list[int]  # indices of the classes whose pre-labels take SAM2's boxes
    picks: list[TileAssignment]
    released: list[str]  # ids of earlier assignments that return to the pool
    uncertainty: Histogram | None  # over the pool
    notes: list[str]
    counts: dict[str, int]
    strata: list[StratumCounts]
    gaps: list[str]
    # Format 1 lacks the rest.
    scene_owner: str = ""  # of the `SceneRegistry` bindings of the scene names in `picks`
    training_digest: str = ""  # of the tiles and labels that `detector` was trained on
    geometry: Geometry = "box"  # of the pre-labels
    model_revisions: dict[str, str] = {}  # by role, as in the manifest
    searched_classes: list[str] = []  # for which search selected tiles
    evaluated_classes: list[str] = []  # whose AP is estimated from this entry's evaluation tiles


def find_round_entry(log: list[LogEntry], round_name: str) -> LogEntry | None:
    """Return the round's entry, or None if it has not committed one."""
    return next((entry for entry in log if entry.round == round_name), None)


def get_assignments(log: list[LogEntry], *roles: Role) -> list[TileAssignment]:
    """Return the unreleased assignments with one of `roles`; by default, train and evaluation."""
    by_tile_id: dict[str, TileAssignment] = {}
    for entry in log:
        for tile_id in entry.released:
            by_tile_id.pop(tile_id, None)
        by_tile_id |= {assignment.tile_id: assignment for assignment in entry.picks}
    roles = roles or ("train", "evaluation")
    return [assignment for assignment in by_tile_id.values() if assignment.role in roles]


def get_frozen_holdout(log: list[LogEntry]) -> Holdout | None:
    """Return the project's holdout, or None if no round has frozen one."""
    return next((entry.holdout for entry in log if entry.holdout), None)


def find_latest_detector_entry(log: list[LogEntry]) -> LogEntry | None:
    """Return the last entry that has a detector."""
    return next((entry for entry in reversed(log) if entry.detector), None)
