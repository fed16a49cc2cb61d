"""Statistics of returned labels. Field names are keys of the manifest and of `status --json`."""

from pydantic import BaseModel


class StateCounts(BaseModel):
    """The number of assigned tiles in each `LabelState`."""

    pending: int
    labelled: int
    confirmed_empty: int
    skipped: int
    held: int


class AssignmentCounts(StateCounts):
    handed_out: int  # the total


class RoundStatistics(AssignmentCounts):
    round: str
    released: int
    prelabels: dict[str, int]  # boxes accepted, edited, deleted and added
    suspicious: bool  # almost every pre-label came back unchanged
    seconds_a_tile: float | None  # median annotation time


class Agreement(BaseModel):
    """Between the current labels and second opinions. Fractions are of all boxes of both."""

    tiles: int
    pending: int
    on_objects: float | None
    on_objects_and_classes: float | None
