"""What a round will cost. docs/performance.md has the basis of each rate."""

from typing import NamedTuple

import numpy as np

from alround.core.log import LogEntry
from alround.core.manifest import Manifest
from alround.core.tile_grid import TileGrid
from alround.stages.batch_plan import BatchPlan
from alround.workflows.context import RoundContext

# For a tile of 1,024 px, until a project has measured its own rate.
PRECOMPUTE_CORE_SECONDS = 7.5
PRECOMPUTE_GPU_SECONDS = 0.01  # the target for an H100, and not a measurement
# Scoring and selection, or reprocessing, for each tile of the archive.
PASS_CORE_SECONDS = 0.0025
CACHE_BYTES_PER_PROPOSAL = 377
PNG_BYTES_PER_PIXEL = 2
MIN_TIMED_TILES = 20
SECONDS_PER_HOUR = 3600


class CostEstimate(NamedTuple):
    """Fields of `RoundPlan`."""

    cache_bytes: int
    batch_bytes: int
    seconds: int
    seconds_basis: str
    precompute_gpu_hours: float
    precompute_core_hours: float
    round_core_hours: float


def estimate_costs(
    context: RoundContext,
    log: list[LogEntry],
    grid: TileGrid,
    batch: BatchPlan,
    compute_count: int,
    is_published: bool,
) -> CostEstimate:
    """Return the costs of computing `compute_count` tiles, and of the rest of the round."""
    spec, manifest = context.spec, _find_timed_manifest(context, log)
    seconds_per_tile, gpu_seconds_per_tile = PRECOMPUTE_CORE_SECONDS, PRECOMPUTE_GPU_SECONDS
    if manifest:
        seconds_per_tile = manifest.seconds["precompute"] / manifest.tiles_computed
        if (usage := manifest.inference.get("precompute")) and usage.gpu_seconds:
            gpu_seconds_per_tile = usage.gpu_seconds / usage.tiles
    assigned_count = 0 if is_published else batch.batch_size + batch.evaluation_size
    pass_count = 0 if is_published or spec.selection.metadata_only else batch.counts.usable.sum()
    mean_tile_pixels = np.average(grid.sizes.prod(axis=1), weights=grid.tile_counts)
    return CostEstimate(
        cache_bytes=compute_count * spec.sa_source.keep * CACHE_BYTES_PER_PROPOSAL,
        batch_bytes=int(assigned_count * mean_tile_pixels * PNG_BYTES_PER_PIXEL),
        seconds=round(compute_count * seconds_per_tile),
        seconds_basis="at this project's rate" if manifest else "of one recent CPU core",
        precompute_gpu_hours=compute_count * gpu_seconds_per_tile / SECONDS_PER_HOUR,
        precompute_core_hours=compute_count * PRECOMPUTE_CORE_SECONDS / SECONDS_PER_HOUR,
        round_core_hours=float(pass_count) * PASS_CORE_SECONDS / SECONDS_PER_HOUR,
    )


def _find_timed_manifest(context: RoundContext, log: list[LogEntry]) -> Manifest | None:
    """Return that of the latest round that computed enough tiles to measure their rate."""
    for entry in reversed(log):
        manifest = context.project.read_manifest(entry.round)
        if manifest and manifest.tiles_computed >= MIN_TIMED_TILES:
            return manifest
    return None
