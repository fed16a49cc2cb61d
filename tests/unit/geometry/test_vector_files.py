import geopandas
import pandas as pd
import pyogrio
import pytest
import shapely

from alround.errors import InputError
from alround.geometry.vector_files import read_features


def read_geopackage(path, table_names, layer_names):
    """Write and parse a file whose non-spatial tables come first. Each row has its table's name."""
    for name in table_names:
        pyogrio.write_dataframe(pd.DataFrame({"name": [name]}), path, layer=name)
    for name in layer_names:
        frame = geopandas.GeoDataFrame(
            {"name": [name]}, geometry=[shapely.box(0, 0, 1, 1)], crs=4326
        )
        frame.to_file(path, layer=name)
    return read_features(path.read_bytes(), path.name)


def test_geopackage_non_spatial_tables_are_ignored(tmp_path):
    frame = read_geopackage(tmp_path / "a.gpkg", ["layer_styles", "species"], ["trees"])
    assert frame["name"].tolist() == ["trees"]


def test_geopackage_without_spatial_layer_gives_its_table(tmp_path):
    frame = read_geopackage(tmp_path / "a.gpkg", ["layer_styles", "scenes"], [])
    assert frame["name"].tolist() == ["scenes"]


def test_geopackage_with_two_spatial_layers_reports_their_names(tmp_path):
    with pytest.raises(InputError, match=r"2 layers \(roads, trees\)"):
        read_geopackage(tmp_path / "a.gpkg", ["species"], ["roads", "trees"])
