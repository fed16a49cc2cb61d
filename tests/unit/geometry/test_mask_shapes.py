import numpy as np
import pytest
import shapely

from alround.geometry.mask_runs import decode_runs
from alround.geometry.rectangles import compute_rectangle_iou, to_rectangle_shapes
from alround.geometry.windows import TileView, Window
from testkit.masks import encode_masks, make_masked_proposals

VIEW = TileView.from_window(Window(0, 0, 200, 120))
RECTANGLES = np.array([[100, 60, 80, 20, angle] for angle in np.linspace(0, 3, 16)])


@pytest.mark.parametrize("seed", range(5))
def test_decoded_runs_redraw_the_masks_that_pycocotools_encoded(seed):
    rng = np.random.default_rng(seed)
    densities = np.array([0.001, 0.02, 0.5, 0, 0.999, 1])[:, None, None]
    cells = rng.random((len(densities), 70, 90)) < densities
    redrawn = np.zeros_like(cells)
    for index, column, top, bottom in zip(
        *decode_runs(encode_masks(cells).counts, 70), strict=True
    ):
        redrawn[index, top:bottom, column] = True
    assert np.array_equal(redrawn, cells)


def test_mask_rectangles_recover_rectangles_at_any_angle():
    fitted = make_masked_proposals(to_rectangle_shapes(RECTANGLES), VIEW).get_shapes().rectangles
    assert compute_rectangle_iou(fitted, RECTANGLES).diagonal().min() > 0.88


def test_outlines_follow_concave_shapes_and_tile_edges():
    bent = shapely.LineString([(20, 20), (90, 90), (150, 20)]).buffer(10)
    shapes = np.array([bent, shapely.box(0, 0, 30, 120), shapely.Point(170, 80).buffer(20)])
    outlines = (
        make_masked_proposals(shapes, VIEW).get_shapes().trace_outlines(np.array([2, 0, 1, 0]))
    )
    expected = shapes[[2, 0, 1, 0]]
    errors = shapely.area(shapely.symmetric_difference(outlines, expected))
    assert (errors < 0.08 * shapely.area(expected)).all()


def test_outline_is_the_exterior_of_the_largest_component():
    ring = shapely.box(100, 20, 180, 100).difference(shapely.box(120, 40, 160, 80))
    proposals = make_masked_proposals([ring.union(shapely.box(10, 10, 20, 20))], VIEW)
    (outline,) = proposals.get_shapes().trace_outlines(np.array([0]))
    assert outline.area == pytest.approx(80 * 80, rel=0.02)


def test_single_cell_has_a_rectangle_and_an_outline_with_area():
    shapes = make_masked_proposals([shapely.box(10, 10, 12, 12)], VIEW).get_shapes()
    assert shapes.rectangles[0, 2:4].prod() > 0
    assert shapes.trace_outlines(np.array([0]))[0].area > 0
