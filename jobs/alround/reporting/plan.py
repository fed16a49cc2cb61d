"""The output of `alround plan`."""

from datetime import timedelta

from rich.filesize import decimal

from alround.core.command_results import RoundPlan
from alround.errors import format_truncated_list
from alround.reporting.summary import format_exclusions, format_holdout, format_reject
from alround.reporting.tables import format_fields, format_table

MAX_LISTED_STRATA = 12
MAX_LISTED_ITEMS = 10


def format_plan(plan: RoundPlan) -> str:
    fields = {
        "Scenes": f"{plan.scenes:,}, {format_pixel_sizes(plan)}",
        "Excluded": format_exclusions(plan.left_out),
        "Rejected": format_truncated_list(map(format_reject, plan.rejects), MAX_LISTED_ITEMS, "\n"),
        "Tiles": f"{plan.tiles:,}: {plan.tiles_cached:,} cached, "
        f"{plan.tiles_labelled:,} labelled, {plan.tiles_empty:,} known to be empty",
        "Holdout": format_holdout(plan.holdout, plan.tiles_reserved, plan.tiles_evaluation),
        "Batch": f"{plan.tiles_selected:,} of {plan.pool:,} tiles",
        "Compute": f"{plan.tiles_to_compute:,} tiles, about "
        f"{timedelta(seconds=plan.seconds)} {plan.seconds_basis}",
        "Resources": f"{_format_hours(plan.precompute_gpu_hours)} GPU-hours or "
        f"{_format_hours(plan.precompute_core_hours)} core-hours to compute, and then "
        f"{_format_hours(plan.round_core_hours)} core-hours\n"
        "Until a round has run on a GPU, its rate is an assumption.",
        "Storage": f"about {decimal(plan.cache_bytes)} of cache, "
        f"and {decimal(plan.batch_bytes)} of tiles",
        "Strata": _format_strata(plan),
        "Gaps": format_truncated_list(plan.gaps, MAX_LISTED_ITEMS, "\n"),
    }
    title = f"Round {plan.round} {'is published' if plan.published else 'is not published yet'}."
    return "\n".join([title, *format_fields(fields), *plan.notes])


def format_pixel_sizes(plan: RoundPlan) -> str:
    """Return the range of the scenes' pixel sizes, and how many scenes have none."""
    if not plan.pixel_m:
        return "not georeferenced"
    finest, _, coarsest = plan.pixel_m
    sizes = (f"{size:.2g}" if size < 10 else f"{size:,.0f}" for size in (finest, coarsest))
    text = f"at {' to '.join(dict.fromkeys(sizes))} m per pixel"
    other_count = plan.scenes - plan.georeferenced
    return f"{text}; {other_count:,} not georeferenced" if other_count else text


def _format_hours(hours: float) -> str:
    return "under 0.01" if 0 < hours < 0.01 else f"{hours:,.{2 * (0 < hours < 10)}f}"


def _format_strata(plan: RoundPlan) -> str:
    rows = [["tiles", "share", "covered", "quota", " | ".join(plan.axes)]]
    for stratum in plan.strata[:MAX_LISTED_STRATA]:
        sizes = [f"{stratum.tiles:,}", f"{stratum.tiles / plan.tiles:.0%}"]
        rows.append([*sizes, f"{stratum.covered:,}", f"{stratum.quota:,}", stratum.name])
    lines = format_table(rows, ">>>><", indent="")
    if len(plan.strata) > MAX_LISTED_STRATA:
        lines.append(f"and {len(plan.strata) - MAX_LISTED_STRATA:,} more, which --json lists")
    return "\n".join(lines)
