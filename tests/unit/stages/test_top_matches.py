from dataclasses import replace

import numpy as np
import pytest

from alround.compute.runner import iter_batches
from alround.selection.matcher import Matcher
from alround.stages.search.top_matches import NO_GROUP, MatchQuery, find_top_matches
from alround.workflows.project_state import run_archive_precompute
from testkit import generated
from testkit.factories import load_tile_set, make_context, make_proposals

TILE_COUNT, WIDTH, TOP_COUNTS = 300, 16, [40, 7]


def generate_tile(rng):
    """Return from zero to five proposals."""
    count = rng.integers(6)
    proposals = make_proposals(
        rng.random((count, 4)),
        rng.random(count),
        rng.random(count),
        rng.normal(size=(count, WIDTH)),
    )
    return replace(
        proposals,
        tile_embedding=rng.normal(size=WIDTH).astype(np.float32),
        traits=rng.normal(size=proposals.traits.shape).astype(np.float32),
    )


def assign_groups(tiles):
    return np.array([0, 0, 1, NO_GROUP])[tiles.table.numbers % 4]


@pytest.mark.parametrize(("proposal_count", "suppress_fragments"), [(1, True), (8, False)])
def test_pass_gives_the_ranking_of_decoded_proposals(tmp_path, proposal_count, suppress_fragments):
    rng = np.random.default_rng(0)
    context = make_context(tmp_path, saSource={"suppressFragments": suppress_fragments})
    generated.add_scenes(context.resolve_uri("archive"), range(TILE_COUNT // 100))
    records = generated.build_records(tmp_path, [generate_tile(rng) for _ in range(TILE_COUNT)])
    generated.fill_cache(context, records, 0, record_indices=np.arange(TILE_COUNT))
    tiles = run_archive_precompute(
        context, load_tile_set(context), context.pin_models(), context.work_directory
    )
    shapes = WIDTH, (WIDTH, 2), 2, (9, 2), (9, 2)
    centre, *fields = (0.04 * rng.random(shape, np.float32) for shape in shapes)
    matcher = Matcher(centre, np.arange(2), *fields)
    query = MatchQuery(matcher, assign_groups, TOP_COUNTS, {}, proposal_count)
    matches = find_top_matches(query, tiles, None, context.runner)

    tiles = tiles.load_tiles(np.arange(TILE_COUNT))
    batches = iter_batches(tiles, dict.fromkeys(range(TILE_COUNT)))
    proposals = {item.number: item.proposals for batch in batches for item in batch}
    scores = {number: matcher.score_proposals(tile) for number, tile in proposals.items()}
    for group, column in np.ndindex(2, 2):
        numbers = np.flatnonzero(assign_groups(tiles) == group).tolist()
        numbers.sort(key=lambda number: -scores[number][:, column].max(initial=-np.inf))
        actual = matches.take((matches.group == group) & (matches.column == column))
        assert actual.number.tolist() == numbers[: TOP_COUNTS[group]]
        for number, row_scores, xyxy in zip(actual.number, actual.scores, actual.xyxy, strict=True):
            order = np.argsort(-scores[number][:, column])[:proposal_count]
            finite_mask = np.isfinite(row_scores)
            assert row_scores[finite_mask] == pytest.approx(scores[number][order, column], abs=1e-5)
            assert np.array_equal(xyxy.reshape(-1, 4)[finite_mask], proposals[number].xyxy[order])
