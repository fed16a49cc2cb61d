"""Search from three examples on sparse pools of NWPU and VEDAI, and the command's speed."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean
from types import SimpleNamespace

from alround.evaluation.learning_curves import compute_means
from alround.executor.ray_executor import RayExecutor
from alround.reporting.curves import format_curves
from alround.workflows.context import open_rounds
from alround.workflows.simulation.simulation import prepare_simulation
from alround.workflows.simulation.sparse_pool import PoolSettings
from benchmarks import nwpu, scale
from benchmarks.targets import report_targets, require_at_least, require_at_most
from testkit.factories import write_spec_file
from testkit.rounds import run_until_commit

SETTINGS = PoolSettings(example_count=3, positive_count=6)
# Enough for the examples, the pool and the test split.
MIN_IMAGE_COUNT = 20
SPEED_CLASS, SPEED_EXAMPLE_COUNT = "storage_tank", 5


def simulate_classes(executor, options, directory, budgets):
    """Return each class's curves, by strategy. Each class has its own pools."""
    context = nwpu.create_context(executor, options.cache, directory / "images", cache=".")
    curves_by_class = []
    coco = nwpu.load_annotations(directory)
    for category in coco["categories"]:
        name = category["name"]
        boxes = [box for box in coco["annotations"] if box["category_id"] == category["id"]]
        if len({box["image_id"] for box in boxes}) < MIN_IMAGE_COUNT:
            print(f"{name}: omitted, since it is in under {MIN_IMAGE_COUNT} images")
            continue
        simulation = prepare_simulation(context, str(directory / "annotations.json"), [name])
        points, _ = simulation.run_variants(budgets, options.seeds, SETTINGS)
        curves_by_class.append(compute_means(points))
        print(name, format_curves(curves_by_class[-1]), sep="\n", flush=True)
    return curves_by_class


def evaluate_nwpu(executor, options):
    budgets = {"auto": [10, 20], "random": [200]}
    classes = simulate_classes(executor, options, options.data / "nwpu-vhr10", budgets)
    points = [curves["auto"][0] for curves in classes]
    found_fraction = mean(point.positive_tiles / point.pool_positive_tiles for point in points)
    yield require_at_least(
        "NWPU: positive tiles in the first 10, as a fraction", found_fraction, 0.8
    )
    random_ap50 = mean(curves["random"][-1].ap50 for curves in classes)
    ap50 = mean(curves["auto"][-1].ap50 for curves in classes)
    yield require_at_least(
        "NWPU: AP50 at 20 tiles, against 200 random", ap50, round(random_ap50, 1)
    )


def evaluate_vedai(executor, options):
    classes = simulate_classes(executor, options, options.data / "vedai", {"auto": [10, 20]})
    found_count = mean(curves["auto"][-1].positive_tiles for curves in classes)
    yield require_at_least("VEDAI: positive tiles of 6 in the first 20", found_count, 3)


def write_search_spec(directory):
    """Return a spec for `scale.generate_project`'s archive, with some of its labels as examples."""
    coco = json.loads((directory / "labels.json").read_text())
    (category,) = (each for each in coco["categories"] if each["name"] == SPEED_CLASS)
    boxes = [box for box in coco["annotations"] if box["category_id"] == category["id"]]
    coco["annotations"] = boxes[:SPEED_EXAMPLE_COUNT]
    (directory / "examples.json").write_text(json.dumps(coco))
    return write_spec_file(directory, "search", cache="cache", examples=[{"uri": "examples.json"}])


def time_search(options):
    """Return the seconds of the first `alround search` on a generated cache, from process start."""
    with tempfile.TemporaryDirectory(dir=options.cache.parent) as scratch:
        directory = Path(scratch)
        records = SimpleNamespace(data=options.data / "nwpu-vhr10", cache=options.cache)
        scale.generate_project(records, directory, options.tiles)
        with open_rounds(directory / "prime.yaml", None) as (context,):
            run_until_commit(context)
        command = [sys.executable, "-m", "alround", "search", write_search_spec(directory)]
        start = time.perf_counter()
        subprocess.run(command, cwd=directory, check=True)
        return time.perf_counter() - start


def main():
    experiments = {"nwpu": evaluate_nwpu, "vedai": evaluate_vedai}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with nwpu-vhr10/ and vedai/")
    parser.add_argument("--cache", type=Path, default=nwpu.DEFAULT_CACHE)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tiles", type=int, default=100_000)
    names = [*experiments, "speed"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    options.data, options.cache = options.data.resolve(), options.cache.resolve()
    results = []
    with RayExecutor() as executor:
        for name in sorted(experiments.keys() & options.only):
            results += experiments[name](executor, options)
    if "speed" in options.only:
        results.append(require_at_most("seconds for `alround search`", time_search(options), 30))
    report_targets(*results)


if __name__ == "__main__":
    main()
