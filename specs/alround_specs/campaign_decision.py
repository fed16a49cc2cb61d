"""A campaign's logic, as a pure function that the operator and `alround run` share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import count
from typing import Any, NamedTuple

from alround_specs.campaign import CampaignSpec
from alround_specs.campaign_status import (
    MAX_LISTED_ROUNDS,
    CampaignState,
    CampaignStatus,
    PublishedRound,
)
from alround_specs.campaign_stop import find_stop_cause
from alround_specs.schedule import compute_schedule_times
from alround_specs.status import RoundResult, State

# A round in one of these states has no work in progress, so a template edit interrupts nothing.
IDLE_STATES = ("Waiting", "Blocked", "Suspended", "Failed")
CAMPAIGN_STATE_BY_ROUND_STATE: dict[State | None, CampaignState] = {
    "Waiting": "Waiting",
    "Blocked": "Blocked",
    "Failed": "Failed",
}

RoundFields = dict[str, Any]  # an ALRound's `spec`, with only the fields that are set


class Campaign(NamedTuple):
    name: str
    spec: CampaignSpec
    creation_time: datetime | None = None  # no round is due for an earlier scheduled time

    def is_round_name(self, name: str) -> bool:
        suffix = r"\d{8}-\d{4}" if self.spec.schedule else r"[1-9]\d*"
        return bool(re.fullmatch(f"{self.name}-{suffix}", name))

    def build_round_fields(self, after: str | None = None) -> RoundFields:
        """Return the spec of a round that follows round `after`, or else of the first round."""
        fields = self.spec.template.spec.model_dump(exclude_unset=True, exclude={"suspend"})
        return fields | {"campaign": self.name} | ({"after": after} if after else {})


class ObservedRound(NamedTuple):
    name: str
    state: State | None  # None until it has a status for its current spec
    result: RoundResult = RoundResult()
    fields: RoundFields | None = None  # needed only if it has not succeeded
    reason: str | None = None
    message: str | None = None


class CampaignDecision(NamedTuple):
    status: CampaignStatus  # without conditions
    new_round: tuple[str, RoundFields] | None  # the name and spec of a round to create
    updated_rounds: Mapping[str, RoundFields]  # replacement specs, by name
    expired_names: Sequence[str]  # of finished rounds whose objects are no longer needed
    requeue_time: datetime | None


class _Step(NamedTuple):
    state: CampaignState
    reason: str
    message: str
    round_name: str | None = None  # of the current round, which may not exist yet


def decide_campaign(
    campaign: Campaign, observed_rounds: Iterable[ObservedRound], now: datetime
) -> CampaignDecision:
    """Return the campaign's status, and the rounds to create, update or delete."""
    spec = campaign.spec
    rounds = sorted(
        (round for round in observed_rounds if campaign.is_round_name(round.name)),
        key=lambda round: _get_order(round.name),
    )
    published = [
        PublishedRound.model_validate(round.result.model_dump() | {"name": round.name})
        for round in rounds
        if round.state == "Succeeded"
    ]
    unfinished = {round.name: round for round in rounds if round.state != "Succeeded"}
    next_time = None
    if spec.schedule:
        last_time, next_time = compute_schedule_times(spec.schedule, spec.time_zone, now)
        current_name = _find_scheduled_round(campaign, rounds, last_time)
        # A failed round that a later one has superseded must not restart beside it.
        unfinished = {name: round for name, round in unfinished.items() if name == current_name}
    else:
        published_names = {round.name for round in published}
        names = (f"{campaign.name}-{number}" for number in count(1))
        current_name = next(name for name in names if name not in published_names)

    if cause := find_stop_cause(spec, published):
        step = _Step("Succeeded", *cause)
    elif spec.suspend:
        current_name = current_name if current_name in unfinished else None
        step = _Step("Suspended", "Suspended", "spec.suspend is true", current_name)
    else:
        step = _describe_round(current_name, unfinished, next_time)
    is_halted = step.state in ("Succeeded", "Suspended")
    next_time = None if is_halted else next_time

    updated_rounds = {}
    for round in unfinished.values():
        fields = _build_next_fields(campaign, round, published, is_halted=is_halted)
        if fields != round.fields:
            updated_rounds[round.name] = fields
    new_round = None
    if step.round_name and step.round_name not in unfinished:
        after = _find_predecessor(step.round_name, published)
        new_round = step.round_name, campaign.build_round_fields(after)
    status = _build_status(step, published, next_time)
    is_unbounded = spec.schedule and not spec.stop.rounds
    expired_names = [round.name for round in rounds[:-MAX_LISTED_ROUNDS]] if is_unbounded else []
    return CampaignDecision(status, new_round, updated_rounds, expired_names, next_time)


def _get_order(round_name: str) -> tuple[int, str]:
    return len(round_name), round_name  # so that 10 follows 9


def _find_scheduled_round(
    campaign: Campaign, rounds: Sequence[ObservedRound], last_time: datetime
) -> str | None:
    """Return the unfinished or the due round's name. Missed times give one round, for the last."""
    due_name = f"{campaign.name}-{last_time:%Y%m%d-%H%M}"
    is_due = campaign.creation_time is None or last_time >= campaign.creation_time
    if not rounds:
        return due_name if is_due else None
    latest = rounds[-1]
    # A failed round that selects may have committed tiles, which only it can publish.
    is_replaceable = latest.state == "Succeeded" or (
        latest.state == "Failed" and not campaign.spec.template.spec.budget.tiles
    )
    if is_due and is_replaceable and due_name > latest.name:
        return due_name
    return None if latest.state == "Succeeded" else latest.name


def _describe_round(
    name: str | None, unfinished: Mapping[str, ObservedRound], next_time: datetime | None
) -> _Step:
    if name is None:
        message = f"the next round starts at {next_time:%Y-%m-%d %H:%M} UTC"
        return _Step("Scheduled", "Scheduled", message)
    round = unfinished.get(name)
    if round is None or round.state in (None, "Suspended"):
        return _Step("Running", "Starting", f"round '{name}' is next", name)
    state = CAMPAIGN_STATE_BY_ROUND_STATE.get(round.state, "Running")
    return _Step(state, round.reason or state, f"round '{name}': {round.message}", name)


def _find_predecessor(name: str, published: Sequence[PublishedRound]) -> str | None:
    """Return the last round before `name` that may have a batch to wait for."""
    earlier_names = [
        round.name
        for round in published
        if _get_order(round.name) < _get_order(name) and round.tiles_selected != 0
    ]
    return earlier_names[-1] if earlier_names else None


def _build_next_fields(
    campaign: Campaign, round: ObservedRound, published: Sequence[PublishedRound], is_halted: bool
) -> RoundFields:
    """Return the spec that an unfinished round should have."""
    fields = {key: value for key, value in (round.fields or {}).items() if key != "suspend"}
    if round.state in IDLE_STATES:
        fields = campaign.build_round_fields(_find_predecessor(round.name, published))
    return fields | ({"suspend": True} if is_halted else {})


def _build_status(
    step: _Step, published: list[PublishedRound], next_time: datetime | None
) -> CampaignStatus:
    last = published[-1] if published else None
    fields = {
        "state": step.state,
        "reason": step.reason,
        "message": step.message,
        "round": step.round_name or (last and last.name),
        "roundsPublished": len(published),
        "tilesLabelled": last and last.tiles_labelled,
        "detectorAP": last and last.detector_ap,
        "rounds": published[-MAX_LISTED_ROUNDS:],
        "nextScheduleTime": next_time and f"{next_time:%Y-%m-%dT%H:%M:%SZ}",
    }
    return CampaignStatus.model_validate(fields)
