"""The output of `alround simulate`: a table, two CSV files and a page."""

import csv
import io
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from alround.evaluation.learning_curves import (
    CurveMean,
    CurvePoint,
    compute_means,
    estimate_baseline_cost,
)
from alround.filesystem.location import Location
from alround.reporting.html.page import load_template
from alround.reporting.tables import format_table

BASELINE = "random"
KEY_COLUMNS = ("strategy", "seed", "tiles")
COLUMNS_BY_FILE: dict[str, tuple[str, ...]] = {
    "curves.csv": (*KEY_COLUMNS, "boxes", "ap50", "ap"),
    "prelabels.csv": (*KEY_COLUMNS, "recall_own", "recall_switched", "recall_scheduled"),
}
# Added to curves.csv for a simulation with examples or a sparse pool.
SEARCH_COLUMNS = ("pool_boxes", "positive_tiles", "pool_positive_tiles")
COLOURS = (
    *("#0969da", "#57606a", "#c2570c", "#1a7f37", "#8250df"),
    *("#cf222e", "#bf8700", "#1b7c83", "#bf3989", "#24292f"),
)


def format_curves(curves: Mapping[str, Sequence[CurveMean]]) -> str:
    """Return a row for each strategy and budget, with the tiles that random needs to match it."""
    is_search = _has_pool_totals(curves)
    counted = ["objects found", "in tiles"] if is_search else ["boxes"]
    rows = [["strategy", "tiles", *counted, "AP50", "random needs"]]
    for strategy, curve in curves.items():
        for mean in curve:
            ap50 = f"{mean.ap50:.1f}" + (f" ± {mean.margin:4.1f}" if mean.margin else "")
            comparison = ""
            if strategy != BASELINE and BASELINE in curves:
                cost = estimate_baseline_cost(curves[BASELINE], mean.ap50)
                comparison = f"{cost.bound} {cost.tiles:,.0f} tiles, {cost.tiles / mean.tiles:.1f}x"
            counts = [f"{mean.boxes:,.0f}"]
            if is_search:
                counts = [
                    f"{mean.boxes:,.1f} of {mean.pool_boxes:,.1f}",
                    f"{mean.positive_tiles:,.1f} of {mean.pool_positive_tiles:,.1f}",
                ]
            rows.append([strategy, f"{mean.tiles:,}", *counts, ap50, comparison.strip()])
    return "\n".join(format_table(rows, f"<>{'>' * len(counted)}><", indent=""))


def write_curve_files(
    points: Sequence[CurvePoint], notes: Sequence[str], output_directory: Location
) -> None:
    """Write curves.csv, prelabels.csv and curves.html."""
    curves = compute_means(points)
    is_search = _has_pool_totals(curves)
    for name, columns in COLUMNS_BY_FILE.items():
        columns += SEARCH_COLUMNS if is_search and name == "curves.csv" else ()
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(point._asdict() for point in points)
        (output_directory / name).write(text.getvalue().encode())
    page = load_template("curves.html.j2").render(
        curves=curves,
        colours=dict(zip(curves, COLOURS, strict=False)),
        seeds=len({point.seed for point in points}),
        needs=partial(estimate_baseline_cost, curves[BASELINE]) if BASELINE in curves else None,
        is_search=is_search,
        log=np.log,
        notes=notes,
    )
    (output_directory / "curves.html").write(page.encode())


def _has_pool_totals(curves: Mapping[str, Sequence[CurveMean]]) -> bool:
    return any(mean.pool_boxes for curve in curves.values() for mean in curve)
