"""A transformers detector, with everything that is needed to run it again from one file."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torchvision.ops import batched_nms, box_convert

from alround.arrays import Array
from alround.errors import SpecFieldError
from alround.geometry.boxes import clip_boxes, compute_areas
from alround.geometry.instances import Instances
from alround.inference.batching import (
    BatchOutput,
    BatchRunner,
    TileBatch,
    TileRequest,
    require_finite,
)
from alround.inference.config import FineTuningConfig
from alround.inference.hardware import select_batch_parameters
from alround.inference.loading import load_config, load_model, load_processor
from alround.inference.resampling import Normaliser
from alround.inference.revisions import ModelRef
from alround.inference.shapes import Shape

SETTINGS_KEY = "alround_settings"
MAX_DETECTIONS = 300
# A set predictor needs no suppression once it is well trained. After a few labels, it does.
NMS_IOU = 0.6


def compute_class_probabilities(logits: Tensor, class_count: int) -> Tensor:
    """Return (..., class_count) probabilities.

    DETR has a softmax whose last logit is "no object". Its successors have a sigmoid per class.
    """
    return logits.softmax(-1)[..., :-1] if logits.shape[-1] > class_count else logits.sigmoid()


class DetectionModel:
    def __init__(
        self, model: Any, device: torch.device, size: int, statistics: list[list[float]]
    ) -> None:
        """`size` is the input's side in pixels, and `statistics` its mean and deviation."""
        self.model, self.device = model.to(device), device
        self.size, self._statistics = size, statistics
        self.normalise = Normaliser(device, *statistics)
        self.runner = BatchRunner(
            self.forward,
            lambda request: self.compute_input_shape(request.image.valid.shape),
            device,
            select_batch_parameters(device),
            fixed_shape=(size, size),
        )

    @classmethod
    def from_pretrained(cls, config: FineTuningConfig, device: torch.device) -> "DetectionModel":
        """Return the pretrained model with new heads for `config.classes`."""
        auto_class = transformers.AutoModelForObjectDetection
        model_config = load_config(config.model)
        _validate_input_size(model_config, config.size)
        model_config.id2label = dict(enumerate(config.classes))
        model_config.label2id = {name: index for index, name in model_config.id2label.items()}
        if config.backbone:
            level_count = len(model_config.backbone_config.out_indices)
            # Not AutoBackbone, which queries the hub even for a model that is cached.
            backbone_class = transformers.MODEL_FOR_BACKBONE_MAPPING[
                type(load_config(config.backbone))
            ]
            backbone = load_model(
                backbone_class, config.backbone, out_indices=[*range(-level_count, 0)]
            )
            model_config.backbone_config = backbone.config
            if hasattr(model_config, "encoder_in_channels"):
                model_config.encoder_in_channels = list(backbone.channels)
        if config.model.has_weights:
            model = load_model(
                auto_class, config.model, config=model_config, ignore_mismatched_sizes=True
            )
        else:
            model = auto_class.from_config(model_config)
        if config.backbone:
            (target,) = (module for module in model.modules() if type(module) is type(backbone))
            # Not strict, since a frozen batch norm keeps no count of batches.
            target.load_state_dict(backbone.state_dict(), strict=False)
        return cls(model, device, config.size, _load_statistics(config.backbone or config.model))

    @classmethod
    def from_tensors(cls, tensors: dict[str, Array], device: torch.device) -> "DetectionModel":
        """Return the model that `export_tensors` serialised."""
        settings = json.loads(tensors[SETTINGS_KEY].tobytes())
        config = transformers.AutoConfig.for_model(**settings.pop("config"))
        model = transformers.AutoModelForObjectDetection.from_config(config)
        detector = cls(model, device, **settings)
        detector.load_weights(tensors)
        return detector

    def load_weights(self, tensors: dict[str, Array]) -> None:
        """Load every weight whose shape matches. After a change of classes, the heads do not."""
        weights = self.model.state_dict()
        matching = {
            name: torch.tensor(tensors[name])
            for name, weight in weights.items()
            if name in tensors and tensors[name].shape == weight.shape
        }
        self.model.load_state_dict(weights | matching)

    def export_tensors(self) -> dict[str, Array]:
        """Return the input of `from_tensors`: the weights, and the settings as JSON bytes."""
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        settings = {"config": config, "size": self.size, "statistics": self._statistics}
        weights = {name: weight.cpu().numpy() for name, weight in self.model.state_dict().items()}
        return weights | {SETTINGS_KEY: np.frombuffer(json.dumps(settings).encode(), np.uint8)}

    def compute_input_shape(self, tile_shape: tuple[int, ...]) -> Shape:
        """Return `tile_shape` scaled so that its longer side is `size` pixels."""
        scale = self.size / max(tile_shape)
        rows, cols = (max(1, round(side * scale)) for side in tile_shape)
        return rows, cols

    def run(self, requests: Iterable[TileRequest]) -> Iterator[BatchOutput]:
        """Yield batches for `convert_to_boxes`."""
        self.model.eval()
        return self.runner.run(requests)

    def forward(self, batch: TileBatch) -> tuple[Tensor, Tensor]:
        """Return (B, queries, classes) probabilities and (B, queries, 4) xyxy in tile pixels."""
        pixels, _ = batch.resize_colours(batch.input_shapes, batch.padded_shape)
        # Boxes come from a sigmoid, which bfloat16 would round to four pixels in 1,024.
        with torch.autocast(self.device.type, torch.float16, enabled=pixels.is_cuda):
            output = self.model(pixel_values=self.normalise(pixels).contiguous())
        class_count = self.model.config.num_labels
        xyxy = box_convert(output.pred_boxes.float(), "cxcywh", "xyxy")
        return (
            compute_class_probabilities(output.logits.float(), class_count),
            xyxy * batch.tile_sizes.amax(1)[:, None, None],
        )


def convert_to_boxes(output: BatchOutput) -> list[Instances]:
    """Return each tile's detections, most confident first."""
    require_finite(all(np.isfinite(array).all() for array in output.arrays), "spec.detector")
    return [
        _select_detections(torch.from_numpy(probabilities), torch.from_numpy(xyxy), tile.shape)
        for tile, probabilities, xyxy in zip(output.tiles, *output.arrays, strict=True)
    ]


def _select_detections(probabilities: Tensor, xyxy: Tensor, tile_shape: Shape) -> Instances:
    scores, indices = probabilities.flatten().topk(min(MAX_DETECTIONS, probabilities.numel()))
    queries, classes = torch.unravel_index(indices, probabilities.shape)
    survivors = batched_nms(xyxy[queries], scores, classes, NMS_IOU)
    clipped = clip_boxes(xyxy[queries].numpy(), (0, 0, *tile_shape[::-1]))
    detections = Instances(clipped, scores.numpy(), classes.numpy()).take(survivors.numpy())
    return detections.take(compute_areas(detections.xyxy) > 0)


def _validate_input_size(model_config: Any, size: int) -> None:
    """RT-DETR and its successors select their queries from the cells of the feature maps."""
    strides = getattr(model_config, "feat_strides", ())
    cell_count = sum((size // stride) ** 2 for stride in strides)
    if strides and cell_count < model_config.num_queries:
        raise SpecFieldError(
            f"spec.detector.size: at {size} pixels the model has {cell_count} feature map cells, "
            f"fewer than its {model_config.num_queries} queries. Increase it."
        )


def _load_statistics(model: ModelRef) -> list[list[float]]:
    processor = load_processor(model)
    statistics = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    return [np.broadcast_to(values, 3).tolist() for values in statistics]
