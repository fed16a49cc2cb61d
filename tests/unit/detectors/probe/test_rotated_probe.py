"""A probe for rotated boxes, on rows of ships whose labels are longer than their masks."""

import numpy as np
import pytest

from alround.core.scenes import Tile
from alround.detectors.probe.box_coding import ROTATED
from alround.detectors.probe.examples import BACKGROUND, build_examples
from alround.detectors.probe.training import train_probe
from alround.geometry.instances import compute_iou
from alround.geometry.rectangles import compute_rectangle_iou, to_rectangle_shapes
from alround.geometry.windows import TileView, Window
from testkit.masks import make_masked_proposals
from testkit.shapes import make_instances

TILE = Tile(None, None, TileView.from_window(Window(0, 0, 240, 240)))
NO_BOXES = np.zeros((0, 4))


def make_labelled_tile(angle):
    """Of 12 parallel proposals that are 2 px apart, the first 8 are ships."""
    offsets = np.arange(-6, 6) * 14 * np.exp(1j * (angle + np.pi / 2)) + 120 + 120j
    rectangles = np.array([[z.real, z.imag, 70, 12, angle] for z in offsets])
    ship_mask = np.arange(12) < 8
    noise = np.random.default_rng(0).normal(0, 0.2, (12, 16))
    proposals = make_masked_proposals(
        to_rectangle_shapes(rectangles), TILE.view, 1, embeddings=ship_mask[:, None] + noise
    )
    return proposals, make_instances(to_rectangle_shapes(rectangles[:8] * [1, 1, 1.3, 1, 1]))


@pytest.fixture(scope="module")
def probe():
    tiles = map(make_labelled_tile, np.linspace(0.1, 3, 8))
    return train_probe([build_examples(*tile, NO_BOXES, 100, 0, ROTATED) for tile in tiles], 1, 0)


@pytest.mark.parametrize("angle", [0, np.pi / 4, np.pi / 2, 2.4])
def test_rotated_probe_detects_and_corrects_each_moored_ship(probe, angle):
    proposals, labels = make_labelled_tile(angle)
    detections = probe.detect(TILE, proposals, min_confidence=0.5)
    assert len(detections.xyxy) == 8
    assert compute_iou(labels, detections).max(axis=1).min() > 0.83  # a proposal has 1 / 1.3


def test_upright_label_of_a_diagonal_ship_is_not_background():
    proposals, labels = make_labelled_tile(np.pi / 4)
    examples = build_examples(proposals, labels.reduce_to("box"), NO_BOXES, 100, 0, ROTATED)
    assert (examples.classes[:8] != BACKGROUND).all()
    assert examples.ious[:8].min() > 0.5


def test_decoded_deltas_give_the_encoded_rectangles():
    rng = np.random.default_rng(0)
    proposals = rng.uniform([50, 50, 20, 20, -3], [150, 150, 26, 26, 3], (50, 5))
    targets = proposals + rng.uniform(-3, 3, (50, 5))
    decoded = ROTATED.decode_deltas(proposals, ROTATED.encode_deltas(proposals, targets), TILE.view)
    assert np.allclose(compute_rectangle_iou(decoded, targets).diagonal(), 1)
