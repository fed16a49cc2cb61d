"""Fine-tunes a transformers detector. Each worker of a Ray Train group runs `fine_tune`."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn import functional as F
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms import v2

from alround.arrays import Array
from alround.errors import SpecFieldError
from alround.geometry.instances import Instances
from alround.inference.config import FineTuningConfig
from alround.inference.detection_model import DetectionModel

# Multiples of the learning rate, by a word in a weight's name. The class heads are untrained.
RATE_FACTORS = {"backbone": 0.1, "class": 10, "score_head": 10}
WEIGHT_DECAY, MAX_GRADIENT_NORM, WARM_UP_FRACTION = 1e-4, 0.1, 0.05
CHECKPOINT_SECONDS, CHECKPOINT_FRACTION = 300, 0.25
IMAGE_CACHE_BYTES, READER_THREADS = 1 << 30, 4
STEP_KEY, MOMENTS_PREFIX = "training.step", "training.moments"

# Overhead imagery has no upright direction, so flips and 90° rotations give eight valid views.
AUGMENTATION = v2.Compose(
    [
        v2.RandomHorizontalFlip(),
        v2.RandomChoice([v2.RandomRotation((angle, angle)) for angle in (0, 90, 180, 270)]),
        v2.RandomAffine(0, translate=(0.1, 0.1), scale=(0.8, 1.25), interpolation=2),
        v2.ColorJitter(0.3, 0.3, 0.3),
        v2.ClampBoundingBoxes(),
        v2.SanitizeBoundingBoxes(min_size=2),
    ]
)


class TrainingExample(NamedTuple):
    load_rgb: Callable[[], Array]  # returns (H, W, 3) uint8
    labels: Instances
    ignored_xyxy: Array  # regions that are blacked out, except under `labels`


class _ResizedExample(NamedTuple):
    pixels: Tensor  # (3, size, size) uint8
    xyxy: Array
    classes: Array


def fine_tune(
    config: FineTuningConfig,
    device: torch.device,
    examples: Sequence[TrainingExample],
    initial_tensors: dict[str, Array],
    save_checkpoint: Callable[[dict[str, Array]], None],
    report_steps: Callable[[int], None],
) -> dict[str, Array] | None:
    """Return the trained model's tensors on rank 0, which alone saves and reports. Others get None.

    `initial_tensors` is a checkpoint, an earlier result, or empty for the pretrained model.
    """
    is_distributed = distributed.is_initialized()
    rank = distributed.get_rank() if is_distributed else 0
    worker_count = distributed.get_world_size() if is_distributed else 1
    torch.manual_seed(config.seed)
    detector = DetectionModel.from_pretrained(config, device)
    model = detector.model.requires_grad_(True).train()
    optimiser = _build_optimiser(model)
    first_step = _restore_state(detector, optimiser, initial_tensors)
    if is_distributed:
        model = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    if rank == 0 and first_step:
        report_steps(first_step)

    step_count, last_saved = config.count_steps(len(examples)), time.monotonic()
    example_indices = _shuffle_examples(config, len(examples))[first_step:, rank::worker_count]
    for step, batch in enumerate(_load_batches(detector, examples, example_indices), first_step):
        torch.manual_seed(hash((config.seed, step, rank)))
        pixels, labels = zip(*(_augment_example(example, device) for example in batch), strict=True)
        learning_rate = config.learning_rate * _compute_rate_factor(step, step_count)
        for group in optimiser.param_groups:
            group["lr"] = learning_rate * group["rate_factor"]
        run_step(model, optimiser, detector.normalise(torch.stack(pixels).float()), list(labels))
        if rank == 0:
            is_due = (step + 1) % math.ceil(step_count * CHECKPOINT_FRACTION) == 0
            is_due = is_due or time.monotonic() > last_saved + CHECKPOINT_SECONDS
            if is_due and step + 1 < step_count:
                save_checkpoint(detector.export_tensors() | _export_state(optimiser, step + 1))
                last_saved = time.monotonic()
            report_steps(1)
    return detector.export_tensors() if rank == 0 else None


def run_step(
    model: Any, optimiser: torch.optim.Optimizer, pixels: Tensor, labels: list[dict[str, Tensor]]
) -> Tensor:
    """Update `model` on normalised (B, 3, H, W) `pixels`, and return the loss before the update."""
    use_bfloat16 = pixels.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast(pixels.device.type, torch.bfloat16, enabled=use_bfloat16):
        loss: Tensor = model(pixel_values=pixels, labels=labels).loss
    optimiser.zero_grad()
    loss.backward()
    if not torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM).isfinite():
        raise SpecFieldError("spec.detector.learningRate: training diverged. Lower it.")
    optimiser.step()
    return loss.detach()


def _build_optimiser(model: Any) -> torch.optim.Optimizer:
    groups: dict[float, list[Tensor]] = defaultdict(list)
    for name, weight in model.named_parameters():
        factors = (factor for word, factor in RATE_FACTORS.items() if word in name)
        groups[next(factors, 1)].append(weight)
    return torch.optim.AdamW(
        [{"params": weights, "rate_factor": factor} for factor, weights in groups.items()],
        weight_decay=WEIGHT_DECAY,
        fused=True,
    )


def _compute_rate_factor(step: int, step_count: int) -> float:
    warm_up = min(1, (step + 1) / (WARM_UP_FRACTION * step_count))
    return warm_up * (1 + math.cos(math.pi * step / step_count)) / 2


def _export_state(optimiser: torch.optim.Optimizer, step: int) -> dict[str, Array]:
    return {STEP_KEY: np.array([step])} | {
        f"{MOMENTS_PREFIX}/{index}/{name}": moment.cpu().numpy()
        for index, moments in optimiser.state_dict()["state"].items()
        for name, moment in moments.items()
    }


def _restore_state(
    detector: DetectionModel, optimiser: torch.optim.Optimizer, tensors: dict[str, Array]
) -> int:
    """Return the number of steps that are done already."""
    detector.load_weights(tensors)
    optimiser_state = optimiser.state_dict()
    for key, moment in tensors.items():
        if key.startswith(MOMENTS_PREFIX):
            _, index, name = key.split("/")
            optimiser_state["state"].setdefault(int(index), {})[name] = torch.tensor(moment)
    optimiser.load_state_dict(optimiser_state)
    return int(tensors[STEP_KEY][0]) if STEP_KEY in tensors else 0


def _shuffle_examples(config: FineTuningConfig, example_count: int) -> Array:
    """Return (steps, batch size) indices, whatever the worker count and the first step."""
    random = np.random.default_rng(config.seed)
    steps_per_epoch = config.count_steps(example_count) // config.epochs
    epoch_shape = steps_per_epoch, min(config.batch_size, example_count)
    return np.vstack(
        [np.resize(random.permutation(example_count), epoch_shape) for _ in range(config.epochs)]
    )


def _load_batches(
    detector: DetectionModel, examples: Sequence[TrainingExample], example_indices: Array
) -> Iterator[list[_ResizedExample]]:
    """Read each batch while the previous one trains."""

    @lru_cache(IMAGE_CACHE_BYTES // (3 * detector.size**2))
    def load_example(index: int) -> _ResizedExample:
        return _resize_example(detector, examples[index])

    with ThreadPoolExecutor(READER_THREADS) as threads:
        pending = threads.map(load_example, example_indices[0].tolist())
        for next_indices in np.roll(example_indices, -1, axis=0).tolist():
            batch, pending = list(pending), threads.map(load_example, next_indices)
            yield batch


def _resize_example(detector: DetectionModel, example: TrainingExample) -> _ResizedExample:
    rgb, labels = np.array(example.load_rgb(), order="C"), example.labels
    ignored_mask = np.zeros(rgb.shape[:2], bool)
    for xyxy, is_ignored in (example.ignored_xyxy, True), (labels.xyxy, False):
        for left, top, right, bottom in xyxy.round().astype(int):
            ignored_mask[top:bottom, left:right] = is_ignored
    rgb[ignored_mask] = 0
    rows, cols = detector.compute_input_shape(rgb.shape[:2])
    pixels = torch.from_numpy(rgb).permute(2, 0, 1)[None]
    pixels = F.interpolate(pixels, (rows, cols), mode="bilinear", antialias=True)
    pixels = F.pad(pixels[0], (0, detector.size - cols, 0, detector.size - rows))
    scale = detector.size / max(rgb.shape[:2])
    return _ResizedExample(pixels, labels.xyxy * scale, labels.classes)


def _augment_example(
    example: _ResizedExample, device: torch.device
) -> tuple[Tensor, dict[str, Tensor]]:
    size = example.pixels.shape[-1]
    xyxy = torch.tensor(example.xyxy, dtype=torch.float32, device=device)
    target = {
        "boxes": tv_tensors.BoundingBoxes(xyxy, format="XYXY", canvas_size=(size, size)),
        "labels": torch.tensor(example.classes, dtype=torch.long, device=device),
    }
    image, target = AUGMENTATION(tv_tensors.Image(example.pixels.to(device)), target)
    cxcywh = box_convert(target["boxes"].as_subclass(Tensor), "xyxy", "cxcywh") / size
    return image.as_subclass(Tensor), {"class_labels": target["labels"], "boxes": cxcywh}
