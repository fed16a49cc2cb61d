"""OCDS's input for one tile: weighted embeddings of the tile and of its top proposals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alround.arrays import Array, Floats, normalise_l2
from alround.core.proposals import Proposals

OBJECTS_PER_TILE = 20
# The tile embedding counts as one more object, with this multiple of the objects' total weight.
TILE_EMBEDDING_WEIGHT = 0.3


class TileSummary(NamedTuple):
    vectors: Array  # (N, D) float16, uncentred. Row 0 is the tile embedding, so N is at least 1
    weights: Floats  # (N,)


def select_top_proposals(
    proposals: Proposals, uncertainties: Array | float = 0
) -> tuple[Array, Array]:
    """Return top proposals' indices and weights: (objectness + uncertainty) x fragment weight."""
    weights = (proposals.scores + uncertainties) * proposals.weights
    top_indices = np.argsort(-weights, kind="stable")[:OBJECTS_PER_TILE]
    return top_indices, weights[top_indices]


def summarise_tile(proposals: Proposals, uncertainties: Array | float = 0) -> TileSummary:
    """Return the tile's summary. `uncertainties` is per proposal, or 0 without a detector."""
    top_indices, weights = select_top_proposals(proposals, uncertainties)
    object_embeddings = proposals.embeddings[top_indices] + proposals.tile_embedding
    return TileSummary(
        np.vstack([proposals.tile_embedding, object_embeddings]).astype(np.float16),
        np.array([TILE_EMBEDDING_WEIGHT * weights.sum(), *weights], np.float32),
    )


def compute_centre(summaries: Sequence[TileSummary]) -> Floats:
    """Return the (D,) mean tile embedding. Unless it is subtracted, all vectors are similar."""
    tile_embeddings = [summary.vectors[0] for summary in summaries]
    return np.asarray(np.mean(tile_embeddings, axis=0, dtype=np.float32))


def compute_directions(summary: TileSummary, centre: Floats) -> Floats:
    """Return the summary's (N, D) vectors, centred and scaled to unit length."""
    return normalise_l2(summary.vectors - centre)
