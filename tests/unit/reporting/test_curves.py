import pytest

from alround.evaluation.learning_curves import CurvePoint, compute_means
from alround.reporting.curves import format_curves


@pytest.mark.parametrize(
    ("ap50_by_seed", "expected"), [([40, 50, 60], "50.0 ± 24.8"), ([40], "40.0")]
)
def test_table_shows_a_margin_only_for_several_seeds(ap50_by_seed, expected):
    points = [CurvePoint("auto", seed, 10, 50, ap50) for seed, ap50 in enumerate(ap50_by_seed)]
    assert format_curves(compute_means(points)).endswith(expected)
