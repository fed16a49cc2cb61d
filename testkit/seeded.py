"""Models with seeded weights, and generated tiles. They need no download, GDAL or Ray."""

import numpy as np
import torch
import transformers

from alround.core.tile_image import TileImage
from alround.inference.config import EmbeddingConfig, PrompterConfig, ProposalConfig
from alround.inference.revisions import ModelRef

DEFAULT_GRIDS = ((32, 8), (16, 16), (8, 32), (3, 64))


def save_seeded_models(directory):
    """Return the default proposal config, on the default architectures with seeded weights."""
    torch.manual_seed(0)
    sam = transformers.Sam2Model(transformers.Sam2Config())
    # transformers' own initialisation is so small that every mask would be noise.
    for module in sam.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d | torch.nn.ConvTranspose2d):
            module.reset_parameters()
    with torch.no_grad():
        for head in sam.mask_decoder.output_hypernetworks_mlps:
            head.proj_out.weight *= 300
            head.proj_out.bias.fill_(-5)
    dinov2 = transformers.Dinov2Model(
        transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    )
    sam.save_pretrained(directory / "sam2")
    transformers.Sam2Processor(transformers.Sam2ImageProcessor()).save_pretrained(
        directory / "sam2"
    )
    dinov2.save_pretrained(directory / "dinov2")
    return ProposalConfig(
        ModelRef(str(directory / "sam2"), "seeded"),
        EmbeddingConfig(ModelRef(str(directory / "dinov2"), "seeded"), 644),
        PrompterConfig(),
        DEFAULT_GRIDS,
        keep=300,
    )


def generate_tile(rows, cols, seed=0):
    """Return coloured rectangles on a grey background."""
    random = np.random.default_rng(seed)
    rgb = np.full((3, rows, cols), 115, np.uint8).transpose(1, 2, 0)
    for _ in range(rows * cols // 3000):
        top, left = random.integers((rows, cols))
        height, width = random.integers(8, 28, 2)
        rgb[top : top + height, left : left + width] = random.integers(256, size=3)
    return TileImage(rgb, np.ones((rows, cols), bool))
