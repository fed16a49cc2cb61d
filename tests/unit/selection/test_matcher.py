from dataclasses import replace

import numpy as np

from alround.selection.matcher_training import KnownObjects, Whitening, fit_matcher
from testkit.factories import make_boxes, make_proposals

KINDS = np.random.default_rng(0).normal(size=(20, 48))
TARGET, LOOKALIKE = KINDS[0], 0.8 * KINDS[0] + 0.6 * KINDS[1]
NO_BOXES = np.zeros((0, 4))


def make_tile(embeddings):
    xyxy = [[20 * index, 0, 20 * index + 10, 10] for index in range(len(embeddings))]
    return make_proposals(xyxy, embeddings=embeddings)


WHITENING = Whitening.fit([make_tile(KINDS[2:])])


def fit_target(*evidence):
    """Fit one example of class 1, whose tile also has an unmarked copy of it."""
    tile = make_tile([TARGET, TARGET, KINDS[2]])
    example = KnownObjects(tile, make_boxes(tile.xyxy[:1], classes=[1]), NO_BOXES, [])
    return fit_matcher([example, *evidence], [0, 1], WHITENING)


def test_matcher_detects_only_objects_like_the_example():
    detections = fit_target().detect(make_tile([*KINDS[2:], TARGET]))
    confident = detections.take(detections.scores > 0.5)
    assert (confident.xyxy.tolist(), confident.classes.tolist()) == ([[360, 0, 370, 10]], [1])


def test_empty_tile_lowers_the_score_of_its_false_match_only_if_it_was_searched():
    tile = make_tile([TARGET, LOOKALIKE])
    before, unsearched, after = (
        fit_target(*evidence).score_proposals(tile)[:, 0]
        for evidence in (
            [],
            [KnownObjects(make_tile([LOOKALIKE] * 5), make_boxes([]), NO_BOXES, [0])],
            [KnownObjects(make_tile([LOOKALIKE] * 5), make_boxes([]), NO_BOXES, [1])],
        )
    )
    assert np.array_equal(unsearched, before)
    assert np.isclose(after[0], before[0], atol=1e-4)
    assert after[1] < before[1] - 0.1


def test_matcher_prefers_the_size_of_the_example():
    tile = make_tile([TARGET, TARGET])
    sized = replace(tile, traits=tile.traits + np.array([[0], [1]], np.float32))
    same_size, other_size = fit_target().score_proposals(sized)[:, 0]
    assert same_size > other_size + 0.1


def test_matcher_accepts_a_tile_with_no_proposal():
    assert not len(fit_target().detect(make_tile(np.zeros((0, 48)))).xyxy)
