import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from alround.evaluation.average_precision import compute_ap50, compute_mean_ap, match_detections
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.coco_writer import write_coco
from testkit.factories import make_boxes

BOX_A = [0, 0, 10, 10]
BOX_B = [20, 0, 30, 10]
BOX_C = [40, 0, 50, 10]
NO_BOXES = np.zeros((0, 4))


def make_random_sample(rng, label_count):
    corners = rng.uniform(0, 80, (label_count, 2))
    labels = make_boxes(np.hstack([corners, corners + 20]), None, rng.integers(0, 3, label_count))
    targets = labels.take(rng.integers(0, label_count, 20))
    xyxy = targets.xyxy + rng.normal(0, 2, (20, 4))
    scores = np.sort(rng.random(20))[::-1]
    return labels, NO_BOXES, make_boxes(xyxy, scores, targets.classes)


def build_coco(boxes_by_image):
    images = [AnnotatedImage("", 99, 99, boxes) for boxes in boxes_by_image]
    coco = COCO()
    coco.dataset = json.loads(write_coco(images, "abc", is_model_output=True))
    coco.createIndex()
    return coco


def test_match_detections_rejects_duplicates_and_wrong_classes():
    detections = make_boxes([BOX_A, BOX_A, BOX_B], [0.9, 0.8, 0.7], [0, 0, 1])
    matches = match_detections([(make_boxes([BOX_A, BOX_B]), NO_BOXES, detections)])
    assert matches.correct.tolist() == [True, False, False]


def test_match_detections_drops_false_positives_in_ignored_regions():
    detections = make_boxes([BOX_A, BOX_B, BOX_C], [0.9, 0.7, 0.6])
    matches = match_detections([(make_boxes([BOX_A]), np.array([BOX_C]), detections)])
    assert matches.confidence.tolist() == [0.9, 0.7]
    assert matches.correct.tolist() == [True, False]


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_matches_pycocotools(seed):
    rng = np.random.default_rng(seed)
    samples = [make_random_sample(rng, label_count) for label_count in rng.integers(1, 15, 8)]
    labels, _, detections = zip(*samples, strict=True)
    evaluation = COCOeval(build_coco(labels), build_coco(detections), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    expected = 100 * evaluation.stats[:2]
    assert [compute_mean_ap(samples), compute_ap50(samples)] == pytest.approx(expected, abs=0.15)


def test_ap50_matches_worked_example():
    # True, false, then true positive: precision is 1 up to recall 0.5, and 2/3 above it.
    detections = make_boxes([BOX_A, BOX_C, BOX_B], [0.9, 0.8, 0.7])
    expected = round(100 * (51 + 50 * 2 / 3) / 101, 1)
    assert compute_ap50([(make_boxes([BOX_A, BOX_B]), NO_BOXES, detections)]) == expected


def test_ap50_counts_more_than_100_detections_per_tile():
    boxes = make_boxes([[left, 0, left + 10, 10] for left in range(0, 6000, 20)])
    assert compute_ap50([(boxes, NO_BOXES, boxes)]) == 100


def test_ap50_is_none_without_labels():
    assert compute_ap50([(make_boxes([]), NO_BOXES, make_boxes([BOX_A]))]) is None


def test_weighted_ap_equals_the_ap_of_repeated_samples():
    box, other_box, no_boxes = [0, 0, 10, 10], [50, 50, 60, 60], np.zeros((0, 4))
    samples = [
        (make_boxes([box]), no_boxes, make_boxes([box], [0.9])),
        (make_boxes([]), no_boxes, make_boxes([box], [0.8])),
        (make_boxes([box, other_box]), no_boxes, make_boxes([box], [0.7])),
        (make_boxes([box]), no_boxes, make_boxes([other_box], [1])),
    ]
    counts = [2, 5, 1, 0]
    repeated = [sample for sample, count in zip(samples, counts, strict=True) for _ in range(count)]
    assert compute_ap50(samples, np.array(counts)[:, None]) == compute_ap50(repeated)
    assert compute_ap50(repeated) != compute_ap50(samples[:3])
