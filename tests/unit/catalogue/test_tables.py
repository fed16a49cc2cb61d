import geopandas
import numpy as np
import pytest
import shapely

from alround.errors import InputError
from testkit.factories import make_noise, write_raster
from tests.support.archives import load_catalogue

CSV_TEXT = "href,date,region\nété/a 1.tif,2020-06-25,North\nb.tif,2020-12-20,South\n"


@pytest.fixture(autouse=True)
def rasters(tmp_path):
    for seed, name in enumerate(["été/a 1.tif", "b.tif"]):
        write_raster(tmp_path / name, make_noise(seed=seed))


@pytest.mark.parametrize(
    "content",
    [
        CSV_TEXT.encode("utf-8-sig"),
        CSV_TEXT.replace("\n", "\r\n").replace(",", ";").encode(),
        CSV_TEXT.replace(",", "\t").encode(),
        ("\n" + CSV_TEXT.replace(",", " , ") + ",,\n\n").encode(),
        CSV_TEXT.replace("href,date,region", "Path,DateTime, Region").replace("/", "\\").encode(),
        CSV_TEXT.replace("2020-06-25", "25.06.2020").replace("2020-12-20", "12/20/2020").encode(),
        CSV_TEXT.replace("2020-06-25", "25 June 2020")
        .replace("2020-12-20", "2020/12/20 9:30")
        .encode(),
        (CSV_TEXT + "./b.tif,2020-12-20,South\n").encode(),
    ],
)
def test_csv_variants_give_same_scenes_and_strata(tmp_path, content):
    (tmp_path / "scenes.CSV").write_bytes(content)
    catalogue = load_catalogue(tmp_path / "scenes.CSV")
    dates = [(scene.name, scene.date.date().isoformat()) for scene in catalogue.grid.scenes]
    assert dates == [("b.tif", "2020-12-20"), ("été/a 1.tif", "2020-06-25")]
    assert catalogue.strata.values == [("North", "Jun-Aug"), ("South", "Dec-Feb")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV_TEXT.replace("2020-06-25", "01/06/2020").encode(), "'01/06/2020' is ambiguous"),
        (
            CSV_TEXT.replace("href", "name").encode(),
            "has no 'href' column, only name, date, region",
        ),
        (CSV_TEXT.encode("latin-1"), "is not UTF-8"),
        (CSV_TEXT.replace("North", "North, Upper").encode(), "more cells than the header"),
        (b"", "lists no scene"),
    ],
)
def test_invalid_csv_raises_input_error(tmp_path, content, message):
    (tmp_path / "scenes.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_catalogue(tmp_path / "scenes.csv")


@pytest.mark.parametrize("name", ["scenes.gpkg", "scenes.parquet"])
def test_table_footprints_locate_rasters_without_crs(tmp_path, name):
    frame = geopandas.GeoDataFrame(
        {
            "location": ["b.tif", "été/a 1.tif"],
            "acquired": np.array(["2020-12-20", "2020-06-25"], "datetime64[ms]"),
            "sensor": ["x", None],
        },
        geometry=[shapely.box(500_000, 6_000_000, 500_060, 6_000_050)] * 2,
        crs=32755,
    )
    write_table = frame.to_file if name.endswith("gpkg") else frame.to_parquet
    write_table(tmp_path / name)
    assert load_catalogue(tmp_path / name).strata.values == [
        ("37S 147E", "summer", "x"),
        ("37S 147E", "winter", "unknown"),
    ]
