from datetime import datetime

import numpy as np
import pytest

from alround.catalogue.strata import build_strata, find_gaps
from alround.catalogue.tiling import build_tile_grid
from alround.core.tile_table import Tiling
from testkit.factories import make_north_up_transform, make_scene


def make_scene_at(name, lon, lat, **source_fields):
    transform = make_north_up_transform(lon, lat, 1e-5)
    return make_scene(name, 100, 100, "EPSG:4326", transform, **source_fields)


@pytest.fixture(scope="module")
def uneven_strata():
    """Nine summer scenes, one winter scene in another region, and one scene with no metadata."""
    june = datetime(2020, 6, 1)
    scenes = [
        *(
            make_scene_at(f"a{index}", 5.5, 50.5, date=june, properties={"platform": "X"})
            for index in range(9)
        ),
        make_scene_at("b", 7.5, 50.5, date=datetime(2020, 1, 1), properties={"platform": " x"}),
        make_scene("c", 9, 9),
    ]
    return build_strata(build_tile_grid(scenes, Tiling(100, 0)), ["region", "season", "sensor"])


@pytest.mark.parametrize(
    ("month", "lat", "expected"), [(12, 50, "winter"), (12, -35, "summer"), (3, 50, "spring")]
)
def test_season_depends_on_month_and_hemisphere(month, lat, expected):
    scene = make_scene_at("a", 5, lat, date=datetime(2020, month, 20))
    strata = build_strata(build_tile_grid([scene], Tiling(100, 0)), ["season"])
    assert strata.get_name(0) == expected


def test_strata_separate_scenes_with_missing_metadata(uneven_strata):
    assert uneven_strata.scene_strata.tolist() == [0] * 9 + [1, 2]


def test_find_gaps_reports_missing_seasons_and_small_strata(uneven_strata):
    assert find_gaps(uneven_strata, np.bincount(uneven_strata.scene_strata)) == [
        "no imagery from spring, autumn",
        "50N 7E | winter | X has only 1 tile(s)",
        "unknown | unknown | unknown has only 1 tile(s)",
        "region 50N 5E lacks winter",
        "region 50N 7E lacks summer",
    ]
