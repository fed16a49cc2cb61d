"""An ALCampaign's status, which the operator stores and `alround status` computes."""

from typing import Literal

from pydantic import ConfigDict, Field

from alround_specs.fields import StrictModel
from alround_specs.status import Conditions, RoundResult

CampaignState = Literal[
    "Running", "Waiting", "Scheduled", "Suspended", "Blocked", "Failed", "Succeeded"
]
MAX_LISTED_ROUNDS = 100


class PublishedRound(RoundResult):
    name: str
    """The round's name."""


class CampaignStatus(StrictModel):
    model_config = ConfigDict(extra="ignore")

    observed_generation: int = -1
    """The `metadata.generation` that this status describes."""
    state: CampaignState | None = None
    """A one-word summary of the conditions."""
    reason: str | None = None
    """The cause of the state, as a CamelCase identifier. In `Succeeded`, why the campaign
    stopped."""
    message: str | None = None
    """The cause of the state and any required action, as human-readable text."""
    conditions: Conditions = []  # noqa: RUF012
    """Conditions that follow the kstatus conventions."""
    round: str | None = None
    """The name of the current round, or else of the last published one."""
    rounds_published: int = 0
    """The number of published rounds, without those of a schedule whose ALRounds were deleted."""
    tiles_labelled: int | None = None
    """The `tilesLabelled` of the last published round."""
    detector_ap: float | None = Field(default=None, alias="detectorAP")
    """The `detectorAP` of the last published round."""
    rounds: list[PublishedRound] = Field(default=[])
    """The results of the last 100 published rounds, oldest first."""
    next_schedule_time: str | None = None
    """The next time in `spec.schedule`."""
