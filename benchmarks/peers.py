"""Three baselines: stock SAM2 on a 32 x 32 grid. Each loader returns a function of a PIL image."""

import time

import numpy as np
import torch
import transformers
from torchvision.ops import nms

from alround.inference.candidates import compute_mask_boxes
from alround.inference.loading import load_model
from testkit.sam2_package import load_sam2_package_model

TUNED = "tuned Sam2Model"
GENERATOR = "sam2 mask generator"
PIPELINE = "transformers pipeline"


def load_transformers_pipeline(model, device, _):
    """Return transformers' `mask-generation` pipeline, at its defaults."""
    return transformers.pipeline("mask-generation", model.source, device=device)


def load_sam2_generator(model, device, dtype):
    """Return the `sam2` package's automatic mask generator, in alround's precision."""
    from sam2.automatic_mask_generator import SAM2AutomaticMaskGenerator

    size = model.source.rpartition("hiera-")[2].replace("base-plus", "b+")
    size_code = "b+" if "+" in size else size[0]
    package_model = load_sam2_package_model(load_model(transformers.Sam2Model, model), size_code)
    generator = SAM2AutomaticMaskGenerator(package_model.to(device))

    def generate_masks(image):
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            return generator.generate(np.array(image))

    return generate_masks


def load_tuned_sam2(model, device, dtype):
    """Return `Sam2Model` at the hardware's fastest precision and batch size, without upsampling."""
    sam = load_model(transformers.Sam2Model, model).to(device, dtype)
    processor = transformers.Sam2Processor.from_pretrained(model.source)
    steps = (torch.arange(32, device=device) + 0.5) * 32
    grid = torch.cartesian_prod(steps, steps).to(dtype)

    def encode_image(pixels):
        return sam.get_image_embeddings(pixels.to(device, dtype))

    def decode_points(embeddings, points, batch_size):
        boxes, scores = [], []
        for point_batch in points.split(batch_size):
            output = sam(image_embeddings=embeddings, input_points=point_batch[None, :, None])
            logits = output.pred_masks.flatten(0, 2)
            stability = (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clamp(min=1)
            boxes.append(compute_mask_boxes(logits).float())
            scores.append(output.iou_scores.flatten().float() * stability)
        return nms(torch.cat(boxes), torch.cat(scores), 0.7).cpu()

    def time_decoding(batch_size):
        start = time.perf_counter()
        decode_points(zero_embeddings, grid[: batch_sizes[-1] * 2], batch_size)
        return time.perf_counter() - start

    with torch.inference_mode():
        zero_embeddings = encode_image(torch.zeros(1, 3, 1024, 1024))
        batch_sizes = (64, 128, 256) if device.type == "cuda" else (1, 4, 16)
        time_decoding(batch_sizes[0])  # warm-up
        fastest_batch_size = min(batch_sizes, key=time_decoding)

    @torch.inference_mode()
    def generate_masks(image):
        embeddings = encode_image(processor(image, return_tensors="pt").pixel_values)
        return decode_points(embeddings, grid, fastest_batch_size)

    return generate_masks


LOADERS = {
    TUNED: load_tuned_sam2,
    GENERATOR: load_sam2_generator,
    PIPELINE: load_transformers_pipeline,
}
