"""Embeds stored proposals on demand: DINOv2's features, pooled under each mask."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from alround.arrays import Array
from alround.inference.batching import (
    BatchOutput,
    BatchRunner,
    TileBatch,
    TileRequest,
    require_finite,
    upload_array,
)
from alround.inference.config import EmbeddingConfig
from alround.inference.dinov2 import FeatureExtractor
from alround.inference.hardware import BatchParameters, Hardware, select_batch_parameters
from alround.inference.masks import compute_pooling_weights
from alround.inference.proposal_network import compute_tile_embeddings
from alround.inference.shapes import TOKEN_PX, Shape


class Embedder:
    """Computes the embeddings that `Proposer` would, from stored masks."""

    @torch.no_grad()
    def __init__(
        self, config: EmbeddingConfig, hardware: Hardware, parameters: BatchParameters | None = None
    ) -> None:
        self._extractor = FeatureExtractor(config, hardware)
        parameters = parameters or select_batch_parameters(hardware.device)
        self.runner = BatchRunner(self.forward, _get_input_shape, hardware.device, parameters)

    def run(self, requests: Iterable[TileRequest]) -> Iterator[BatchOutput]:
        """Yield zero-padded (B, K, D) embeddings less the tile's, and (B, D) tile embeddings.

        A request's annotations are (N, token rows, token cols): each mask's cells in each token.
        """
        for output in self.runner.run(requests):
            require_finite(bool(np.isfinite(output.arrays[1]).all()), "spec.embedding.model")
            yield output

    def forward(self, batch: TileBatch) -> tuple[Tensor, Tensor]:
        """Return the two arrays that `run` yields for `batch`, on the device."""
        device = batch.planes.device
        token_shape = batch.padded_shape[0] // TOKEN_PX, batch.padded_shape[1] // TOKEN_PX
        features = self._extractor.extract(
            *self._extractor.resize(batch),
            upload_array(np.array(batch.input_shapes), device),
            token_shape,
            is_padded=batch.parameters.static_shapes,
        )
        tile_embeddings = compute_tile_embeddings(features, batch.compute_valid_fractions())
        cell_counts = upload_array(_pad_cell_counts(batch, token_shape), device).flatten(2).float()
        weights = compute_pooling_weights(cell_counts)
        return weights @ (features - tile_embeddings[:, None]), tile_embeddings


def _get_input_shape(request: TileRequest) -> Shape:
    assert request.annotations is not None
    _, rows, cols = request.annotations.shape
    return rows * TOKEN_PX, cols * TOKEN_PX


def _pad_cell_counts(batch: TileBatch, token_shape: Shape) -> Array:
    tile_counts = [tile.annotations for tile in batch.tiles if tile.annotations is not None]
    padded = np.zeros((len(tile_counts), max(map(len, tile_counts)), *token_shape), np.uint8)
    for target, cell_counts in zip(padded, tile_counts, strict=True):
        target[tuple(map(slice, cell_counts.shape))] = cell_counts
    return padded
