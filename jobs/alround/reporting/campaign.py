"""A round's result as its campaign sees it, and a campaign's status as text."""

from alround.core.log import LogEntry, get_assignments
from alround.core.manifest import Manifest
from alround_specs.campaign_status import CampaignStatus
from alround_specs.status import RoundResult


def build_round_result(manifest: Manifest, log: list[LogEntry]) -> RoundResult:
    """Return the result of a published round, which later entries of `log` do not change."""
    log = log[: [entry.round for entry in log].index(manifest.round) + 1]
    counts, detector = manifest.counts, manifest.detector
    evaluation_set = None
    if detector and detector.holdout:
        evaluation_set = f"holdout {detector.holdout.version}, {detector.holdout.tiles} tiles"
    elif detector and detector.ap50 is not None:
        evaluation_set = "cross-validation"
    fields = {
        "tilesSelected": manifest.tiles_selected,
        "tilesLabelled": counts["labelled"] + counts["confirmed_empty"],
        "tilesFree": counts["pool"] - manifest.tiles_selected,
        "budgetUsed": len(get_assignments(log, "train")),
        "detectorAP": detector.ap50 if detector else None,
        "evaluationSet": evaluation_set,
    }
    return RoundResult.model_validate(fields)


def format_campaign_status(name: str, status: CampaignStatus) -> str:
    count = f"{status.rounds_published} round(s)"
    if status.state == "Succeeded":
        return f"Campaign {name} stopped after {count}: {status.message}."
    return f"Campaign {name} has published {count}, and {status.message}."
