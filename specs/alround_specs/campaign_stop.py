"""The conditions on which a campaign stops, as functions of its published rounds."""

from collections.abc import Sequence
from typing import NamedTuple

from alround_specs.campaign import DEFAULT_ROUND_LIMIT, CampaignSpec, Plateau
from alround_specs.campaign_status import PublishedRound


class StopCause(NamedTuple):
    reason: str
    message: str


def find_stop_cause(spec: CampaignSpec, published: Sequence[PublishedRound]) -> StopCause | None:
    """Return the first condition that `published`, oldest first, meets."""
    if not published:
        return None
    stop, budget, last = spec.stop, spec.template.spec.budget, published[-1]
    if stop.target_ap and last.detector_ap is not None and last.detector_ap >= stop.target_ap:
        message = f"AP50 {last.detector_ap:g} reached spec.stop.targetAP ({stop.target_ap:g})"
        return StopCause("TargetAPReached", message)
    if stop.plateau and has_plateaued(stop.plateau, published):
        message = (
            f"AP50 gained less than spec.stop.plateau.minGain ({stop.plateau.min_gain:g}) "
            f"in {stop.plateau.rounds} round(s)"
        )
        return StopCause("PlateauReached", message)
    # The driver's last report can be lost, and the batches then give a lower bound.
    used_budget = last.budget_used or sum(round.tiles_selected or 0 for round in published)
    if budget.tiles and budget.total is not None and used_budget >= budget.total:
        return StopCause("BudgetSpent", f"the total budget of {budget.total:,} tiles is spent")
    round_limit = stop.rounds or (None if spec.schedule else DEFAULT_ROUND_LIMIT)
    if round_limit and len(published) >= round_limit:
        return StopCause("RoundLimitReached", f"reached spec.stop.rounds ({round_limit})")
    if last.tiles_free == 0 and not spec.schedule:  # a scheduled round may find new imagery
        return StopCause("PoolEmpty", "no tile is left to select")
    return None


def has_plateaued(plateau: Plateau, published: Sequence[PublishedRound]) -> bool:
    """Return whether the last `plateau.rounds` rounds raised the best AP50 by under `min_gain`.

    A round counts if it had new labels, and was measured on the same set as the last round.
    """
    ap_by_label_count = {
        round.tiles_labelled or round.name: round.detector_ap
        for round in published
        if round.detector_ap is not None and round.evaluation_set == published[-1].evaluation_set
    }
    aps = list(ap_by_label_count.values())
    earlier_aps = aps[: -plateau.rounds]
    return bool(earlier_aps) and round(max(aps) - max(earlier_aps), 6) < plateau.min_gain
