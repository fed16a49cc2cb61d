"""Fragment weights: how far a proposal is only a part, or a duplicate, of a better one."""

from torch import Tensor

from alround.inference.box_geometry import compute_areas

MIN_SIMILARITY = 0.6
# A wing is a large fraction of its aircraft. A car is not of its car park, however similar.
MIN_AREA_FRACTION = 0.02
FULL_WEIGHT_CELLS = 12
MIN_BOX_FRACTION = 0.9


def compute_fragment_weights(
    xyxy: Tensor, box_intersections: Tensor, mask_intersections: Tensor, similarities: Tensor
) -> Tensor:
    """Return (B, K) weights from 0 to 1 for (B, K, 4) boxes in rank order.

    The others are (B, K, K): shared box areas, shared mask cells and cosine similarities.
    """
    cell_counts = mask_intersections.diagonal(dim1=1, dim2=2)[..., None]
    mask_fractions = mask_intersections / cell_counts.clamp(min=1)
    # The mask of a court or a field often has holes, where its own parts are.
    box_fractions = box_intersections / compute_areas(xyxy).clamp(min=1e-9)[..., None]
    box_fractions = box_fractions.clamp(max=1) * (box_fractions > MIN_BOX_FRACTION)
    is_comparable = (similarities > MIN_SIMILARITY) & (
        cell_counts >= MIN_AREA_FRACTION * cell_counts.mT
    )
    explained = (mask_fractions.maximum(box_fractions) * is_comparable).tril(-1).amax(2)
    size_weights = (cell_counts[..., 0] / FULL_WEIGHT_CELLS).clamp(max=1)
    return ((1 - explained).clamp(min=0) * size_weights).sqrt()
