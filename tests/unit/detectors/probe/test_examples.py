import numpy as np

from alround.detectors.probe.examples import BACKGROUND, build_examples, build_pseudo_examples
from testkit.factories import make_boxes, make_proposals

GRID_XYXY = np.array(
    [[x, y, x + 20, y + 20] for x in range(20, 300, 50) for y in range(20, 300, 50)]
)
PROPOSALS = make_proposals(GRID_XYXY)


def test_sample_weights_represent_all_proposals_outside_ignored_regions():
    # Of 36 proposals, 1 is labelled and 5 are ignored, so 10 negatives represent 30.
    labels = make_boxes(GRID_XYXY[:1])
    examples = build_examples(PROPOSALS, labels, GRID_XYXY[1:6], max_count=10, seed=0)
    assert examples.classes.tolist() == [0] + [BACKGROUND] * 10
    assert examples.sample_weights.tolist() == [1] + [3] * 10


def test_pseudo_examples_contain_no_background():
    pseudo_labels = make_boxes(GRID_XYXY[:4] + 2, classes=[1] * 4)
    examples = build_pseudo_examples(PROPOSALS, pseudo_labels, max_count=2, seed=0)
    assert examples.classes.tolist() == [1, 1]
    assert examples.sample_weights.tolist() == [2, 2]


def test_pseudo_examples_are_empty_without_pseudo_labels():
    examples = build_pseudo_examples(PROPOSALS, make_boxes([]), max_count=2, seed=0)
    assert len(examples.sample_weights) == 0
