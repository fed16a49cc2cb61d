"""Times each command from process start, and the Python API, on 200 and 10,000 cached tiles."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from alround import api
from alround.workflows.context import open_rounds
from benchmarks import nwpu
from benchmarks.targets import report_targets, require_at_most
from testkit import generated
from testkit.command import ALROUND
from testkit.factories import write_spec_file

SMALL_TILE_COUNT = 200
INCREMENTAL_TILE_COUNT = 1200
LABELLED_COUNT = 60
BATCH_SIZE = 50
LABEL_SOURCES = [{"uri": "labels.json"}]
COMMANDS = [
    "--help",
    "validate one.yaml",
    "init archive",
    "plan one.yaml",
    "run one.yaml",
    "run ./one.yaml",  # already published
    "run reprocess.yaml",
    "status one.yaml",
    "cache one.yaml",
    "export one.yaml labels --out labels-out.json",
    "export one.yaml detections --out detections.json",
    "simulate one.yaml --truth labels.json --budgets 5,10 --seeds 2 --out curves",
]


def time_call(function, *arguments, **options):
    """Return the call's result, and its duration in seconds."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def time_command(command_line, directory):
    command = [ALROUND, *command_line.split()]
    _, seconds = time_call(subprocess.run, command, cwd=directory, check=True, capture_output=True)
    return seconds


def generate_cached_archive(options, spec_path, tile_count, labelled_count):
    with open_rounds(spec_path, None) as (context,):
        scene_count = tile_count // generated.TILES_PER_SCENE
        generated.add_scenes(context.resolve_uri("archive"), range(scene_count))
        records = generated.load_real_records(context.executor, options, spec_path.parent)
        generated.fill_cache(context, records, labelled_count)


def time_commands(options, directory, tile_count):
    """Return the seconds that each command and API function takes, by name."""
    spec_path = write_spec_file(directory, labels=LABEL_SOURCES, budget={"tiles": BATCH_SIZE})
    write_spec_file(directory, "reprocess", budget={"tiles": 0})
    generate_cached_archive(options, spec_path, tile_count, LABELLED_COUNT)
    seconds = {command_line: time_command(command_line, directory) for command_line in COMMANDS}
    tiles, seconds["api.tiles"] = time_call(api.tiles, spec_path)
    pool = [tile.proposals for tile in tiles]
    detections = [tile.detections for tile in tiles]
    _, seconds["api.ocds"] = time_call(api.ocds, pool, BATCH_SIZE)
    _, seconds["api.ocds with detections"] = time_call(
        api.ocds, pool, BATCH_SIZE, detections=detections
    )
    return seconds


def measure_incremental_cost(options, directory, tile_count):
    """Add 1% of real images to a cached archive, and return the next round's relative cost.

    That is its fraction of the time to compute every tile, divided by the fraction of new tiles.
    """
    spec_path = write_spec_file(directory, labels=LABEL_SOURCES)
    generate_cached_archive(options, spec_path, tile_count, labelled_count=0)
    names = nwpu.load_image_names(options.data)[: tile_count // 100]
    nwpu.link_images(options.data, names, directory / "archive")
    write_spec_file(directory, budget={"tiles": 0})
    round_seconds = time_command("run one.yaml", directory)
    manifest = json.loads((directory / "project/rounds/one/manifest.json").read_text())
    computed_count, cached_count = manifest["tiles_computed"], manifest["tiles_cached"]
    print(f"{computed_count} new tiles and {cached_count:,} cached: {round_seconds:.0f} s")
    seconds_per_tile = manifest["seconds"]["precompute"] / computed_count
    full_seconds = seconds_per_tile * manifest["counts"]["tiles"]
    return round_seconds / full_seconds / (computed_count / tile_count)


def main():
    options = nwpu.parse_options(__doc__, tiles=10_000)
    results = []
    for tile_count in SMALL_TILE_COUNT, options.tiles:
        with tempfile.TemporaryDirectory(dir=options.cache.parent) as scratch:
            results.append(time_commands(options, Path(scratch), tile_count))
    small, large = results
    for name in small:
        print(f"{name:<50.48}{small[name]:8.2f}{large[name]:8.2f} s", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        cost = measure_incremental_cost(options, Path(scratch), INCREMENTAL_TILE_COUNT)
    report_targets(
        require_at_most("seconds for --help", large["--help"], 0.5),
        require_at_most("seconds to validate", large["validate one.yaml"], 0.5),
        require_at_most("seconds to run a published round", large["run ./one.yaml"], 3),
        require_at_most("per cent of the full cost, per 1% of new tiles", cost, 1.25),
    )


if __name__ == "__main__":
    main()
