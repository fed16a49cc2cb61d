import pytest

from alround.core.detector_record import HoldoutScore
from alround.reporting.html.page import describe_ap_gain


@pytest.mark.parametrize(
    ("ap50", "gain_error", "expected"),
    [(58, 1, "Yes"), (50.2, 0.2, "Little"), (53, 2, "Inconclusive"), (58, None, "Not known")],
)
def test_ap_gain_is_conclusive_only_beyond_its_standard_error(ap50, gain_error, expected):
    history = [("one", 10, 50), ("two", 20, ap50)]
    score = HoldoutScore(
        version="v1", tiles=9, ap50=ap50, by_class={}, history=history, gain_error=gain_error
    )
    assert describe_ap_gain(score).startswith(expected)
