"""Loads a checkpoint of the `sam2` package, the usual fine-tuning format, into transformers."""

import pickle
import re
from typing import Any

import torch
import transformers

from alround.errors import InputError

# By the number of blocks: tiny, small, base-plus and large. The weights' shapes give the rest.
STAGES = {12: (1, 2, 7, 2), 16: (1, 2, 11, 2), 24: (2, 3, 16, 3), 48: (2, 6, 36, 4)}
GLOBAL_BLOCKS = {12: (5, 7, 9), 16: (7, 10, 13), 24: (12, 16, 20), 48: (23, 33, 43)}

# Applied in order.
RENAMES = {
    r"^image_encoder\.trunk": "vision_encoder.backbone",
    r"^image_encoder(\.neck\.convs\.\d)\.conv": r"vision_encoder\1",
    r"^sam_": "",
    r"^no_mem_embed": "no_memory_embedding",
    r"patch_embed\.proj": "patch_embed.projection",
    r"\.norm(\d|_final)": r".layer_norm\1",
    r"\.out_proj": ".o_proj",
    r"(mlp|head|mlps\.\d)\.layers\.0": r"\1.proj_in",
    r"mlp\.layers\.1": "mlp.proj_out",
    r"(head|mlps\.\d)\.layers\.2": r"\1.proj_out",
    r"(head|mlps\.\d)\.layers\.1": r"\1.layers.0",
    r"output_upscaling\.0": "upscale_conv1",
    r"output_upscaling\.1": "upscale_layer_norm",
    r"output_upscaling\.3": "upscale_conv2",
    r"mask_downscaling\.0": "mask_embed.conv1",
    r"mask_downscaling\.1": "mask_embed.layer_norm1",
    r"mask_downscaling\.3": "mask_embed.conv2",
    r"mask_downscaling\.4": "mask_embed.layer_norm2",
    r"mask_downscaling\.6": "mask_embed.conv3",
    r"pe_layer\.positional_encoding_gaussian_matrix": "shared_embedding.positional_embedding",
}


def convert_weight_name(name: str) -> str:
    """Return transformers' name for a weight of the `sam2` package."""
    for pattern, replacement in RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def load_checkpoint(path: str) -> Any:
    """Return a `Sam2Model` in evaluation mode. Only tensors are read, so no code can run."""
    try:
        saved = torch.load(path, "cpu", weights_only=True)
        weights = {
            convert_weight_name(name): tensor for name, tensor in saved.get("model", saved).items()
        }
        points = [weights[f"prompt_encoder.point_embeddings.{index}.weight"] for index in range(4)]
        weights["prompt_encoder.point_embed.weight"] = torch.cat(points)
        shared = weights["prompt_encoder.shared_embedding.positional_embedding"]
        weights["shared_image_embedding.positional_embedding"] = shared
        model = transformers.Sam2Model(_infer_config(weights))
        # The checkpoint also has the video model's memory, which images do not need.
        model.load_state_dict({name: weights[name] for name in model.state_dict()})
    except pickle.UnpicklingError:
        raise InputError(
            f"{path}: is not a file of plain tensors, and loading it could run code. "
            "Save the model's state_dict alone."
        ) from None
    except (KeyError, RuntimeError, AttributeError, EOFError) as error:
        raise InputError(f"{path}: is not a SAM 2 checkpoint ({error!r:.200}).") from None
    return model.eval().requires_grad_(False)


def _infer_config(weights: dict[str, torch.Tensor]) -> Any:
    block_count = sum(name.endswith("attn.qkv.weight") for name in weights)
    _, width, *background = weights["vision_encoder.backbone.pos_embed"].shape
    widths = [width << stage for stage in range(4)]
    backbone = transformers.Sam2HieraDetConfig(
        hidden_size=width,
        blocks_per_stage=list(STAGES[block_count]),
        global_attention_blocks=list(GLOBAL_BLOCKS[block_count]),
        embed_dim_per_stage=widths,
        num_attention_heads_per_stage=[
            (1 if block_count < 24 else 2) << stage for stage in range(4)
        ],
        window_positional_embedding_background_size=background,
        window_size_per_stage=[8, 4, 16, 8] if block_count == 48 else [8, 4, 14, 7],
    )
    vision = transformers.Sam2VisionConfig(
        backbone_config=backbone, backbone_channel_list=widths[::-1]
    )
    return transformers.Sam2Config(vision_config=vision)
