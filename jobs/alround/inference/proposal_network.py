"""The SA-source's forward pass: from a batch of tiles to ranked proposals.

With static shapes, nothing here loops over tiles or reads a value from the device.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
import transformers
from torch import Tensor
from torch.nn import functional as F

from alround.arrays import Array
from alround.inference import masks
from alround.inference.batching import TileBatch
from alround.inference.box_geometry import compute_intersections, suppress_overlaps
from alround.inference.candidates import Candidates, TokenValues, find_candidates
from alround.inference.config import ProposalConfig
from alround.inference.dinov2 import FeatureExtractor
from alround.inference.fragments import compute_fragment_weights
from alround.inference.hardware import BatchParameters, Hardware
from alround.inference.loading import load_model
from alround.inference.prompts import PromptGroup, build_grid_prompts
from alround.inference.sam2.checkpoint import load_checkpoint
from alround.inference.sam2.decoder import MaskDecoder
from alround.inference.sam2.encoder import ImageEncoder, ImageFeatures
from alround.inference.shape_features import compute_mask_features, compute_neighbour_features
from alround.inference.shapes import CELL_PX, TOKEN_PX

T = TypeVar("T", Tensor, Array)

NMS_IOU = 0.7


class NetworkInputs(NamedTuple):
    """A resized batch. Its shapes depend only on the padded shape and the tile count."""

    pixels: Tensor  # (B, 3, rows, cols) from 0 to 255
    input_sizes: Tensor  # (B, 2) rows and columns that each tile fills
    tile_sizes: Tensor  # (B, 2) the same before resizing
    valid_fractions: Tensor  # (B, token count)
    extractor_pixels: Tensor  # `pixels` and `input_sizes` at DINOv2's size
    extractor_sizes: Tensor


class NetworkOutputs(NamedTuple, Generic[T]):
    """K rows for each tile, best first. Only the first `counts` are proposals."""

    counts: T  # (B,)
    xyxy: T  # (B, K, 4), tile pixels
    scores: T  # (B, K)
    weights: T  # (B, K)
    embeddings: T  # (B, K, D), less the tile's
    tile_embeddings: T  # (B, D)
    shape_features: T  # (B, K, 13)
    run_boundaries: T  # (B, K, cell cols, cell rows / 8) uint8
    exact_mask: T  # (B,) false if static suppression did not finish
    finite_mask: T  # (B,) false after an overflow


class ProposalNetwork:
    @torch.no_grad()
    def __init__(self, config: ProposalConfig, hardware: Hardware) -> None:
        if config.sam.is_checkpoint:
            sam = load_checkpoint(config.sam.source)
        else:
            sam = load_model(transformers.Sam2Model, config.sam)
        sam.to(hardware.device)
        self.image_size: int = sam.prompt_encoder.input_image_size
        self.encoder = ImageEncoder(sam, hardware.dtype)
        self.decoder = MaskDecoder(sam, hardware.dtype)
        self.extractor = FeatureExtractor(config.embedding, hardware) if config.embedding else None
        self._grids = [(self.image_size / points, window) for points, window in config.grids]
        self._keep_count = config.keep

    def preprocess(self, batch: TileBatch) -> NetworkInputs:
        """Return `batch` resized for SAM2 and DINOv2."""
        resized = batch.resize_colours(batch.input_shapes, batch.padded_shape)
        extractor_inputs = self.extractor.resize(batch) if self.extractor else resized
        valid_fractions = batch.compute_valid_fractions()
        return NetworkInputs(*resized, batch.tile_sizes, valid_fractions, *extractor_inputs)

    def forward(
        self,
        inputs: NetworkInputs,
        parameters: BatchParameters,
        box_prompts: Sequence[PromptGroup] = (),
    ) -> NetworkOutputs[Tensor]:
        """Return the proposals of `box_prompts` or, without any, of the point grids."""
        is_padded = parameters.static_shapes
        features = self.encoder.encode(inputs.pixels, inputs.input_sizes, is_padded=is_padded)
        token_features = self._extract_features(inputs, features, is_padded)
        tile_embeddings = compute_tile_embeddings(token_features, inputs.valid_fractions)
        centred_features = (token_features - tile_embeddings[:, None]).to(features.tokens.dtype)
        values = TokenValues(centred_features.flatten(0, 1), inputs.valid_fractions.flatten())
        colours = F.avg_pool2d(inputs.pixels, CELL_PX)
        prompt_groups = box_prompts or build_grid_prompts(
            features, inputs.valid_fractions, colours, self._grids
        )
        groups = [
            find_candidates(self.decoder, features, values, prompts, parameters)
            for prompts in prompt_groups
        ]
        weigh_contrast = not box_prompts or box_prompts[0].fills_boxes
        return self._select_proposals(
            inputs, groups, tile_embeddings, colours, parameters, weigh_contrast=weigh_contrast
        )

    def _extract_features(
        self, inputs: NetworkInputs, features: ImageFeatures, is_padded: bool
    ) -> Tensor:
        if self.extractor is None:
            return features.tokens.view(
                len(inputs.pixels), features.rows * features.cols, -1
            ).float()
        return self.extractor.extract(
            inputs.extractor_pixels,
            inputs.extractor_sizes,
            inputs.input_sizes,
            (features.rows, features.cols),
            is_padded=is_padded,
        )

    def _select_proposals(
        self,
        inputs: NetworkInputs,
        groups: Sequence[Candidates],
        tile_embeddings: Tensor,
        colours: Tensor,
        parameters: BatchParameters,
        *,
        weigh_contrast: bool,
    ) -> NetworkOutputs[Tensor]:
        batch_size, _, rows, cols = inputs.pixels.shape
        *columns, group_masks = (
            [part.reshape(batch_size, -1, *part.shape[2:]) for part in parts]
            for parts in zip(*groups, strict=True)
        )
        xyxy, scores, embeddings, origins_xy = (torch.cat(parts, dim=1) for parts in columns)
        finite_mask = ~scores.isnan().any(1) & tile_embeddings.isfinite().all(1)
        if weigh_contrast:
            # SAM2 scores lawns and roofs highly too. Rank by contrast with the tile as well.
            mean = tile_embeddings[:, None]
            contrast = (1 - F.cosine_similarity(embeddings + mean, mean, dim=2)).clamp(0, 1)
            scores = torch.where(scores > -torch.inf, scores * contrast, scores)
        indices, counts, exact_mask = suppress_overlaps(
            xyxy, scores, NMS_IOU, self._keep_count, static_shapes=parameters.static_shapes
        )
        xyxy, embeddings, origins_xy = (
            column.take_along_dim(indices[..., None], 1)
            for column in (xyxy, embeddings, origins_xy)
        )
        pasted = masks.paste_masks(
            group_masks, indices, origins_xy, (rows // TOKEN_PX, cols // TOKEN_PX)
        )
        scales_xy = (inputs.tile_sizes / inputs.input_sizes).flip(1)
        xyxy, embeddings = xyxy * scales_xy.repeat(1, 2)[:, None], embeddings.float()
        weights, shape_features = _describe_proposals(
            xyxy, embeddings, pasted, counts, colours, scales_xy[:, 0] * CELL_PX
        )
        return NetworkOutputs(
            counts,
            xyxy,
            scores.gather(1, indices),
            weights,
            embeddings,
            tile_embeddings,
            shape_features,
            masks.find_run_boundaries(pasted, inputs.input_sizes // TOKEN_PX),
            exact_mask,
            finite_mask,
        )


def compute_tile_embeddings(token_features: Tensor, valid_fractions: Tensor) -> Tensor:
    """Return the (B, D) means of (B, tokens, D) features over each tile's valid pixels."""
    weighted_sums = (token_features * valid_fractions[..., None]).sum(1)
    return weighted_sums / valid_fractions.sum(1, keepdim=True)


def _describe_proposals(
    xyxy: Tensor,
    embeddings: Tensor,
    pasted: Tensor,
    counts: Tensor,
    colours: Tensor,
    cell_px: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the (B, K) fragment weights and the (B, K, 13) shape features."""
    cells = masks.unpack_masks(pasted)
    directions = F.normalize(embeddings, dim=2, eps=1e-9)
    similarities = directions @ directions.mT
    box_intersections = compute_intersections(xyxy[:, :, None], xyxy[:, None])
    present_mask = torch.arange(xyxy.shape[1], device=xyxy.device) < counts[:, None]
    weights = compute_fragment_weights(
        xyxy, box_intersections, masks.count_shared_cells(cells), similarities
    )
    shape_features = [
        compute_mask_features(cells, colours / 255, cell_px),
        compute_neighbour_features(xyxy, box_intersections, similarities, present_mask),
    ]
    return weights, torch.cat(shape_features, dim=2)
