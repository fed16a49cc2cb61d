"""OCDS's objective over every object of a pool, and its exact greedy solution."""

import numpy as np

from alround.selection.ocds import Coverage
from alround.selection.tile_summary import compute_centre, compute_directions, summarise_tile


def compare_with_exact_greedy(proposals_by_tile, selections):
    """Return the coverage of each list of tile indices, relative to the exact greedy's."""
    summaries = list(map(summarise_tile, proposals_by_tile))
    centre = compute_centre(summaries)
    vectors = [compute_directions(summary, centre) for summary in summaries]
    objects = np.concatenate(vectors)
    weights = np.concatenate([summary.weights for summary in summaries])

    def list_gains(tiles, batch_size):
        picks = Coverage(objects, weights).select_tiles(tiles, np.array([batch_size]))
        return [gain for _, gain in picks]

    exact_gains = list_gains(vectors, max(map(len, selections)))
    return [
        sum(list_gains([vectors[index] for index in indices], len(indices)))
        / sum(exact_gains[: len(indices)])
        for indices in selections
    ]
