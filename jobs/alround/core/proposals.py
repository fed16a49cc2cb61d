"""A tile's proposals and masks: the paper's SA-source."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from alround.arrays import Array, Floats, normalise_l2
from alround.geometry.mask_shapes import MaskShapes
from alround.geometry.windows import TileView

TRAIT_COUNT = 13


@dataclass(frozen=True)
class Proposals:
    """Class-agnostic objects in one tile, in descending order of score."""

    xyxy: Floats  # (N, 4), tile pixels
    scores: Floats  # (N,) objectness, 0 to 1
    weights: Floats  # (N,) fragment weight: 1 for an entire object, 0 for part of a better one
    embeddings: Floats  # (N, D) mask-pooled features, minus `tile_embedding`
    tile_embedding: Floats  # (D,) the mean feature of the tile's valid pixels
    traits: Floats  # (N, TRAIT_COUNT) size, shape, colour and neighbours
    _shapes: MaskShapes | None = None  # only if the `TileSet` loads masks

    @classmethod
    def of(cls, xyxy: ArrayLike, scores: ArrayLike, embeddings: ArrayLike) -> "Proposals":
        """Build proposals from (N, 4) boxes, N scores and (N, D) embeddings.

        The tile embedding is the mean of `embeddings`.
        """
        boxes = np.asarray(xyxy, np.float32)
        objectness = np.asarray(scores, np.float32)
        vectors = np.asarray(embeddings, np.float32)
        if not (vectors.ndim == 2 and boxes.shape == (len(vectors), 4) == (*objectness.shape, 4)):
            raise ValueError(
                "xyxy, scores and embeddings must have shapes (N, 4), (N,) and (N, D), "
                f"got {boxes.shape}, {objectness.shape} and {vectors.shape}"
            )
        weights = np.ones_like(objectness)
        tile_embedding = vectors.sum(axis=0) / max(len(vectors), 1)
        traits = np.zeros((len(boxes), TRAIT_COUNT), np.float32)
        return cls(boxes, objectness, weights, vectors - tile_embedding, tile_embedding, traits)

    @property
    def relative_scores(self) -> Floats:
        """Objectness x fragment weight, divided by the tile's maximum."""
        weighted_scores = self.scores * self.weights
        return weighted_scores / max(float(weighted_scores.max(initial=0)), 1e-6)

    def compute_directions(self, centre: Floats) -> Floats:
        """Return the (N, D) unit vectors from `centre` to the uncentred embeddings."""
        return normalise_l2(self.embeddings + (self.tile_embedding - centre))

    def project(self, centre: Floats, weight: Floats) -> Floats:
        """Return the (N, C) product of `compute_directions` and a (D, C) `weight`."""
        return self.compute_directions(centre) @ weight

    def take(self, index: Array) -> "Proposals":
        """Return the proposals that an index array or a Boolean mask selects, without shapes."""
        names = "xyxy", "scores", "weights", "embeddings", "traits"
        return replace(self, _shapes=None, **{name: getattr(self, name)[index] for name in names})

    def get_shapes(self) -> MaskShapes:
        assert self._shapes, "the tile was loaded without its masks"
        return self._shapes

    def with_masks(self, masks: "Masks", view: TileView) -> "Proposals":
        return replace(self, _shapes=MaskShapes(masks.counts, masks.rows, masks.cols, view))

    def drop_weights(self) -> "Proposals":
        """Return a copy in which all fragment weights are 1."""
        return replace(self, weights=np.ones_like(self.weights))


@dataclass(frozen=True)
class QuantisedProposals:
    """The `Proposals` of B tiles as M rows, with their embeddings as a shard stores them."""

    counts: Array  # (B,) rows of each tile
    xyxy: Floats
    scores: Floats
    weights: Floats
    traits: Floats
    levels: Array  # (M, D) int8. Times `scales`, they are `Proposals.embeddings`
    scales: Floats  # (M,)
    tile_embeddings: Floats  # (B, D)

    @property
    def relative_scores(self) -> Floats:
        weighted_scores = self.scores * self.weights
        maxima = self.pad_tiles(weighted_scores, 0).max(axis=1).clip(min=1e-6)
        return np.asarray(weighted_scores / np.repeat(maxima, self.counts))

    def pad_tiles(self, values: Floats, fill_value: float) -> Floats:
        """Return (M, ...) `values` as (B, N, ...), where N is the largest count, or at least 1."""
        present_mask = np.arange(self.counts.max(initial=1)) < self.counts[:, None]
        shape = *present_mask.shape, *values.shape[1:]
        if present_mask.all():
            return values.reshape(shape)
        padded = np.full(shape, fill_value, np.float32)
        padded[present_mask] = values
        return padded

    def project(self, centre: Floats, weight: Floats) -> Floats:
        """Return what `Proposals.project` does, with no array of decoded embeddings."""
        offsets = self.tile_embeddings - centre
        products = np.empty((len(self.levels), weight.shape[1]), np.float32)
        offset_products = np.empty((len(offsets), weight.shape[1]), np.float32)
        level_squares, cross_terms = np.empty((2, len(self.levels)), np.float32)
        # By tile, so that the rows fit the CPU's cache, and no other tile changes their rounding.
        for index, (start, end) in enumerate(pairwise([0, *np.cumsum(self.counts).tolist()])):
            levels = self.levels[start:end].astype(np.float32)
            np.matmul(levels, weight, out=products[start:end])
            np.matmul(offsets[index], weight, out=offset_products[index])
            np.matmul(levels, offsets[index], out=cross_terms[start:end])
            np.vecdot(levels, levels, out=level_squares[start:end])
        squares = self.scales * (self.scales * level_squares + 2 * cross_terms)
        squares += np.repeat(np.vecdot(offsets, offsets), self.counts)
        products *= self.scales[:, None]
        products += np.repeat(offset_products, self.counts, axis=0)
        products /= np.sqrt(squares.clip(min=1e-9))[:, None]
        return products

    def drop_weights(self) -> "QuantisedProposals":
        return replace(self, weights=np.ones_like(self.weights))


@dataclass(frozen=True)
class Masks:
    """A COCO run-length code for each proposal, on a grid of cells that spans the tile."""

    rows: int
    cols: int
    counts: list[bytes]


@dataclass(frozen=True)
class ProposalColumns:
    """The proposals and masks of B tiles, concatenated into M rows. See `Proposals` and `Masks`."""

    counts: NDArray[np.int64]  # (B,) rows of each tile
    xyxy: Floats  # (M, 4)
    scores: Floats  # (M,)
    weights: Floats  # (M,)
    embeddings: Floats  # (M, D)
    traits: Floats  # (M, TRAIT_COUNT)
    tile_embeddings: Floats  # (B, D)
    mask_shapes: NDArray[np.int64]  # (B, 2) rows and columns of cells
    mask_codes: NDArray[np.uint8]  # every mask's run-length code, concatenated
    mask_code_lengths: NDArray[np.int64]  # (M,) in bytes
