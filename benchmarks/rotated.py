"""Rotated proposals and detections on DOTA's sample, in 512 px tiles."""

import tempfile
from pathlib import Path

import numpy as np
import shapely

from alround.evaluation.average_precision import compute_class_aps
from alround.executor.ray_executor import RayExecutor
from alround.geometry.instances import Instances, compute_iou
from alround.geometry.windows import Window
from alround.workflows.round import run_round
from alround.workflows.simulation.simulation import prepare_simulation
from benchmarks import nwpu
from benchmarks.targets import report_targets, require_at_least
from testkit import dota
from testkit.exports import collect_detections

TILE_SIZE = 512
HALVES = [
    {"left": Window(0, 0, 555, 1182), "right": Window(555, 0, 556, 1182)},
    {"top": Window(0, 0, 1111, 591), "bottom": Window(0, 591, 1111, 591)},
]


def compute_best_ious(batch):
    """Yield (2, objects inside the tile): the best IoU of an upright and a rotated proposal."""
    for item in batch:
        labels, proposals = item.payload.boxes, item.proposals
        tile = shapely.box(*item.tile.view.xyxy)
        labels = labels.take(shapely.contains_properly(tile, labels.to_polygons()))
        rectangles = proposals.get_shapes().build_shapes(np.arange(len(proposals.xyxy)), "rotated")
        candidates = (Instances.from_xyxy(proposals.xyxy, shapes) for shapes in (None, rectangles))
        yield np.array([compute_iou(labels, candidate).max(axis=1) for candidate in candidates])


def measure_recall(executor, options, directory):
    """Return the fractions of objects that a rotated proposal matches at IoU 0.5 and 0.7."""
    archive = {"uri": str(options.data / "images"), "tileSize": TILE_SIZE}
    context = nwpu.create_context(executor, directory, archive, cache=str(options.cache))
    simulation = prepare_simulation(context, str(options.data / "labelTxt"))
    tiles = simulation.simulator.tiles.with_shapes("rotated")
    results = context.runner.map_tiles("recall", compute_best_ious, tiles, simulation.labels)
    upright_ious, rotated_ious = np.hstack([ious for _, ious in results])
    print(f"{len(rotated_ious):,} objects, counted in each tile that contains them")
    for name, ious in ("upright", upright_ious), ("rotated", rotated_ious):
        print(f"{name}: {(ious >= 0.5).mean():.3f} at IoU 0.5, {(ious >= 0.7).mean():.3f} at 0.7")
    return (rotated_ious >= 0.5).mean(), (rotated_ious >= 0.7).mean()


def iter_ship_aps(executor, options, directory, windows):
    """Yield the rotated AP50 of ships on each of two halves, from a round that had the other."""
    archive_directory = options.cache / "halves" / "-".join(windows)  # stable, so tiles are cached
    labels = {}
    for name, window in windows.items():
        path = archive_directory / f"{name}.png"
        target = directory / path.name if path.exists() else path
        labels[name] = dota.write_marina_part(options.data, window, target)
    for training_name, test_name in list(windows), reversed(windows):
        dota.write_labels(labels[training_name], directory / f"{training_name}.txt")
        context = nwpu.create_context(
            executor,
            directory,
            {"uri": str(archive_directory), "tileSize": TILE_SIZE},
            project=training_name,
            cache=str(options.cache),
            classes=dota.CLASSES[:2],
            labels=[{"uri": f"{training_name}.txt"}],
            holdout={"share": 0},
        )
        run_round(context)
        images = {image.file_name: image for image in collect_detections(context).images}
        image = images[f"{test_name}.png"]
        sample = dota.build_sample(labels[test_name], image.boxes, (0, 0, *windows[test_name][2:]))
        aps = compute_class_aps([sample])
        by_class = ", ".join(f"{dota.CLASSES[index]} {ap:.1f}" for index, ap in aps.items())
        print(f"trained on {training_name}, rotated AP50 on {test_name}: {by_class}")
        yield aps[0]


def main():
    options = nwpu.parse_options(__doc__)
    with tempfile.TemporaryDirectory() as scratch, RayExecutor() as executor:
        loose_recall, tight_recall = measure_recall(executor, options, Path(scratch))
        aps = [
            ap
            for halves in HALVES
            for ap in iter_ship_aps(executor, options, Path(scratch), halves)
        ]
    report_targets(
        require_at_least("recall at a rotated IoU of 0.5", loose_recall, 0.88),
        require_at_least("recall at a rotated IoU of 0.7", tight_recall, 0.65),
        require_at_least("rotated AP50 of ships, mean of the four halves", np.mean(aps), 70),
    )


if __name__ == "__main__":
    main()
