"""Learning curves by `alround simulate`: on NWPU, on its rare classes, and on NEON's trees."""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path
from statistics import mean

from alround.evaluation.learning_curves import compute_means
from alround.executor.ray_executor import RayExecutor
from alround.filesystem.location import Location
from alround.reporting.curves import format_curves, write_curve_files
from alround.workflows.simulation.simulation import prepare_simulation
from benchmarks import nwpu
from benchmarks.targets import report_targets, require_at_least

BASELINES = ["random", "entropy", "coreset"]
ABLATIONS = ["fdsu-ocds", "fdsu", "ocds", "no-suppression"]
BUDGETS = [10, 20, 30, 50, 100]
FULL_POOL_BUDGET = 10_000  # reduced to the pool's size
NEON_BUDGETS = [1, 2, 3, 5, 8]
LARGE_SEED_COUNT = 20


def run_simulation(executor, options, name, archive, truth, budgets, seed_count=None, **fields):
    """Write and print the learning curves. Return each `CurveMean`, by strategy and tile count."""
    cache_uri = str(options.cache)
    context = nwpu.create_context(executor, options.out, archive, cache=cache_uri, **fields)
    simulation = prepare_simulation(context, str(truth))
    points, notes = simulation.run_variants(budgets, seed_count or options.seeds)
    write_curve_files(points, notes, Location(str(options.out / name)))
    curves = compute_means(points)
    print(name, format_curves(curves), sep="\n", flush=True)
    return {strategy: {point.tiles: point for point in curve} for strategy, curve in curves.items()}


def require_gain_over_random(name, curves):
    gains = [
        point.ap50 - curves["random"][tile_count].ap50
        for tile_count, point in curves["auto"].items()
    ]
    return require_at_least(f"{name}: auto's mean AP50 gain over random", mean(gains), 0)


def evaluate_nwpu(executor, options):
    budgets = dict.fromkeys(["auto", *BASELINES], BUDGETS) | dict.fromkeys(ABLATIONS, BUDGETS[:3])
    budgets["random"] = [*BUDGETS, 60, 150, 250, FULL_POOL_BUDGET]
    directory = options.data / "nwpu-vhr10"
    curves = run_simulation(
        executor, options, "nwpu", directory / "images", directory / "annotations.json", budgets
    )
    auto, random = curves["auto"], curves["random"]
    yield require_at_least("AP50 at 10 tiles", auto[10].ap50, 55)
    yield require_at_least("AP50 at 30 tiles", auto[30].ap50, 70)
    yield require_at_least("its gain over 60 random tiles", auto[30].ap50 - random[60].ap50, 0)
    yield require_at_least("AP50 on the full pool", random[max(random)].ap50, 78)
    for name in BASELINES:
        min_gain = min(
            auto[budget].ap50 + auto[budget].margin - curves[name][budget].ap50
            for budget in BUDGETS
        )
        yield require_at_least(f"minimum gain of auto's upper bound over {name}", min_gain, 0)
    for point in auto.values():
        print(
            f"pre-label recall at {point.tiles} tiles: {point.recall_own:.1f} unswitched, "
            f"{point.recall_switched:.1f} switched, {point.recall_scheduled:.1f} as scheduled"
        )
    min_gain = min(point.recall_scheduled - point.recall_own for point in auto.values())
    yield require_at_least("minimum gain in recall from DSBS's schedule", min_gain, 0)


def evaluate_rare_classes(executor, options):
    """Keep the two classes that are in the fewest images, so over 90% of tiles have no target."""
    directory = options.data / "nwpu-vhr10"
    coco = nwpu.load_annotations(directory)
    pairs = {(box["category_id"], box["image_id"]) for box in coco["annotations"]}
    image_counts = Counter(category_id for category_id, _ in pairs)
    rare_ids = [category_id for category_id, _ in image_counts.most_common()[-2:]]
    coco["annotations"] = [box for box in coco["annotations"] if box["category_id"] in rare_ids]
    positive_count = len({box["image_id"] for box in coco["annotations"]})
    print(f"{positive_count} of {len(coco['images'])} images contain a target")
    budgets = dict.fromkeys(["auto", *BASELINES], BUDGETS[:4])
    budgets["random"] = [*BUDGETS, 200, FULL_POOL_BUDGET]
    with tempfile.TemporaryDirectory() as scratch:
        truth = Path(scratch, "rare.json")
        truth.write_text(json.dumps(coco))
        curves = run_simulation(executor, options, "rare", directory / "images", truth, budgets)
    yield require_gain_over_random("rare", curves)


def evaluate_neon(executor, options, name="neon", baselines=BASELINES, seed_count=None):
    directory = options.data / "neon-trees"
    budgets = dict.fromkeys(["auto", *baselines], NEON_BUDGETS)
    aliases = {"Tree\\": "Tree"}
    curves = run_simulation(
        executor, options, name, directory, directory, budgets, seed_count, aliases=aliases
    )
    yield require_gain_over_random(name, curves)


def evaluate_many_seeds(executor, options):
    """Use more seeds: random's mean over five depends on whether they select rare classes early."""
    directory = options.data / "nwpu-vhr10"
    archive, truth = directory / "images", directory / "annotations.json"
    budgets = {"auto": BUDGETS[:3], "random": [*BUDGETS[:4], 80, 120]}
    name = "nwpu-many-seeds"
    curves = run_simulation(executor, options, name, archive, truth, budgets, LARGE_SEED_COUNT)
    yield require_gain_over_random(name, curves)
    yield from evaluate_neon(executor, options, "neon-many-seeds", ["random"], LARGE_SEED_COUNT)


EXPERIMENTS = {
    "nwpu": evaluate_nwpu,
    "rare": evaluate_rare_classes,
    "neon": evaluate_neon,
    "seeds": evaluate_many_seeds,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with nwpu-vhr10/ and neon-trees/")
    parser.add_argument("--cache", type=Path, default=nwpu.DEFAULT_CACHE)
    parser.add_argument("--out", type=Path, default=nwpu.DEFAULT_CACHE.parent / "curves")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    options = parser.parse_args()
    options.data = options.data.resolve()
    results = []
    with RayExecutor() as executor:
        for name in options.only:
            results += EXPERIMENTS[name](executor, options)
    report_targets(*results)


if __name__ == "__main__":
    main()
