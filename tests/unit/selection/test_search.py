import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alround.arrays import normalise_l2
from alround.selection.points import find_point_box
from alround.selection.search import Ranking, plan_search, sample_by_rank, select_diverse_matches
from testkit.factories import make_proposals


@pytest.mark.parametrize(
    ("class_tile_counts", "labelled_count", "example_classes", "expected"),
    [
        ([0], 0, [0], ([0], 90)),
        ([300, 0], 400, [1], ([1], 50)),
        ([300, 50], 400, [1], ([1], 25)),
        ([300, 3, 2, 0], 400, [], ([2, 1], 25)),
        ([9, 1], 10, [], ([], 0)),
        ([2], 10, [], ([0], 25)),
        ([300, 40], 400, [], ([], 0)),
    ],
)
def test_plan_searches_for_classes_with_examples_or_few_labels(
    class_tile_counts, labelled_count, example_classes, expected
):
    presence_mask = np.arange(labelled_count)[:, None] < class_tile_counts
    assert plan_search(presence_mask, example_classes, 100) == expected


@pytest.mark.parametrize(("batch_size", "expected"), [(0, 0), (1, 1), (2, 1)])
def test_plan_gives_examples_a_tile_of_any_batch(batch_size, expected):
    assert plan_search(np.zeros((0, 1), bool), [0], batch_size).tile_count == expected


def make_ranking(count, score_step, first_index=0):
    vectors = normalise_l2(np.random.default_rng(0).normal(size=(count, 512)).astype(np.float32))
    ranks = np.arange(count)
    return Ranking(first_index + ranks, (-score_step * ranks).astype(np.float32), vectors)


def test_diverse_matches_skip_copies_of_a_better_match():
    ranking = make_ranking(9, 0.02)
    ranking.vectors[1:3] = ranking.vectors[0]
    selected = select_diverse_matches([ranking], 3)
    assert [tile.tile_index for tile in selected] == [0, 3, 4]


def test_diverse_matches_give_each_class_distinct_tiles():
    ranking = make_ranking(20, 0.05)
    selected = select_diverse_matches([ranking, ranking, make_ranking(20, 0.05, 50)], 7)
    assert sorted(tile.tile_index for tile in selected) == [0, 1, 2, 3, 4, 50, 51]


@given(st.integers(1, 40), st.integers(0, 60), st.integers(0, 100))
def test_sample_by_rank_has_its_size_and_represents_the_population(size, spare_count, ranked_count):
    population = np.arange(size + spare_count)
    weights = sample_by_rank(population[:ranked_count], population[::-1], len(population), size, 0)
    assert len(weights) == size
    assert sum(weights.values()) == pytest.approx(len(population))


def test_sample_by_rank_holds_many_objects_and_estimates_their_count_without_bias():
    ranks = np.arange(2000)
    object_mask = np.random.default_rng(0).random(2000) < 0.01 + 0.9 * 0.9**ranks
    samples = [
        sample_by_rank(ranks, np.random.default_rng([1, seed]).permutation(ranks), 2000, 20, seed)
        for seed in range(2000)
    ]
    estimates = [np.dot(object_mask[list(sample)], list(sample.values())) for sample in samples]
    error = np.std(estimates) / np.sqrt(len(estimates))
    assert np.mean(estimates) == pytest.approx(object_mask.sum(), abs=3 * error)
    assert np.mean([object_mask[list(sample)].sum() for sample in samples]) > 5  # uniform: 0.3


def test_point_selects_the_proposal_that_is_centred_on_it():
    proposals = make_proposals([[0, 0, 200, 200], [40, 40, 60, 60], [48, 30, 70, 52]])
    assert find_point_box(np.array([51, 49]), proposals).tolist() == [40, 40, 60, 60]
    assert find_point_box(np.array([3, 3]), proposals).tolist() == [3, 3, 3, 3]
