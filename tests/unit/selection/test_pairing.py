"""Suppression, DSBS and FDSU on diagonal ships that are moored side by side."""

import numpy as np
import pytest
import shapely

from alround.evaluation.average_precision import compute_ap50
from alround.geometry.instances import compute_iou
from alround.geometry.polygons import is_quadrilateral
from alround.geometry.rectangles import to_rectangle_shapes
from alround.geometry.windows import TileView, Window
from alround.selection.dsbs import select_distinct_proposals, suppress_duplicates, switch_boxes
from alround.selection.fdsu import compute_fdsu
from alround.selection.pairing import complete_shapes
from testkit.factories import make_boxes
from testkit.masks import make_masked_proposals
from testkit.shapes import make_instances

VIEW = TileView.from_window(Window(0, 0, 200, 200))
RECTANGLES = np.array([[80 + step, 120 - step, 110, 12, np.pi / 4] for step in range(0, 40, 9)])
SHIPS = make_instances(to_rectangle_shapes(RECTANGLES))
PROPOSALS = make_masked_proposals(SHIPS.shapes, VIEW, cell_px=1)


def test_suppression_keeps_ships_whose_bounds_overlap():
    assert len(suppress_duplicates(SHIPS.reduce_to("box")).xyxy) < 5
    assert len(suppress_duplicates(SHIPS).xyxy) == 5


def test_unclassified_prelabels_keep_ships_whose_bounds_overlap():
    assert len(select_distinct_proposals(PROPOSALS, np.ones(5, bool), 10, "rotated")) == 5


@pytest.mark.parametrize("geometry", ["rotated", "polygon"])
def test_upright_detection_takes_the_shape_of_its_proposal(geometry):
    completed = complete_shapes(SHIPS.reduce_to("box"), PROPOSALS, geometry)
    assert compute_iou(completed, SHIPS).diagonal().min() > 0.85


def test_detection_with_no_proposal_stays_upright():
    assert complete_shapes(make_boxes([0, 0, 9, 9]), PROPOSALS, "rotated").shapes.tolist() == [None]


def test_detector_keeps_its_own_rotated_boxes():
    assert complete_shapes(SHIPS, PROPOSALS, "rotated").shapes.tolist() == SHIPS.shapes.tolist()


def test_polygon_detections_become_rectangles_in_rotated_geometry():
    discs = make_instances([shapely.Point(50, 50).buffer(20)])
    assert is_quadrilateral(complete_shapes(discs, PROPOSALS, "rotated").shapes).all()


def test_dsbs_gives_a_rotated_detection_its_proposals_rectangle():
    short = make_instances(to_rectangle_shapes(RECTANGLES * [1, 1, 0.7, 1, 1]))
    switched = switch_boxes(short, PROPOSALS, geometry="rotated")
    assert compute_iou(switched, SHIPS).diagonal().min() > 0.85


def test_wrong_angle_with_the_same_bounds_is_uncertain_and_incorrect():
    mirrored = make_instances(to_rectangle_shapes(RECTANGLES * [1, 1, 1, 1, -1]))
    assert compute_fdsu(mirrored, PROPOSALS) > 3 * compute_fdsu(SHIPS, PROPOSALS)
    assert compute_ap50([(SHIPS, np.zeros((0, 4)), mirrored)]) == 0


def test_adjacent_detections_do_not_take_one_proposal():
    proposals = make_masked_proposals([shapely.box(40, 40, 100, 80)], VIEW)
    detections = make_boxes([[40, 40, 100, 64], [40, 56, 100, 80]])
    assert complete_shapes(detections, proposals, "rotated").xyxy[1].tolist() == [40, 56, 100, 80]


def test_polygon_geometry_keeps_a_detectors_polygons_and_outlines_its_boxes():
    detections = make_instances([SHIPS.shapes[0].buffer(1), SHIPS.shapes[4]])
    completed = complete_shapes(detections, PROPOSALS, "polygon")
    assert (completed.shapes == detections.shapes).tolist() == [True, False]
