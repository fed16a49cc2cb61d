"""FDSU, OCDS and DSBS on a caller's arrays."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from alround.api.boxes import Boxes
from alround.arrays import Array
from alround.core.proposals import Proposals
from alround.geometry.instances import Instances
from alround.selection.dsbs import switch_boxes
from alround.selection.fdsu import compute_fdsu
from alround.selection.pool import Pool
from alround.selection.pool_scores import aggregate_scores
from alround.selection.strategies import STRATEGIES, SelectionRequest
from alround.selection.tile_summary import TileSummary, summarise_tile
from alround.selection.uncertainty_weights import score_tile, summarise_with_uncertainty
from alround_specs.round import Selection


def fdsu(detections: Boxes, proposals: Proposals) -> float:
    """Return a tile's uncertainty: high for low confidence, or for disagreement with SAM2."""
    return compute_fdsu(_validate_boxes(detections), proposals)


def dsbs(detections: Boxes, proposals: Proposals, classes: Iterable[int] | None = None) -> Boxes:
    """Return the detections, each with the box of its matching proposal if it has one.

    `classes` limits that to the detections of those class indices.
    """
    class_indices = None if classes is None else list(map(operator.index, classes))
    switched = switch_boxes(_validate_boxes(detections), proposals, class_indices)
    return Boxes(switched.xyxy, switched.scores, switched.classes)


def ocds(
    pool: Sequence[Proposals],
    n: int,
    *,
    covered: Sequence[Proposals] = (),
    detections: Sequence[Boxes] | None = None,
    seed: int = 0,
) -> list[int]:
    """Return the indices of the `n` tiles of `pool` that add most to `covered`, best first.

    With each tile's `detections`, it selects among the most uncertain by FDSU, as the paper does.
    """
    tiles = [*pool, *covered]
    if not all(isinstance(proposals, Proposals) for proposals in tiles):
        raise TypeError("pool and covered are lists of Proposals, such as each tile's `proposals`")
    if not 0 <= operator.index(n) <= len(pool):
        raise ValueError(f"n is {n}, and the pool has {len(pool)} tiles")
    if detections is not None and len(detections) != len(pool):
        raise ValueError(f"there are detections for {len(detections)} tiles of {len(pool)}")
    if n == 0:
        return []

    pool_detections = [] if detections is None else list(map(_validate_boxes, detections))
    scores = None
    if pool_detections:
        class_count = 1 + max(int(boxes.classes.max(initial=0)) for boxes in pool_detections)
        tile_scores = (
            (index, score_tile(boxes, pool[index], class_count))
            for index, boxes in enumerate(pool_detections)
        )
        scores = aggregate_scores(tile_scores, len(tiles), class_count)

    def summarise(index: int) -> TileSummary:
        if scores is None or index >= len(pool):
            return summarise_tile(tiles[index])
        boxes = pool_detections[index]
        return summarise_with_uncertainty(boxes, tiles[index], scores.class_weights)

    free_mask = np.arange(len(tiles)) < len(pool)
    unstratified_pool = Pool.from_masks(free_mask, ~free_mask, np.zeros(len(tiles), int), 0, seed)
    request = SelectionRequest(unstratified_pool, n, seed, Selection().expansion, scores)
    strategy = STRATEGIES["fdsu-ocds"]
    candidates = strategy.choose_candidates(request)
    summaries = {index: summarise(index) for index in candidates.tile_indices}
    return [tile.tile_index for tile in strategy.select_tiles(request, candidates, summaries)]


def _to_float_array(values: Any) -> Array:
    """A tensor's `tolist` works on any device and in any precision."""
    return np.array(values.tolist() if hasattr(values, "detach") else values, float)


def _validate_boxes(boxes: Boxes) -> Instances:
    """Return `boxes` as NumPy arrays."""
    if not isinstance(boxes, Boxes):
        raise TypeError("detections are Boxes(xyxy, scores, classes), which may be empty")
    xyxy, scores, classes = map(_to_float_array, boxes)
    xyxy = xyxy if xyxy.size else xyxy.reshape(0, 4)
    classes = classes.astype(int)
    if not (xyxy.shape == (*scores.shape, 4) == (*classes.shape, 4) and xyxy.ndim == 2):
        raise ValueError("detections need (N, 4) boxes, N scores and N class indices")
    if not ((scores >= 0) & (scores <= 1) & (classes >= 0)).all():
        raise ValueError("detections need scores from 0 to 1, and class indices from 0")
    if not (xyxy[:, 2:] >= xyxy[:, :2]).all():
        raise ValueError("boxes are left, top, right, bottom, and not a corner and a size")
    return Instances(xyxy, scores, classes)
