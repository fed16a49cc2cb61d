import pytest

from alround.evaluation.learning_curves import (
    BaselineCost,
    CurveMean,
    CurvePoint,
    compute_means,
    estimate_baseline_cost,
)


def test_mean_has_the_student_t_margin_over_seeds():
    points = [CurvePoint("auto", seed, 10, 50, ap50) for seed, ap50 in enumerate([40, 50, 60])]
    (mean,) = compute_means(points)["auto"]
    assert (mean.tiles, mean.boxes, mean.ap50) == (10, 50, 50)
    assert mean.margin == pytest.approx(4.303 * 10 / 3**0.5, abs=0.01)


@pytest.mark.parametrize(
    ("ap50", "expected"),
    [
        (30, BaselineCost(10, 50, "under")),
        (50, BaselineCost(20, 100, "")),
        (70, BaselineCost(40, 200, "over")),
    ],
)
def test_baseline_cost_is_interpolated_in_log_tiles_or_bounded(ap50, expected):
    baseline = [CurveMean(10, 50, 40, *[0] * 5), CurveMean(40, 200, 60, *[0] * 5)]
    assert estimate_baseline_cost(baseline, ap50) == expected
