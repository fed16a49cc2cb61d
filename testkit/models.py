"""The real models, and a real image for them."""

import numpy as np
import transformers
from PIL import Image

from alround.core.tile_image import TileImage
from scripts.demo import DEMO
from testkit.factories import make_context

DETR, RESNET = "facebook/detr-resnet-50", "microsoft/resnet-50"
# The same models at less cost, for tests that do not depend on proposal quality.
LIGHT = {
    "saSource": {"grids": [{"points": 32, "window": 8}], "keep": 40},
    "embedding": {"size": 448},
}


def get_default_config():
    return make_context("/nonexistent").resolve_models().proposal


def load_forest_image(rows=400, cols=400):
    rgb = np.array(Image.open(DEMO / "imagery/OSBS_029.tif").convert("RGB"))[:rows, :cols].copy()
    return TileImage(rgb, np.ones(rgb.shape[:2], bool))


def save_rt_detr_config(directory):
    """spec.detector for a narrow RT-DETRv2 from its config, on a pretrained ResNet."""
    widths = dict.fromkeys(["d_model", "encoder_hidden_dim"], 64)
    widths |= dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 128)
    transformers.RTDetrV2Config(
        decoder_in_channels=[64] * 3, decoder_layers=2, num_queries=60, num_denoising=20, **widths
    ).save_pretrained(directory)
    return {
        "type": "transformers",
        "model": str(directory),
        "backbone": RESNET,
        "learningRate": 0.001,
    }
