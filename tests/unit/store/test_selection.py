"""selection.parquet, as GeoPandas and alround read it."""

from pathlib import Path
from types import SimpleNamespace

import geopandas
import pyarrow.parquet as pq
import pytest

from alround.core.log import TileAssignment
from alround.filesystem.location import Location
from alround.geometry.windows import TileView, Window
from alround.store.formats import read_parquet
from alround.store.selection import encode_selection
from testkit.factories import make_north_up_transform, make_scene

FORMAT_1_FILE = Path(__file__).parents[2] / "formats/v1/bucket/project/rounds/two/selection.parquet"
GEOREFERENCED = make_scene("a.tif", 100, 100, "EPSG:4326", make_north_up_transform(10, 50, 0.01))
NOT_GEOREFERENCED = make_scene("b.png", 100, 100)
VIEW = TileView(Window(10, 20, 30, 40), 30, 40)


def write_selection(directory, scenes):
    assignments = [
        TileAssignment(
            tile_id=f"t{index}",
            round="one",
            readings=0,
            scene=scene.name,
            view=VIEW,
            role="train",
            reason="fdsu",
            stratum="all",
            uncertainty=0.5,
        )
        for index, scene in enumerate(scenes)
    ]
    tiles = [SimpleNamespace(scene=scene, view=VIEW) for scene in scenes]
    path = directory / "selection.parquet"
    path.write_bytes(encode_selection(assignments, tiles))
    return path


@pytest.fixture(
    params=[[], [NOT_GEOREFERENCED], [GEOREFERENCED, NOT_GEOREFERENCED]],
    ids=["no tiles", "no geometry", "mixed"],
)
def path(request, tmp_path):
    return write_selection(tmp_path, request.param)


def test_selection_has_columns_of_format_1(path):
    assert pq.read_schema(path).equals(pq.read_schema(FORMAT_1_FILE))


def test_selection_has_format_version_and_valid_checksums(path):
    assert read_parquet(Location(str(path))).equals(pq.read_table(path))


def test_selection_has_epsg_4326_crs(path):
    assert geopandas.read_parquet(path).crs == "EPSG:4326"


def test_selection_has_footprint_only_for_georeferenced_scene(tmp_path):
    frame = geopandas.read_parquet(write_selection(tmp_path, [GEOREFERENCED, NOT_GEOREFERENCED]))
    assert frame.geometry[0].bounds == pytest.approx((10.1, 49.4, 10.4, 49.8))
    assert frame.geometry[1] is None


def test_selection_stores_missing_score_as_null(tmp_path):
    (row,) = pq.read_table(write_selection(tmp_path, [GEOREFERENCED])).to_pylist()
    assert (row["uncertainty"], row["coverage_gain"]) == (0.5, None)
