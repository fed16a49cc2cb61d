import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alround.core.tile_table import Tiling
from alround.geometry.boxes import clip_boxes, compute_areas
from alround.geometry.seams import merge_seams
from alround.geometry.windows import Window
from testkit.factories import build_tile_table, make_boxes, make_scene


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 16, 50]), st.sampled_from([20, 45, 160]))
def test_merge_seams_reconstructs_each_object_once(seed, overlap_px, cell_px):
    rng = np.random.default_rng(seed)
    scene = Window(0, 0, 330, 325)
    cells = np.array(
        [
            [x, y, x + cell_px, y + cell_px]
            for x in range(0, scene.width - cell_px, cell_px)
            for y in range(0, scene.height - cell_px, cell_px)
        ]
    )
    objects_xyxy = cells + rng.integers(1, 4, cells.shape) * [1, 1, -1, -1]
    table = build_tile_table([make_scene("a", scene.width, scene.height)], Tiling(100, overlap_px))
    tiles = []
    for window in map(Window._make, table.windows.tolist()):
        clipped_xyxy = clip_boxes(objects_xyxy, window.xyxy)
        visible_xyxy = clipped_xyxy[compute_areas(clipped_xyxy) > 0]
        tiles.append((window, make_boxes(visible_xyxy, rng.random(len(visible_xyxy)))))

    merged, _ = merge_seams(scene, tiles)

    assert sorted(merged.xyxy.tolist()) == sorted(objects_xyxy.tolist())


def test_merge_seams_merges_only_same_class_boxes_of_different_tiles():
    left_boxes = make_boxes([[70, 10, 90, 30], [71, 11, 90, 30]], [0.5, 0.4])
    right_boxes = make_boxes([[70, 10, 90, 29], [70, 10, 90, 30]], [0.9, 0.8], [0, 1])
    tiles = [(Window(0, 0, 100, 100), left_boxes), (Window(60, 0, 100, 100), right_boxes)]
    merged, source_indices = merge_seams(Window(0, 0, 160, 100), tiles)
    assert source_indices.tolist() == [1, 2, 3]
    assert merged.scores.tolist() == [0.4, 0.9, 0.8]
