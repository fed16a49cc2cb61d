"""The feature extractor against transformers, on seeded weights."""

import pytest
import torch
import transformers

from alround.inference.config import EmbeddingConfig
from alround.inference.dinov2 import FeatureExtractor
from alround.inference.resampling import Normaliser
from alround.inference.revisions import ModelRef
from testkit.inference import CPU


@pytest.mark.parametrize("model_name", ["Dinov2", "Dinov2WithRegisters"])
@pytest.mark.parametrize("use_swiglu", [False, True])
@torch.inference_mode()
def test_padded_features_match_transformers(tmp_path, model_name, use_swiglu):
    torch.manual_seed(0)
    config = getattr(transformers, f"{model_name}Config")(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, use_swiglu_ffn=use_swiglu
    )
    model = transformers.AutoModel.from_config(config).eval()
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(tmp_path)
    extractor = FeatureExtractor(EmbeddingConfig(ModelRef(str(tmp_path), ""), 644), CPU)
    patch_px = config.patch_size
    pixels = torch.rand(1, 3, 8 * patch_px, 8 * patch_px) * 255
    input_size = torch.tensor([[64, 128]])
    rows, cols = (round(side * 644 / 1024 / patch_px) for side in (64, 128))
    size = torch.tensor([[rows, cols]]) * patch_px
    actual = extractor.extract(pixels, size, input_size, (12, 12), is_padded=True)

    cropped = Normaliser(CPU.device)(pixels[:, :, : rows * patch_px, : cols * patch_px])
    patches = model(cropped).last_hidden_state[:, -rows * cols :].mT.unflatten(2, (rows, cols))
    expected = torch.nn.functional.interpolate(patches, (4, 8), mode="bilinear").permute(0, 2, 3, 1)
    torch.testing.assert_close(actual.view(1, 12, 12, -1)[:, :4, :8], expected, atol=1e-4, rtol=0)
