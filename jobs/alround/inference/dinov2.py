"""DINOv2's patch features for a padded batch, resampled to SAM2's tokens."""

from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

from alround.inference.attention import build_key_bias, compute_attention
from alround.inference.batching import TileBatch
from alround.inference.config import EmbeddingConfig
from alround.inference.hardware import Hardware
from alround.inference.loading import load_model
from alround.inference.resampling import GridResampler, Normaliser, build_extent_mask
from alround.inference.shapes import TOKEN_PX, Shape

# Wider embeddings are projected to this, which keeps a tile's record under 150 KB.
MAX_DIMENSIONS = 384
FULL_INPUT_SIDE_PX = 1024
# CUDA's attention kernels need a bias whose rows are aligned.
TOKEN_ALIGNMENT = 8


class FeatureExtractor:
    def __init__(self, config: EmbeddingConfig, hardware: Hardware) -> None:
        device, self._dtype = hardware.device, hardware.dtype
        self._model = load_model(transformers.AutoModel, config.model).to(device, self._dtype)
        head_count = self._model.config.num_attention_heads
        self.layers = nn.ModuleList(
            _Layer(layer, head_count) for layer in self._model.encoder.layer
        )
        self._size, self._patch_px = config.size, self._model.config.patch_size
        self._normalise = Normaliser(device)
        width = self._model.config.hidden_size
        self._projection = _build_projection(width).to(device) if width > MAX_DIMENSIONS else None

        embeddings = self._model.embeddings
        class_position, patch_positions = embeddings.position_embeddings.tensor_split([1], dim=1)
        position_side = round(patch_positions.shape[1] ** 0.5)
        self._positions = patch_positions.unflatten(1, (position_side, position_side))
        registers = [embeddings.register_tokens] if hasattr(embeddings, "register_tokens") else []
        self._global_tokens = torch.cat([embeddings.cls_token + class_position, *registers], dim=1)
        self._position_resampler = GridResampler(
            lambda _: position_side,
            self._count_patches,
            device,
            mode="bicubic",
            antialias=bool(registers),  # as each variant was trained
        )
        self._feature_resampler = GridResampler(
            self._count_patches, lambda side: side // TOKEN_PX, device, mode="bilinear"
        )

    def resize(self, batch: TileBatch) -> tuple[Tensor, Tensor]:
        """Return the batch's (B, 3, H, W) pixels at the model's size, and their (B, 2) sizes."""
        shapes = [self._compute_shape(input_shape) for input_shape in batch.input_shapes]
        return batch.resize_colours(shapes, self._compute_shape(batch.padded_shape))

    def extract(
        self,
        pixels: Tensor,
        sizes: Tensor,
        input_sizes: Tensor,
        token_shape: Shape,
        *,
        is_padded: bool,
    ) -> Tensor:
        """Return (B, token rows * token cols, D) float32 features, from the output of `resize`."""
        pixels = self._normalise(pixels).to(self._dtype)
        patches = self._model.embeddings.patch_embeddings.projection(pixels).permute(0, 2, 3, 1)
        batch_size, rows, cols, _ = patches.shape
        positions = self._position_resampler.resample(self._positions, input_sizes, (rows, cols))
        patches = (patches + positions.to(self._dtype)).flatten(1, 2)
        tokens = torch.cat([self._global_tokens.expand(batch_size, -1, -1), patches], dim=1)
        first_patch, key_bias = self._global_tokens.shape[1], None
        if is_padded:
            extra_count = -tokens.shape[1] % TOKEN_ALIGNMENT
            tokens = F.pad(tokens, (0, 0, 0, extra_count))
            key_mask = build_extent_mask(sizes // self._patch_px, (rows, cols)).flatten(1)
            key_mask = F.pad(F.pad(key_mask, (first_patch, 0), value=True), (0, extra_count))
            key_bias = build_key_bias(key_mask, self._dtype)
        for layer in self.layers:
            tokens = layer(tokens, key_bias)
        patches = self._model.layernorm(tokens[:, first_patch : first_patch + rows * cols]).float()
        if self._projection is not None:
            patches = patches @ self._projection
        grid = patches.unflatten(1, (rows, cols))
        return self._feature_resampler.resample(grid, input_sizes, token_shape).flatten(1, 2)

    def _count_patches(self, input_side_px: int) -> int:
        return max(1, round(input_side_px * self._size / FULL_INPUT_SIDE_PX / self._patch_px))

    def _compute_shape(self, input_shape: Shape) -> Shape:
        rows, cols = (self._count_patches(side) * self._patch_px for side in input_shape)
        return rows, cols


class _Layer(nn.Module):
    """A transformer layer with one projection for queries, keys and values, and a key bias."""

    def __init__(self, layer: Any, head_count: int) -> None:
        super().__init__()
        *projections, self.output = (
            module for module in layer.attention.modules() if isinstance(module, nn.Linear)
        )
        weight = torch.cat([projection.weight for projection in projections])
        self.qkv = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
        self.qkv.weight = nn.Parameter(weight, requires_grad=False)
        if projections[0].bias is not None:
            bias = torch.cat([projection.bias for projection in projections])
            self.qkv.bias = nn.Parameter(bias, requires_grad=False)
        self.norm1, self.norm2, self.mlp = layer.norm1, layer.norm2, layer.mlp
        self.scale1, self.scale2 = layer.layer_scale1.lambda1, layer.layer_scale2.lambda1
        self._head_count = head_count

    def forward(self, tokens: Tensor, key_bias: Tensor | None) -> Tensor:
        queries, keys, values = self.qkv(self.norm1(tokens)).chunk(3, -1)
        attended = compute_attention(queries, keys, values, self._head_count, key_bias)
        tokens = tokens.addcmul(self.output(attended), self.scale1)
        return tokens.addcmul_(self.mlp(self.norm2(tokens)), self.scale2)


def _build_projection(width: int) -> Tensor:
    """Return fixed orthonormal directions. NumPy guarantees the legacy generator's stream."""
    directions, _ = np.linalg.qr(np.random.RandomState(0).randn(width, MAX_DIMENSIONS))
    return torch.from_numpy(directions).float()
