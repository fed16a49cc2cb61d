import re
from pathlib import Path

import pytest

from alround.reporting.plan import format_plan
from alround.workflows import estimates
from alround.workflows.plan import plan_round
from testkit.factories import make_context
from testkit.web import make_stac_item, write_items

PERFORMANCE_PAGE = Path(__file__).parents[3] / "docs/performance.md"


def read_sizing_row(title):
    """Return the first number in the row of the sizing table, which is for a million tiles."""
    number = re.search(rf"^\| {title} \| ([\d,.]+)", PERFORMANCE_PAGE.read_text(), re.MULTILINE)[1]
    return float(number.replace(",", ""))


def test_plan_of_a_million_tiles_agrees_with_the_sizing_table(tmp_path, monkeypatch):
    monkeypatch.setattr("alround.stages.survey.MAX_HOLDOUT_TILES", 2000)
    shape = {"proj:shape": [896 * 1000 + 128] * 2}
    write_items(tmp_path / "archive/items.json", make_stac_item("a", **shape))
    plan = plan_round(make_context(tmp_path))
    assert plan.tiles == plan.tiles_to_compute == 1_000_000
    expected = {
        "Cache, in GB": plan.cache_bytes / 1e9,
        "Precompute on CPUs, in core-hours": plan.precompute_core_hours,
        "Precompute on GPUs, in GPU-hours": plan.precompute_gpu_hours,
        "A warm round, in core-hours": plan.round_core_hours,
    }
    assert {title: read_sizing_row(title) for title in expected} == pytest.approx(
        expected, rel=0.03
    )
    assert "GPU-hours or 2,083 core-hours" in format_plan(plan)
    assert plan.seconds == 1_000_000 * estimates.PRECOMPUTE_CORE_SECONDS
