"""Runs a campaign without Kubernetes: the project's published rounds take the place of ALRounds."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from alround.reporting.campaign import build_round_result, format_campaign_status
from alround.workflows.context import CampaignContext, RoundContext
from alround_specs.campaign_decision import ObservedRound, decide_campaign
from alround_specs.campaign_status import CampaignStatus


class CampaignStep(NamedTuple):
    status: CampaignStatus
    next_round: RoundContext | None


def find_next_step(context: CampaignContext, now: datetime | None = None) -> CampaignStep:
    """Return the campaign's status, and the round to run at `now`, if any. Writes nothing."""
    campaign, project = context.campaign, context.project
    log = project.read_log()
    rounds = []
    for name in filter(campaign.is_round_name, (entry.round for entry in log)):
        if manifest := project.read_manifest(name):
            rounds.append(ObservedRound(name, "Succeeded", build_round_result(manifest, log)))
        else:  # interrupted after it committed its batch
            rounds.append(ObservedRound(name, None))
    status, new_round, *_ = decide_campaign(campaign, rounds, now or datetime.now(UTC))
    if status.state != "Running" or status.round is None:
        return CampaignStep(status, None)
    name, fields = new_round or (status.round, campaign.build_round_fields())
    return CampaignStep(status, context.create_round(name, fields))


def describe_campaign(context: CampaignContext) -> str:
    return format_campaign_status(context.campaign.name, find_next_step(context).status)


def find_next_round(context: CampaignContext | RoundContext) -> RoundContext | None:
    return context if isinstance(context, RoundContext) else find_next_step(context).next_round


def iter_due_rounds(context: CampaignContext | RoundContext) -> Iterator[RoundContext]:
    """Yield a round, or a campaign's rounds. The caller publishes each before it takes the next."""
    if isinstance(context, RoundContext):
        yield context
        return
    spec, last_round = context.campaign.spec, context.list_rounds()[-1]
    label_studio = spec.template.spec.label_studio
    is_pushed = label_studio and label_studio.push and not spec.suspend
    if is_pushed and context.project.is_published(last_round.name):
        yield last_round  # its push may have failed, and running it again repeats only that
    start_time = datetime.now(UTC)  # fixed, or rounds that outlast their period would never end
    while next_round := find_next_step(context, start_time).next_round:
        yield next_round
