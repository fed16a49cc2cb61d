import numpy as np
import pytest
import shapely

from alround.geometry.instances import Instances, compute_iou
from alround.geometry.polygons import infer_geometry, normalise_shapes
from alround.geometry.rectangles import to_rectangle_shapes
from alround.geometry.windows import TileView, Window
from testkit.factories import make_boxes
from testkit.shapes import make_instances

DIAMOND = shapely.Polygon([(10, 0), (20, 10), (10, 20), (0, 10)])
DISC = shapely.Point(10, 10).buffer(10)


def make_random_instances(seed):
    rng = np.random.default_rng(seed)
    rotated = to_rectangle_shapes(rng.uniform([0, 0, 5, 5, 0], [50, 50, 40, 15, 3], (20, 5)))
    discs = shapely.buffer(shapely.points(rng.uniform(0, 50, (10, 2))), 8)
    upright = shapely.envelope(rotated[:10])
    return make_instances([*rotated, *discs, *upright])


def test_iou_of_a_shape_with_its_bounds_is_its_fill():
    assert compute_iou(make_instances([DIAMOND]), make_boxes([0, 0, 20, 20])) == 0.5


@pytest.mark.parametrize("seed", range(3))
def test_iou_with_a_minimum_keeps_every_value_above_it(seed):
    first, second = make_random_instances(seed), make_random_instances(seed + 10)
    exact, pruned = compute_iou(first, second), compute_iou(first, second, 0.3)
    assert (exact >= 0.3).any()
    assert np.array_equal(exact * (exact >= 0.3), pruned * (pruned >= 0.3))


@pytest.mark.parametrize("seed", range(3))
def test_clipped_areas_of_a_partition_sum_to_the_whole(seed):
    instances = make_random_instances(seed)
    parts = [instances.clip(bounds) for bounds in [(-99, -99, 25, 99), (25, -99, 99, 99)]]
    assert np.allclose(sum(part.compute_areas() for part in parts), instances.compute_areas())


def test_crop_drops_a_shape_whose_bounds_alone_reach_the_window():
    _, indices = make_instances([DIAMOND, shapely.box(0, 0, 20, 20)]).crop((0, 0, 4, 4))
    assert indices.tolist() == [1]


def test_clip_with_whole_shapes_clips_only_the_bounds():
    clipped = make_instances([DIAMOND]).clip((15, 0, 30, 30), whole_shapes=True)
    assert clipped.xyxy.tolist() == [[15, 5, 20, 15]]
    assert clipped.shapes[0] == DIAMOND


def test_transform_through_a_flipped_view_keeps_bounds_and_shapes_together():
    view = TileView(Window(100, 200, 50, 80), 100, 40, flipped=True)
    moved = make_random_instances(0).transform(view.to_scene)
    assert np.allclose(shapely.bounds(moved.to_polygons()), moved.xyxy)


def test_concatenate_mixes_upright_boxes_and_shapes():
    merged = Instances.concatenate([make_boxes([0, 0, 1, 1]), make_instances([DIAMOND])])
    assert merged.shapes.tolist() == [None, DIAMOND]


@pytest.mark.parametrize(("geometry", "area"), [("box", 400), ("rotated", 200), ("polygon", 150)])
def test_reduce_to_keeps_the_detail_of_the_geometry(geometry, area):
    notched = shapely.Polygon([(10, 0), (20, 10), (10, 20), (0, 10), (10, 10)])
    reduced = make_instances([notched]).reduce_to(geometry)
    assert reduced.compute_areas() == pytest.approx([area])


def test_normalise_shapes_reorders_crossed_corners():
    (shape,) = normalise_shapes(np.array([shapely.Polygon([(10, 0), (10, 20), (20, 10), (0, 10)])]))
    assert shape.equals(DIAMOND)


def test_normalise_shapes_gives_none_for_boxes_and_lines():
    flat = shapely.Polygon([(0, 0), (5, 5), (9, 9)])
    shapes = [shapely.box(0, 0, 5, 5), shapely.LineString([(0, 0), (5, 5)]), flat, None]
    assert normalise_shapes(np.array(shapes)).tolist() == [None] * 4


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([None] * 5, "box"),
        ([None] * 9 + [DIAMOND], "box"),
        (to_rectangle_shapes(np.array([[0, 0, 20, 10, 0.04]])), "box"),
        ([None, None, DIAMOND], "rotated"),
        ([DIAMOND.segmentize(1)], "rotated"),
        ([DISC, DISC, DIAMOND], "polygon"),
    ],
)
def test_infer_geometry_names_how_most_shapes_were_drawn(shapes, expected):
    assert infer_geometry(np.array(shapes, object)) == expected
