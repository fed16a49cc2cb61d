import pytest
import shapely

from alround.geometry.outlines import measure_outlines
from alround.geometry.raster_header import RasterHeader
from alround.geometry.windows import TileView, Window
from testkit.factories import make_north_up_transform


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        pytest.param("EPSG:4326", (0.1 / 55_597, 0, 10, 0, -0.1 / 111_195, 60), id="degrees"),
        pytest.param(
            "EPSG:2229", make_north_up_transform(6_400_000, 1_800_000, 0.1 / 0.3048), id="feet"
        ),
        pytest.param("EPSG:3857", make_north_up_transform(0, 8_399_738, 0.2), id="mercator"),
        pytest.param("EPSG:32611", (0.06, 0.08, 500_000, 0.08, -0.06, 3_800_000), id="rotated"),
    ],
)
def test_outline_sizes_are_in_metres_for_any_crs(crs, transform):
    header = RasterHeader(100, 100, crs, transform)
    view = TileView.from_window(Window(0, 0, 100, 100))
    (sizes,) = measure_outlines(header, view, [shapely.box(10, 10, 55, 28)])
    # Each transform has 0.1 m pixels, so the box is 4.5 m by 1.8 m.
    assert sizes == pytest.approx([8.1, 4.5, 1.8], rel=0.005)
