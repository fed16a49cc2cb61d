"""Fine-tunes a detector on NWPU's aircraft, and evaluates it on other scenes."""

import json

import numpy as np

from alround.detectors.transformers.training import FineTuningTask
from alround.evaluation.average_precision import compute_ap50
from alround.filesystem.location import Location
from alround.geometry.boxes import clip_boxes, compute_areas
from alround.inference.batching import TileRequest
from alround.inference.config import FineTuningConfig
from alround.inference.detection_model import DetectionModel, convert_to_boxes
from alround.inference.hardware import select_hardware
from alround.labels.formats.coco import read_coco
from alround.raster.tile_reader import read_tiles
from alround.store.detectors import read_detector
from testkit.factories import make_boxes, make_context, open_archive
from testkit.models import DETR, save_rt_detr_config

# By architecture: a function from a scratch directory to `spec.detector`.
DETECTOR_SPEC_BUILDERS = {
    "rt-detr": save_rt_detr_config,
    "detr": lambda _: {"type": "transformers", "model": DETR},
}
TILE_SIZE_PX = 256
BATCH_SIZE = 2
TRAINING_SCENE_COUNT = 32
TEST_SCENE_COUNT = 12
MIN_VISIBLE_FRACTION = 0.4


def read_nwpu_labels(nwpu_directory):
    """Return a `LabelledImage` for each of NWPU's images."""
    return read_coco(json.loads((nwpu_directory / "annotations.json").read_text()))


def measure_fine_tuning_ap50(nwpu_directory, scratch_directory, architecture, epoch_count):
    """Return AP50 on the test scenes before and after fine-tuning."""
    images = [
        image for image in read_nwpu_labels(nwpu_directory) if set(image.classes) == {"airplane"}
    ]
    examples = [
        _select_densest_tile(nwpu_directory, image)
        for image in images[: TRAINING_SCENE_COUNT + TEST_SCENE_COUNT]
    ]
    training_examples = examples[:TRAINING_SCENE_COUNT]
    test_examples = examples[TRAINING_SCENE_COUNT:]
    config = _build_config(scratch_directory, architecture, epoch_count)
    checkpoint = Location(str(scratch_directory / "checkpoint"))
    result = Location(str(scratch_directory / "result"))
    FineTuningTask(config, training_examples, None, checkpoint, result)(lambda _: None, False)

    device = select_hardware().device
    initial_detector = DetectionModel.from_pretrained(config, device)
    trained_detector = DetectionModel.from_tensors(read_detector(result), device)
    return (
        _evaluate_detector(initial_detector, test_examples),
        _evaluate_detector(trained_detector, test_examples),
    )


def _build_config(directory, architecture, epoch_count):
    detector_spec = DETECTOR_SPEC_BUILDERS[architecture](directory)
    context = make_context(directory, detector=detector_spec)
    return FineTuningConfig(
        *context.pinning_resolver.resolve_pretrained_models(context.spec.detector),
        classes=["airplane"],
        size=TILE_SIZE_PX,
        epochs=epoch_count,
        batch_size=BATCH_SIZE,
        learning_rate=context.spec.detector.learning_rate,
        seed=0,
    )


def _select_densest_tile(nwpu_directory, image):
    """Return `(tile, labels, ignored_xyxy)` for the tile of `image` with the most objects."""
    path = nwpu_directory / "images" / image.name
    xyxy = np.array(image.boxes)
    examples = []
    for tile in open_archive(path, tileSize=TILE_SIZE_PX, overlap=TILE_SIZE_PX // 2):
        clipped = clip_boxes(xyxy, tile.view.window.xyxy)
        visible_xyxy = clipped[compute_areas(clipped) > MIN_VISIBLE_FRACTION * compute_areas(xyxy)]
        examples.append((tile, make_boxes(tile.view.from_scene(visible_xyxy)), np.zeros((0, 4))))
    return max(examples, key=lambda example: len(example[1].xyxy))


def _evaluate_detector(detector, examples):
    samples = []
    for tile, labels, ignored_xyxy in examples:
        (output,) = detector.run([TileRequest(tile.key, *read_tiles([tile]))])
        samples.append((labels, ignored_xyxy, convert_to_boxes(output)[0]))
    return compute_ap50(samples)
