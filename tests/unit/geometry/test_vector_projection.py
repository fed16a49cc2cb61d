import io

import geopandas
import shapely

from alround.geometry.vector_files import read_features


def read_back_in_metres(*shapes):
    buffer = io.BytesIO()
    geopandas.GeoDataFrame(geometry=list(shapes), crs=32611).to_parquet(buffer)
    return read_features(buffer.getvalue(), "area").geometry


def test_long_edge_in_a_projection_stays_on_its_line():
    area = shapely.box(500_000, 6_000_000, 580_000, 6_080_000)
    outline = read_back_in_metres(area).segmentize(0.001).to_crs(32611)[0]
    assert shapely.hausdorff_distance(outline, area) < 0.1


def test_small_and_missing_shapes_get_no_vertices():
    shapes = read_back_in_metres(shapely.box(500_000, 6_000_000, 500_400, 6_000_400), None)
    assert shapely.get_num_coordinates(shapes.to_numpy()).tolist() == [5, 0]
