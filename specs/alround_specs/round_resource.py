"""The Kubernetes names, printer columns and immutability rules of the ALRound resource."""

from alround_specs.crd import PrinterColumn, ResourceType
from alround_specs.round import MUTABLE_FIELDS, ALRound, Spec
from alround_specs.status import Status


def _build_immutability_rule(field: str) -> dict[str, str]:
    return {
        "rule": "!has(oldSelf.status.state) || oldSelf.status.state != 'Succeeded' || "
        f"has(self.spec.{field}) == has(oldSelf.spec.{field}) && "
        f"(!has(self.spec.{field}) || self.spec.{field} == oldSelf.spec.{field})",
        "message": "is immutable after the round has succeeded: apply the change under a new name",
        "fieldPath": f".spec.{field}",
    }


ROUND_RESOURCE = ResourceType(
    kind="ALRound",
    plural="alrounds",
    short_names=["alr"],
    model=ALRound,
    status_model=Status,
    columns=[
        PrinterColumn("State", "string", ".status.state"),
        PrinterColumn("Stage", "string", ".status.stage"),
        PrinterColumn("Done", "integer", ".status.tilesDone"),
        PrinterColumn("Tiles", "integer", ".status.tilesTotal"),
        PrinterColumn("Selected", "integer", ".status.tilesSelected"),
        PrinterColumn("AP50", "number", ".status.detectorAP"),
        PrinterColumn("Reason", "string", ".status.reason"),
        PrinterColumn("Age", "date", ".metadata.creationTimestamp"),
        PrinterColumn("RayJob", "string", ".status.rayJob", priority=1),
        PrinterColumn("Result", "string", ".status.resultURI", priority=1),
        PrinterColumn("Message", "string", ".status.message", priority=1),
    ],
    transition_rules=[
        _build_immutability_rule(field.alias)
        for field in Spec.model_fields.values()
        if field.alias and field.alias not in MUTABLE_FIELDS
    ],
)
