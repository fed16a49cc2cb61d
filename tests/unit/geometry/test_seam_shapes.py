import numpy as np
import pytest
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st

from alround.core.tile_table import Tiling
from alround.geometry.instances import Instances
from alround.geometry.polygons import is_quadrilateral
from alround.geometry.rectangles import to_rectangle_shapes
from alround.geometry.rings import compute_quadrilaterals
from alround.geometry.seams import merge_seams
from alround.geometry.windows import Window
from testkit.factories import build_tile_table, make_scene
from testkit.shapes import compute_matched_ious, cut_pieces, make_instances

SCENE = Window(0, 0, 300, 290)
LEFT, RIGHT = Window(0, 0, 100, 100), Window(100, 0, 100, 100)
SEEDS = st.integers(0, 2**32 - 1)
OVERLAPS_PX = st.sampled_from([0, 3, 32])


def make_rows(seed):
    """Return parallel rectangles of one class, 1 px apart, in a random direction."""
    rng = np.random.default_rng(seed)
    length, width, angle = rng.uniform(30, 180), rng.uniform(8, 20), rng.uniform(0, np.pi)
    offsets = 1j * np.arange(-4, 5) * (width + 1) * np.exp(1j * angle)
    centres = offsets + complex(*rng.uniform(135, 155, 2))
    rectangles = [(centre.real, centre.imag, length, width, angle) for centre in centres]
    return make_instances(to_rectangle_shapes(np.array(rectangles)))


def list_windows(overlap_px):
    table = build_tile_table([make_scene("a", *SCENE[2:])], Tiling(100, overlap_px))
    return list(map(Window._make, table.windows.tolist()))


def merge_pieces(objects, overlap_px, piece_kind):
    tiles = [(w, cut_pieces(objects, w, piece_kind)) for w in list_windows(overlap_px)]
    return merge_seams(SCENE, tiles)[0]


@settings(max_examples=20)
@given(SEEDS, OVERLAPS_PX, st.sampled_from(["clipped", "whole"]))
@example(309, 32, "clipped")  # a sliver at a grazing angle
def test_merge_seams_reconstructs_each_rotated_box_once(seed, overlap_px, piece_kind):
    objects = make_rows(seed)
    merged = merge_pieces(objects, overlap_px, piece_kind)
    assert len(merged.xyxy) == len(objects.xyxy)
    assert compute_matched_ious(objects, merged).min() > 0.99


@settings(max_examples=20)
@given(SEEDS, OVERLAPS_PX)
@example(6592799, 0)  # neighbours that are nearly parallel to a seam
@example(7, 3)  # a tip whose rectangle is upright in two tiles
def test_merge_seams_joins_rectangles_of_pieces_into_one_rectangle_each(seed, overlap_px):
    objects = make_rows(seed)
    merged = merge_pieces(objects, overlap_px, "rectangle")
    assert len(merged.xyxy) == len(objects.xyxy)
    assert is_quadrilateral(merged.to_polygons()).all()
    assert np.median(compute_matched_ious(objects, merged)) > 0.95


@settings(max_examples=20)
@given(SEEDS, OVERLAPS_PX)
def test_merge_seams_reconstructs_boxes_from_corners_inside_each_tile(seed, overlap_px):
    objects, tiles = make_rows(seed), []
    for window in list_windows(overlap_px):
        corners = compute_quadrilaterals(cut_pieces(objects, window, "whole"), window.xyxy)
        tiles.append((window, make_instances(shapely.polygons(corners))))
    merged, _ = merge_seams(SCENE, tiles)
    assert len(merged.xyxy) == len(objects.xyxy)
    assert compute_matched_ious(objects, merged).min() > 0.95


@settings(max_examples=20)
@given(st.floats(60, 230), st.floats(60, 230), OVERLAPS_PX)
def test_merge_seams_reconstructs_a_polygon_with_a_hole(x, y, overlap_px):
    centre = shapely.Point(x, y)
    objects = make_instances([centre.buffer(55).difference(centre.buffer(30))])
    merged = merge_pieces(objects, overlap_px, "clipped")
    assert len(merged.xyxy) == 1
    assert compute_matched_ious(objects, merged).min() > 0.99


def test_merge_seams_keeps_different_shapes_that_have_the_same_bounds():
    rising = shapely.Polygon([(70, 35), (95, 10), (98, 13), (73, 38)])
    falling = shapely.Polygon([(73, 10), (98, 35), (95, 38), (70, 13)])
    tiles = [(LEFT, make_instances([rising])), (Window(60, 0, 100, 100), make_instances([falling]))]
    assert len(merge_seams(Window(0, 0, 160, 100), tiles)[0].xyxy) == 2


def test_merge_seams_keeps_neighbours_that_each_tile_alone_has():
    upper = shapely.Polygon([(70, 10), (100, 40), (100, 52), (64, 16)])
    lower = shapely.Polygon([(100, 53), (130, 83), (124, 89), (100, 65)])
    tiles = [(LEFT, make_instances([upper])), (RIGHT, make_instances([lower]))]
    assert len(merge_seams(Window(0, 0, 200, 100), tiles)[0].xyxy) == 2


@pytest.mark.parametrize("tip_px", [0.15, 1, 4])
def test_merge_seams_joins_a_tip_to_its_object(tip_px):
    objects = make_instances([shapely.Point(80 + tip_px, 50).buffer(20, quad_segs=1)])
    tiles = [(window, cut_pieces(objects, window, "clipped")) for window in (LEFT, RIGHT)]
    merged, _ = merge_seams(Window(0, 0, 200, 100), tiles)
    assert merged.xyxy == pytest.approx(objects.xyxy)


def test_merge_seams_accepts_tiles_with_no_shapes():
    objects = make_instances([shapely.Point(50, 50).buffer(20, quad_segs=1)])
    merged, _ = merge_seams(SCENE, [(LEFT, objects), (RIGHT, Instances.concatenate())])
    assert merged.shapes.tolist() == objects.shapes.tolist()
