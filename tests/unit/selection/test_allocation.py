import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alround.selection.allocation import allocate_quotas

# Each stratum is (available count, covered count).
STRATA = st.lists(
    st.tuples(st.integers(0, 10**6) | st.integers(0, 9), st.integers(0, 9)), min_size=1
)
BATCH_SIZES = st.integers(0, 10_000) | st.integers(0, 20)


def compute_quotas(available_counts, batch_size, evenness=0.7, covered_counts=0):
    available_counts = np.array(available_counts)
    covered_counts = np.broadcast_to(covered_counts, len(available_counts))
    stratum_sizes = available_counts + covered_counts
    return allocate_quotas(stratum_sizes, available_counts, covered_counts, batch_size, evenness)


def test_allocation_redistributes_shortfall_of_small_strata():
    assert compute_quotas([500, 40, 12], 300).tolist() == [248, 40, 12]


@pytest.mark.parametrize(
    ("batch_size", "expected"), [(20, [1] * 20 + [0] * 20), (60, [2] * 20 + [1] * 20)]
)
def test_allocation_rounds_equal_strata_by_largest_remainder(batch_size, expected):
    assert compute_quotas([50] * 40, batch_size).tolist() == expected


@pytest.mark.parametrize(("evenness", "expected"), [(0, [80, 20]), (0.5, [65, 35]), (1, [50, 50])])
def test_evenness_interpolates_from_proportional_to_equal_allocation(evenness, expected):
    assert compute_quotas([800, 200], 100, evenness).tolist() == expected


def test_allocation_counts_covered_tiles_towards_target():
    assert compute_quotas([100, 100], 10, 1, covered_counts=[6, 0]).tolist() == [2, 8]


@given(STRATA, BATCH_SIZES, st.floats(0, 1))
def test_allocation_sums_to_batch_size_within_available_counts(strata, batch_size, evenness):
    available_counts, covered_counts = np.transpose(strata)
    quotas = compute_quotas(available_counts, batch_size, evenness, covered_counts)
    assert quotas.sum() == min(batch_size, available_counts.sum())
    assert ((quotas >= 0) & (quotas <= available_counts)).all()


@given(STRATA, BATCH_SIZES, st.floats(0, 1, exclude_min=True))
def test_allocation_reaches_as_many_uncovered_strata_as_possible(strata, batch_size, evenness):
    available_counts, covered_counts = np.transpose(strata)
    quotas = compute_quotas(available_counts, batch_size, evenness, covered_counts)
    uncovered_mask = (covered_counts == 0) & (available_counts > 0)
    assert (quotas[uncovered_mask] > 0).sum() == min(batch_size, uncovered_mask.sum())
