"""Class-agnostic recall of each image's top proposals, and what fragment suppression removes."""

import tempfile
from pathlib import Path

import numpy as np

from alround.executor.ray_executor import RayExecutor
from alround.geometry.boxes import compute_areas, compute_intersections, compute_iou
from alround.workflows.simulation.simulation import prepare_simulation
from benchmarks import nwpu
from benchmarks.targets import report_targets, require_at_least, require_at_most

RANKINGS = "objectness", "with suppression"
TOP_COUNTS = 50, 100, 200, 300
MIN_FRAGMENT_OVERLAP = 0.8  # the fraction of a proposal's area that lies inside one object


def count_matches(xyxy, truth_xyxy):
    """Return four counts: objects recalled at IoU 0.5 and at 0.7, duplicates, and fragments."""
    iou = compute_iou(xyxy, truth_xyxy)
    best_iou = iou.max(axis=0)
    matched_mask = iou.max(axis=1) >= 0.5
    overlap_areas = compute_intersections(xyxy, truth_xyxy).max(axis=1)
    contained_mask = overlap_areas >= MIN_FRAGMENT_OVERLAP * compute_areas(xyxy)
    recalled_count = (best_iou >= 0.5).sum()
    duplicate_count = matched_mask.sum() - recalled_count
    fragment_count = (contained_mask & ~matched_mask).sum()
    return recalled_count, (best_iou >= 0.7).sum(), duplicate_count, fragment_count


def count_batch_matches(batch):
    """Yield `count_matches` for each tile, with shape (len(RANKINGS), len(TOP_COUNTS), 4)."""
    for item in batch:
        proposals, truth_xyxy = item.proposals, item.payload.boxes.xyxy
        counts = []
        for scores in proposals.scores, proposals.scores * proposals.weights:
            ranked_xyxy = proposals.xyxy[np.argsort(-scores, kind="stable")]
            counts.append([count_matches(ranked_xyxy[:count], truth_xyxy) for count in TOP_COUNTS])
        yield np.array(counts)


def measure_proposals(data_directory, cache_directory):
    """Return the sum of `count_batch_matches` over all images, and the number of objects."""
    with tempfile.TemporaryDirectory() as scratch, RayExecutor() as executor:
        context = nwpu.create_context(
            executor, Path(scratch), data_directory / "images", cache=str(cache_directory)
        )
        simulation = prepare_simulation(context, str(data_directory / "annotations.json"))
        tiles, labels = simulation.simulator.tiles, simulation.labels
        results = context.runner.map_tiles("recall", count_batch_matches, tiles, labels)
        totals = sum(counts for _, counts in results)
    return totals, sum(len(tile_labels.boxes.xyxy) for tile_labels in labels.values())


def main():
    options = nwpu.parse_options(__doc__)
    totals, object_count = measure_proposals(options.data.resolve(), options.cache)
    recall_50, recall_70, redundant_counts = {}, {}, {}  # by ranking and top count
    for ranking, ranking_totals in zip(RANKINGS, totals, strict=True):
        for top_count, counts in zip(TOP_COUNTS, ranking_totals, strict=True):
            key = ranking, top_count
            recall_50[key], recall_70[key] = counts[:2] / object_count
            duplicate_count, fragment_count = counts[2:]
            redundant_counts[key] = duplicate_count + fragment_count
            print(
                f"{ranking}, top {top_count}: {recall_50[key]:.3f} / {recall_70[key]:.3f}; "
                f"{duplicate_count} duplicates, {fragment_count} fragments"
            )
    plain, suppressed = RANKINGS
    removed_fraction = 1 - redundant_counts[suppressed, 100] / redundant_counts[plain, 100]
    recall_loss = recall_50[plain, 100] - recall_50[suppressed, 100]
    report_targets(
        require_at_least("recall of the top 200 at IoU 0.5", recall_50[plain, 200], 0.90),
        require_at_least("recall of the top 200 at IoU 0.7", recall_70[plain, 200], 0.78),
        require_at_least(
            "duplicates and fragments removed from the top 100", removed_fraction, 0.35
        ),
        require_at_most("recall of the top 100 at IoU 0.5 lost to suppression", recall_loss, 0.01),
    )


if __name__ == "__main__":
    main()
