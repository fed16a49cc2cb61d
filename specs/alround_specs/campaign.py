"""The ALCampaign resource: a template for rounds, and when to start and stop creating them."""

from typing import Literal

from pydantic import Field

from alround_specs.fields import NAME_PATTERN, StrictModel, ValidationRule
from alround_specs.round import Metadata, Spec
from alround_specs.schedule import Schedule, TimeZone

# A scheduled round's name ends with 14 more characters, and has at most 63.
MAX_NAME_LENGTH = 49
# Without a schedule, a campaign always ends, even if its rounds wait for no labels.
DEFAULT_ROUND_LIMIT = 100


class TemplateMetadata(StrictModel):
    labels: dict[str, str] = Field(default={})
    """Kubernetes labels for each new round."""
    annotations: dict[str, str] = Field(default={})
    """Kubernetes annotations for each new round."""


class Template(StrictModel):
    metadata: TemplateMetadata = TemplateMetadata()
    """The metadata of each round."""
    spec: Spec
    """The spec of each round. Its `after` applies only to the first."""

    rules = (
        ValidationRule(
            "spec.campaign and spec.suspend are set by the campaign: remove them",
            "!has(self.spec.campaign) && !self.spec.?suspend.orValue(false)",
            lambda self: not (self.spec.campaign or self.spec.suspend),
        ),
        ValidationRule(
            "spec.relabel.tiles would be assigned again in every round: use a separate ALRound",
            "size(self.spec.?relabel.tiles.orValue([])) == 0",
            lambda self: not self.spec.relabel.tiles,
        ),
    )


class Plateau(StrictModel):
    min_gain: float = Field(default=1, gt=0, le=100)
    """The gain in the best AP50, in points, below which the campaign stops."""
    rounds: int = Field(default=2, ge=1, le=20)
    """The number of latest rounds over which the gain is measured."""


class Stop(StrictModel):
    rounds: int | None = Field(default=None, ge=1, le=1000)
    """The number of rounds to publish. By default 100, or no limit with a `schedule`."""
    target_ap: float | None = Field(default=None, alias="targetAP", le=100)
    """The AP at IoU 0.5, from 1 to 100, at which the campaign stops."""
    plateau: Plateau | None = None
    """If set, even to `{}`, the campaign stops when more labels no longer improve AP50."""

    rules = (
        ValidationRule(
            "targetAP must be above 1, because it is a percentage: write 0.7 as 70",
            "!has(self.targetAP) || self.targetAP > 1.0",
            lambda self: self.target_ap is None or self.target_ap > 1,
        ),
    )


class CampaignSpec(StrictModel):
    template: Template
    """The rounds to create. An edit applies to the rounds that have not started."""
    stop: Stop = Stop()
    """The campaign stops when it meets any of these conditions, or has spent
    `template.spec.budget.total`."""
    schedule: Schedule | None = None
    """A cron expression for the start of each round. By default, each round starts when the labels
    of the previous one have returned."""
    time_zone: TimeZone = "UTC"
    """The time zone of `schedule`."""
    suspend: bool = False
    """If true, the current round is suspended, and no new one starts."""

    rules = (
        ValidationRule(
            "template.spec.budget.tiles must be above 0, unless schedule is set",
            "has(self.schedule) || self.template.spec.budget.tiles > 0",
            lambda self: self.schedule or self.template.spec.budget.tiles,
        ),
    )


class CampaignMetadata(Metadata):
    name: str = Field(max_length=MAX_NAME_LENGTH, pattern=NAME_PATTERN)
    """The campaign's name, and the prefix of its rounds' names."""


class ALCampaign(StrictModel):
    """A series of rounds from one template: as labels return, or on a schedule."""

    api_version: Literal["alround.io/v1alpha1"]
    """The version of this resource's schema."""
    kind: Literal["ALCampaign"]
    """The kind of resource."""
    metadata: CampaignMetadata
    """Kubernetes object metadata."""
    spec: CampaignSpec
    """The campaign's configuration."""

    rules = (
        ValidationRule(
            "spec.template.spec.after must not name this campaign's first round: remove it",
            "self.spec.template.spec.?after.orValue('') != self.metadata.name + '-1'",
            lambda self: self.spec.template.spec.after != f"{self.metadata.name}-1",
        ),
    )
