"""The SA-source: runs the proposal network over tiles, and converts its output to columns."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
from torch import Tensor

from alround.arrays import Array
from alround.core.proposals import ProposalColumns
from alround.inference.batching import (
    BatchOutput,
    BatchRunner,
    TileBatch,
    TileRequest,
    require_finite,
)
from alround.inference.compilation import CompiledForward
from alround.inference.config import FILLED_BOXES, ProposalConfig
from alround.inference.hardware import BatchParameters, Hardware, select_batch_parameters
from alround.inference.prompters import load_prompter
from alround.inference.prompts import build_box_prompts
from alround.inference.proposal_network import NetworkOutputs, ProposalNetwork
from alround.inference.run_length import encode_runs
from alround.inference.shapes import CELL_PX, compute_input_shape

BOX_PROMPTS_PER_PROPOSAL = 3


class Proposer:
    def __init__(
        self, config: ProposalConfig, hardware: Hardware, parameters: BatchParameters | None = None
    ) -> None:
        self._config = config
        self.network = ProposalNetwork(config, hardware)
        self.compiled_forward = CompiledForward(
            self.network.forward,
            hardware.device,
            decoder_token_count=sum((points * window) ** 2 for points, window in config.grids),
        )
        self._find_boxes = load_prompter(config.prompter, hardware.device)
        self.runner = BatchRunner(
            self.forward,
            lambda request: compute_input_shape(request.image.valid.shape, self.network.image_size),
            hardware.device,
            parameters or select_batch_parameters(hardware.device),
        )

    def run(self, requests: Iterable[TileRequest]) -> Iterator[BatchOutput]:
        """Yield batches for `convert_to_columns`.

        For the `boxes` prompter, annotations are (N, 5): xyxy in tile pixels, and scores.
        """
        for output in self.runner.run(requests):
            exact_mask = NetworkOutputs(*output.arrays).exact_mask
            if exact_mask.any():
                yield _select_tiles(output, exact_mask)
            for index in np.flatnonzero(~exact_mask).tolist():
                parameters = replace(self.runner.parameters, static_shapes=False)
                yield self.runner.run_batch([output.tiles[index]], parameters)

    def forward(self, batch: TileBatch) -> NetworkOutputs[Tensor]:
        """Return the proposals of `batch`, on the device."""
        inputs = self.network.preprocess(batch)
        if self._config.prompter.type == "grid":
            return self.compiled_forward(inputs, batch)
        # The number of boxes differs from batch to batch, so this is not compiled.
        max_count = BOX_PROMPTS_PER_PROPOSAL * self._config.keep
        prompts = build_box_prompts(batch, self._find_boxes(batch.tiles), max_count)
        if self._config.prompter.type == FILLED_BOXES:
            prompts = [group._replace(fills_boxes=True) for group in prompts]
        return self.network.forward(inputs, batch.parameters, prompts)


def _select_tiles(output: BatchOutput, mask: Array) -> BatchOutput:
    if mask.all():
        return output
    tiles = list(compress(output.tiles, mask))
    return output._replace(tiles=tiles, arrays=[array[mask] for array in output.arrays])


def convert_to_columns(output: BatchOutput) -> ProposalColumns:
    """Return a batch's proposals without padding, and with run-length coded masks."""
    arrays = NetworkOutputs(*output.arrays)
    require_finite(bool(arrays.finite_mask.all()), "spec.saSource.model or spec.embedding.model")
    mask_shapes = np.array([tile.input_shape for tile in output.tiles]) // CELL_PX
    codes, code_lengths = zip(
        *(
            encode_runs(boundaries[:count, :cols, : rows // 8])
            for boundaries, count, (rows, cols) in zip(
                arrays.run_boundaries, arrays.counts, mask_shapes, strict=True
            )
        ),
        strict=True,
    )
    present_mask = np.arange(arrays.scores.shape[1]) < arrays.counts[:, None]
    return ProposalColumns(
        counts=arrays.counts,
        xyxy=arrays.xyxy[present_mask],
        scores=arrays.scores[present_mask],
        weights=arrays.weights[present_mask],
        embeddings=arrays.embeddings[present_mask],
        traits=arrays.shape_features[present_mask],
        tile_embeddings=arrays.tile_embeddings,
        mask_shapes=mask_shapes,
        mask_codes=np.concatenate(codes),
        mask_code_lengths=np.concatenate(code_lengths),
    )
