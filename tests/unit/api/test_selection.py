import numpy as np
import pytest

from alround import api

# The direction of the embedding of each tile's only proposal.
CLUSTERS = [0, 0, 0, 1, 1, 2]
POOL = [api.Proposals.of([[0, 0, 9, 9]], [0.5], np.eye(3)[[cluster]]) for cluster in CLUSTERS]
CONFIDENT = api.Boxes([[0, 0, 9, 8]], [1], [0])
UNCERTAIN = api.Boxes([[0, 0, 9, 8]], [0.5], [0])


def test_ocds_selects_one_tile_of_each_cluster():
    assert [CLUSTERS[index] for index in api.ocds(POOL, 3)] == [0, 1, 2]


def test_ocds_skips_a_covered_cluster():
    (index,) = api.ocds(POOL, 1, covered=POOL[:1])
    assert CLUSTERS[index] == 1


def test_ocds_selects_the_tile_with_the_uncertain_detection():
    assert api.ocds(POOL[2:4], 1, detections=[CONFIDENT, UNCERTAIN]) == [1]
    assert api.ocds(POOL[2:4], 1, detections=[UNCERTAIN, CONFIDENT]) == [0]


def test_ocds_accepts_empty_detections():
    assert len(api.ocds(POOL, 2, detections=[api.Boxes([], [], [])] * len(POOL))) == 2


def test_fdsu_is_higher_for_lower_confidence():
    assert api.fdsu(UNCERTAIN, POOL[0]) > api.fdsu(CONFIDENT, POOL[0])


def test_dsbs_returns_the_box_of_the_matching_proposal():
    assert api.dsbs(CONFIDENT, POOL[0]).xyxy.tolist() == [[0, 0, 9, 9]]


@pytest.mark.parametrize(
    ("detections", "expected_message"),
    [
        (api.Boxes([[0, 0, 9, 8]], [50], [0]), "scores from 0 to 1"),
        (api.Boxes([[9, 9, 2, 2]], [1], [0]), "left, top, right, bottom"),
        (api.Boxes([0, 0, 9, 8], [1], [0]), r"\(N, 4\) boxes"),
    ],
)
def test_fdsu_rejects_malformed_detections(detections, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        api.fdsu(detections, POOL[0])
