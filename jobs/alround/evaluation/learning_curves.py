"""Learning curves of a simulation: means over seeds, and the cost of random selection."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class CurvePoint(NamedTuple):
    """One run's result at one budget. Field names are CSV columns. Scores are from 0 to 100."""

    strategy: str
    seed: int
    tiles: int
    boxes: int
    ap50: float = 0
    ap: float = 0
    # Pre-label recall as in the paper: with the detector's boxes, SAM2's, and DSBS's schedule.
    recall_own: float = 0
    recall_switched: float = 0
    recall_scheduled: float = 0
    # For a run with examples or a sparse pool: the labelled tiles with an object, and what the pool
    # had to find. `boxes` are the objects found.
    positive_tiles: int = 0
    pool_positive_tiles: int = 0
    pool_boxes: int = 0


class CurveMean(NamedTuple):
    """The mean over seeds at one budget."""

    tiles: int
    boxes: float
    ap50: float
    margin: float  # half of the 95% interval of `ap50`; 0 for one seed
    ap: float
    recall_own: float
    recall_switched: float
    recall_scheduled: float
    positive_tiles: float = 0
    pool_positive_tiles: float = 0
    pool_boxes: float = 0


class BaselineCost(NamedTuple):
    """The labels that random selection needs to reach an AP50."""

    tiles: float
    boxes: float
    bound: str  # "over" or "under" if its curve does not span that AP50, and otherwise ""


def compute_means(points: Sequence[CurvePoint]) -> dict[str, list[CurveMean]]:
    """Return each strategy's curve, with budgets in the order of `points`."""
    from scipy.stats import t

    groups = defaultdict(list)
    for point in points:
        groups[point.strategy, point.tiles].append(point)
    curves = defaultdict(list)
    for (strategy, tile_count), group in groups.items():
        box_count, ap50, *other_means = np.mean([point[3:] for point in group], axis=0).tolist()
        margin = 0.0
        if len(group) > 1:
            deviation = np.std([point.ap50 for point in group], ddof=1)
            margin = float(t.ppf(0.975, len(group) - 1) * deviation / len(group) ** 0.5)
        curves[strategy].append(CurveMean(tile_count, box_count, ap50, margin, *other_means))
    return dict(curves)


def estimate_baseline_cost(baseline: Sequence[CurveMean], ap50: float) -> BaselineCost:
    """Return where `baseline` first reaches `ap50`, interpolating in the log of the tile count."""
    index = next((index for index, mean in enumerate(baseline) if mean.ap50 >= ap50), None)
    if index is None:
        return BaselineCost(baseline[-1].tiles, baseline[-1].boxes, "over")
    if index == 0:
        return BaselineCost(baseline[0].tiles, baseline[0].boxes, "under")
    low, high = baseline[index - 1 : index + 1]
    fraction = (ap50 - low.ap50) / (high.ap50 - low.ap50)
    tile_count = low.tiles * (high.tiles / low.tiles) ** fraction
    box_count = np.interp(tile_count, [low.tiles, high.tiles], [low.boxes, high.boxes])
    return BaselineCost(tile_count, float(box_count), "")
