import math
from dataclasses import replace
from typing import NamedTuple, get_args
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from alround.selection.pool import Pool
from alround.selection.pool_scores import PoolScores
from alround.selection.strategies import STRATEGIES, OcdsStrategy, SelectionRequest
from alround.selection.tile_summary import summarise_tile
from alround_specs.round import Strategy as StrategyName
from testkit.factories import make_proposals

# The free tiles come first, then the covered ones, and then those outside the pool.
FREE_COUNT = 20
COVERED_COUNT = 4
TILE_COUNT = 28
EXPANSION = 1.5


class Scenario(NamedTuple):
    request: SelectionRequest
    summaries: list  # by tile index


def make_scenario(seed, batch_size, has_scores=True, is_calibrated=False):
    rng = np.random.default_rng(seed)
    summaries = []
    for proposal_count in rng.integers(0, 4, TILE_COUNT):
        objectness = rng.random(proposal_count)
        embeddings = rng.normal(size=(proposal_count, 8))
        proposals = make_proposals([[0, 0, 10, 10]] * proposal_count, objectness, None, embeddings)
        tile_embedding = rng.integers(0, 2, 8).astype(np.float32)  # some tiles are identical
        summaries.append(summarise_tile(replace(proposals, tile_embedding=tile_embedding)))

    free_mask = np.arange(TILE_COUNT) < FREE_COUNT
    covered_mask = ~free_mask & (np.arange(TILE_COUNT) < FREE_COUNT + COVERED_COUNT)
    pool = Pool.from_masks(free_mask, covered_mask, rng.integers(0, 5, TILE_COUNT), 0.7, seed)
    scores = PoolScores(rng.random(TILE_COUNT).round(1), np.zeros(TILE_COUNT, int), np.ones(1))
    request = SelectionRequest(
        pool, batch_size, seed, EXPANSION, scores if has_scores else None, is_calibrated
    )
    return Scenario(request, summaries)


def select_batch(strategy, scenario, order_indices=list):
    """Run `strategy` on the summaries of `order_indices(candidate_indices)`, in that order."""
    candidates = strategy.choose_candidates(scenario.request)
    tile_indices = order_indices(candidates.tile_indices)
    summaries = {index: scenario.summaries[index] for index in tile_indices}
    return strategy.select_tiles(scenario.request, candidates, summaries)


def get_tile_indices(selection):
    return [tile.tile_index for tile in selection]


SEEDS = st.integers(0, 2**31 - 1)
BATCH_SIZES = st.integers(1, FREE_COUNT)
SCENARIO_ARGUMENTS = st.tuples(SEEDS, BATCH_SIZES, st.booleans(), st.booleans())
SCORED_SCENARIOS = st.builds(make_scenario, SEEDS, BATCH_SIZES)
OCDS_STRATEGIES = st.builds(OcdsStrategy, uncalibrated_fdsu_fraction=st.floats(0, 1))


def test_strategy_names_match_spec():
    assert set(STRATEGIES) == set(get_args(StrategyName))


def make_contract_scenario(strategy, seed, batch_size, has_scores, is_calibrated):
    """As in a round, a strategy with no scorer never receives scores."""
    return make_scenario(seed, batch_size, has_scores and bool(strategy.scorer), is_calibrated)


def parametrise_contract(test):
    """Run `test` on every strategy, with seeded `arguments` for `make_contract_scenario`."""
    test = settings(max_examples=20)(given(arguments=SCENARIO_ARGUMENTS)(test))
    return pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)(test)


def assert_is_full_batch(selection, batch_size):
    tile_indices = get_tile_indices(selection)
    assert len(set(tile_indices)) == len(tile_indices) == batch_size
    assert set(tile_indices) <= set(range(FREE_COUNT))


@parametrise_contract
def test_strategy_selects_batch_size_distinct_free_tiles(strategy, arguments):
    scenario = make_contract_scenario(strategy, *arguments)
    assert_is_full_batch(select_batch(strategy, scenario), scenario.request.batch_size)


@parametrise_contract
def test_strategy_is_deterministic_for_seed(strategy, arguments):
    # A low limit, so that OCDS samples its objects at random.
    with mock.patch("alround.selection.strategies.MAX_OBJECTS", 10):
        first_batch = select_batch(strategy, make_contract_scenario(strategy, *arguments))
        second_batch = select_batch(strategy, make_contract_scenario(strategy, *arguments))
    assert first_batch == second_batch


@parametrise_contract
def test_strategy_is_independent_of_summary_order(strategy, arguments):
    scenario = make_contract_scenario(strategy, *arguments)
    assert select_batch(strategy, scenario, reversed) == select_batch(strategy, scenario)


@parametrise_contract
def test_strategy_uses_only_summaries_of_its_candidates(strategy, arguments):
    scenario = make_contract_scenario(strategy, *arguments)
    # A low limit, so that a small batch's candidates are a proper subset of the free tiles.
    with mock.patch("alround.selection.strategies.SAMPLED_TILES", 4):
        expected = select_batch(strategy, scenario, lambda _: range(TILE_COUNT))
        assert select_batch(strategy, scenario) == expected


@given(OCDS_STRATEGIES, SCORED_SCENARIOS)
def test_ocds_selects_full_batch_for_any_fdsu_fraction(strategy, scenario):
    assert_is_full_batch(select_batch(strategy, scenario), scenario.request.batch_size)


@given(OCDS_STRATEGIES, SCORED_SCENARIOS)
def test_ocds_batch_starts_with_fdsu_tiles_from_shortlist(strategy, scenario):
    batch_size = scenario.request.batch_size
    fdsu_count = int(batch_size * strategy.uncalibrated_fdsu_fraction)
    selection = select_batch(strategy, scenario)
    expected_reasons = ["fdsu-ocds"] * fdsu_count + ["coverage"] * (batch_size - fdsu_count)
    assert [tile.reason for tile in selection] == expected_reasons
    uncertainties = scenario.request.scores.uncertainty
    shortlisted = np.sort(uncertainties[:FREE_COUNT])[::-1][: math.ceil(EXPANSION * batch_size)]
    assert (uncertainties[get_tile_indices(selection[:fdsu_count])] >= shortlisted.min()).all()


@given(OCDS_STRATEGIES, SCORED_SCENARIOS)
def test_ocds_coverage_tiles_follow_stratum_quotas(strategy, scenario):
    pool = scenario.request.pool
    fdsu_count = strategy.count_fdsu_tiles(scenario.request)
    coverage_count = scenario.request.batch_size - fdsu_count
    tile_indices = get_tile_indices(select_batch(strategy, scenario))
    expected = pool.with_covered(tile_indices[:fdsu_count]).compute_quotas(coverage_count)
    assert np.array_equal(pool.count_by_stratum(np.array(tile_indices[fdsu_count:], int)), expected)


@pytest.mark.parametrize(
    ("name", "expected_if_gate_fails", "expected_if_gate_passes"),
    [("auto", 3, 7), ("fdsu-ocds", 7, 7), ("coverage", 0, 0)],
)
def test_fdsu_count_depends_on_calibration_gate_only_for_auto(
    name, expected_if_gate_fails, expected_if_gate_passes
):
    counts = [
        STRATEGIES[name].count_fdsu_tiles(make_scenario(0, 7, is_calibrated=is_calibrated).request)
        for is_calibrated in (False, True)
    ]
    assert counts == [expected_if_gate_fails, expected_if_gate_passes]


@pytest.fixture
def two_class_request():
    """A batch of three from four tiles, of which only the least uncertain has class 1."""
    pool = Pool.from_masks(np.ones(4, bool), np.zeros(4, bool), np.zeros(4, int), 0, 0)
    scores = PoolScores(np.array([0.7, 0.9, 0.8, 0.1]), np.array([0, 0, 0, 1]), np.ones(2))
    return SelectionRequest(pool, batch_size=3, seed=0, expansion=1, scores=scores)


def test_fdsu_strategy_ranks_by_uncertainty_alone(two_class_request):
    selection = select_batch(STRATEGIES["fdsu"], Scenario(two_class_request, []))
    assert get_tile_indices(selection) == [1, 2, 0]


def test_ocds_shortlist_interleaves_classes(two_class_request):
    assert STRATEGIES["fdsu-ocds"].choose_candidates(two_class_request).uncertain == [1, 3, 2]
