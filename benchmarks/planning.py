"""Times `plan` on 1 and 50 million tiles in STAC, and metadata-only selection on the smaller.

Every item has its own location, date and sensor, and refers to one real file with a nodata collar.
So selected tiles are really read, and the empty ones are replaced. No model runs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import rasterio

from alround.executor.ray_executor import RayExecutor
from alround.workflows.context import RoundContext
from alround.workflows.plan import plan_round
from alround_specs.round import Spec
from benchmarks.targets import get_peak_memory_gb, report_targets, require_at_most
from testkit.rounds import run_until_commit

TILE_COUNTS = 1_000_000, 50_000_000
BATCH_SIZE = 1000
DOMINANT_STRATUM_FRACTION = 0.71


def write_scene(path: Path, side_px: int, rng: np.random.Generator) -> None:
    """Write noise, with nodata in the top left corner."""
    profile = {"width": side_px, "height": side_px, "count": 3, "dtype": "uint8", "nodata": 0}
    with rasterio.open(path, "w", tiled=True, **profile) as scene:
        for row in range(0, side_px, 128):
            strip = rng.integers(1, 255, (3, 128, side_px), np.uint8)
            strip[:, :, : max(0, side_px // 4 - row)] = 0
            scene.write(strip, window=((row, row + 128), (0, side_px)))


def generate_item(index: int, side_px: int, rng: np.random.Generator) -> dict[str, object]:
    """Return a STAC item in the dominant stratum, or anywhere in 12 UTM zones."""
    is_dominant = rng.random() < DOMINANT_STRATUM_FRACTION
    west, north = rng.uniform([4e5, 3.7e6], [4.9e5, 3.79e6] if is_dominant else [7e5, 6e6])
    properties = {
        "datetime": f"2020-{7 if is_dominant else rng.integers(1, 13):02}-01T00:00:00Z",
        "platform": "a" if is_dominant else str(rng.choice([*"abc"])),
        "proj:epsg": 32611 if is_dominant else int(rng.integers(32610, 32622)),
        "proj:shape": [side_px, side_px],
        "proj:transform": [0.3, 0, west, 0, -0.3, north],
    }
    return {"id": f"s{index}", "properties": properties, "assets": {"a": {"href": "scene.tif"}}}


def write_archive(directory: Path, tile_count: int, tiles_per_side: int) -> None:
    rng = np.random.default_rng(0)
    side_px = 896 * tiles_per_side + 128
    write_scene(directory / "scene.tif", side_px, rng)
    with (directory / "items.ndjson").open("w") as file:
        for index in range(tile_count // tiles_per_side**2):
            print(json.dumps(generate_item(index, side_px, rng)), file=file)


def measure_selection(directory: Path) -> dict[str, float]:
    """Return counts, times and peak memory. Runs in a new process, to isolate that peak."""
    fields = {"archive": {"uri": "items.ndjson"}, "selection": {"metadataOnly": True}}
    spec = Spec.model_validate({"project": "project", "budget": {"tiles": BATCH_SIZE}, **fields})
    start = time.perf_counter()
    with RayExecutor() as executor:
        context = RoundContext("one", spec, directory, executor)
        plan = plan_round(context)
        result = {"plan_seconds": time.perf_counter() - start, "plan_gb": get_peak_memory_gb()}
        if plan.tiles <= min(TILE_COUNTS):
            entry, tiles = run_until_commit(context)
            assert sum(assignment.role == "train" for assignment in entry.picks) == BATCH_SIZE
            result["empty_count"] = tiles.counts.empty_tiles
    return result | {"seconds": time.perf_counter() - start, "gb": get_peak_memory_gb()}


def run_case(tile_count: int, tiles_per_side: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        write_archive(Path(scratch), tile_count, tiles_per_side)
        command = [sys.executable, "-m", "benchmarks.planning", "--measure", scratch]
        result = json.loads(subprocess.check_output(command))
    summary = ", ".join(f"{name} {value:.2f}" for name, value in result.items())
    print(f"{tile_count:,} tiles: {summary}", flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=10, help="tiles along a scene's side")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    if options.measure:
        print(json.dumps(measure_selection(options.measure)))
        return
    small, large = (run_case(tile_count, options.side) for tile_count in TILE_COUNTS)
    report_targets(
        require_at_most("seconds to plan and select from a million tiles", small["seconds"], 60),
        require_at_most("seconds to plan 50 million tiles", large["plan_seconds"], 300),
        require_at_most("GB to plan 50 million tiles", large["plan_gb"], 2),
    )


if __name__ == "__main__":
    main()
