"""The Kubernetes names, printer columns and immutability rules of the ALCampaign resource."""

from alround_specs.campaign import MAX_NAME_LENGTH, ALCampaign
from alround_specs.campaign_status import CampaignStatus
from alround_specs.crd import PrinterColumn, ResourceType

CAMPAIGN_RESOURCE = ResourceType(
    kind="ALCampaign",
    plural="alcampaigns",
    short_names=["alc"],
    model=ALCampaign,
    status_model=CampaignStatus,
    columns=[
        PrinterColumn("State", "string", ".status.state"),
        PrinterColumn("Round", "string", ".status.round"),
        PrinterColumn("Labelled", "integer", ".status.tilesLabelled"),
        PrinterColumn("AP50", "number", ".status.detectorAP"),
        PrinterColumn("Reason", "string", ".status.reason"),
        PrinterColumn("Age", "date", ".metadata.creationTimestamp"),
        PrinterColumn("Schedule", "string", ".spec.schedule", priority=1),
        PrinterColumn("Message", "string", ".status.message", priority=1),
    ],
    transition_rules=[
        {
            "rule": "has(self.spec.schedule) == has(oldSelf.spec.schedule)",
            "message": "cannot be added or removed: apply the change under a new name",
            "fieldPath": ".spec.schedule",
        },
        {
            "rule": "oldSelf.?status.roundsPublished.orValue(0) == 0 || "
            "self.spec.template.spec.project == oldSelf.spec.template.spec.project",
            "message": "is immutable after the first round: apply the change under a new name",
            "fieldPath": ".spec.template.spec.project",
        },
    ],
    max_name_length=MAX_NAME_LENGTH,
)
