"""Sources of class-agnostic box prompts for SAM2."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert

from alround.arrays import Array
from alround.errors import SpecFieldError
from alround.inference.batching import StagedTile
from alround.inference.config import PrompterConfig
from alround.inference.detection_model import compute_class_probabilities
from alround.inference.loading import load_config, load_model, load_processor
from alround.inference.revisions import ModelRef
from alround.inference.shapes import Shape

# Returns an (N, 5) array for each tile: xyxy in its pixels, and objectness.
BoxPrompter = Callable[[Sequence[StagedTile]], list[Array]]


def load_prompter(config: PrompterConfig, device: torch.device) -> BoxPrompter:
    """Return the function that gives each tile's box prompts. Without a model, its annotations."""
    if config.model is None:
        return _get_requested_boxes
    if config.type == "upn":
        return _load_upn(config.model, f"{config.granularity}_grained_prompt")
    return _load_detector(config.model, device)


def _get_requested_boxes(tiles: Sequence[StagedTile]) -> list[Array]:
    return [np.zeros((0, 5)) if tile.annotations is None else tile.annotations for tile in tiles]


def _convert_to_image(tile: StagedTile) -> Image.Image:
    return Image.fromarray(tile.planes[:3].permute(1, 2, 0).numpy())


def _load_upn(checkpoint: ModelRef, prompt: str) -> BoxPrompter:
    try:
        from chatrex.upn import UPNWrapper
    except ImportError as error:
        raise SpecFieldError(
            f"spec.saSource.proposer: upn needs ChatRex installed on every worker ({error})."
        ) from None
    model = UPNWrapper(checkpoint.source)

    def find_boxes(tile: StagedTile) -> Array:
        # One image for each call, so that UPN's own padding cannot make it depend on its batch.
        output = model.inference([_convert_to_image(tile)], prompt)
        parts = (torch.as_tensor(output[key][0]).cpu() for key in ("original_xyxy_boxes", "scores"))
        return np.column_stack([part.float().numpy() for part in parts])

    return lambda tiles: [find_boxes(tile) for tile in tiles]


def _load_detector(reference: ModelRef, device: torch.device) -> BoxPrompter:
    is_owl, processor = load_config(reference).model_type == "owlv2", load_processor(reference)
    model_class = (
        transformers.Owlv2ForObjectDetection if is_owl else transformers.AutoModelForObjectDetection
    )
    model = load_model(model_class, reference).to(device)

    def detect_objects(tiles: Sequence[StagedTile]) -> Tensor:
        """Return (B, N, 5) for tiles of one shape."""
        inputs = processor(list(map(_convert_to_image, tiles)), return_tensors="pt").to(device)
        size_xy = tiles[0].shape[::-1]
        if is_owl:  # which needs no text for its objectness, and pads an image to a square
            grid = model.image_embedder(inputs.pixel_values)[0]
            tokens, size_xy = grid.flatten(1, 2), (max(size_xy),) * 2
            boxes = model.box_predictor(tokens, grid)
            scores = model.objectness_predictor(tokens).sigmoid()
        else:
            output = model(**inputs)
            boxes = output.pred_boxes
            scores = compute_class_probabilities(output.logits, model.config.num_labels).amax(-1)
        xyxy = box_convert(boxes, "cxcywh", "xyxy") * boxes.new_tensor(size_xy * 2)
        return torch.cat([xyxy, scores[..., None]], dim=2)

    def find_boxes(tiles: Sequence[StagedTile]) -> list[Array]:
        # The processor would pad tiles of different shapes, which changes their boxes.
        indices_by_shape: dict[Shape, list[int]] = defaultdict(list)
        for index, tile in enumerate(tiles):
            indices_by_shape[tile.shape].append(index)
        boxes: dict[int, Array] = {}
        for indices in indices_by_shape.values():
            detections = detect_objects([tiles[index] for index in indices]).cpu().numpy()
            boxes.update(zip(indices, detections, strict=True))
        return [boxes[index] for index in range(len(tiles))]

    return find_boxes
