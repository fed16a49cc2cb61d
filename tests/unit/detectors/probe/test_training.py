"""Probe training and inference on synthetic embeddings."""

from dataclasses import astuple

import numpy as np
import pytest

from alround.core.scenes import Tile
from alround.detectors.probe.examples import build_examples, build_pseudo_examples
from alround.detectors.probe.training import train_probe
from alround.geometry.boxes import compute_iou
from alround.geometry.windows import TileView, Window
from testkit.factories import make_boxes, make_proposals

TILE = Tile(None, None, TileView.from_window(Window(0, 0, 320, 320)))
NO_BOXES = np.zeros((0, 4))
GRID_XYXY = np.array(
    [[x, y, x + 20, y + 20] for x in range(20, 300, 50) for y in range(20, 300, 50)]
)
PROPOSAL_COUNT = len(GRID_XYXY)
EMBEDDING_SIZE = 24


def make_labelled_tile(seed):
    """Return proposals of two classes and background, and labels 3 px wider on each side."""
    rng = np.random.default_rng(seed)
    classes = rng.choice([0, 1, 2], PROPOSAL_COUNT, p=[0.2, 0.1, 0.7])  # 2 is background
    noise = rng.normal(0, 0.3, (PROPOSAL_COUNT, EMBEDDING_SIZE))
    embeddings = np.repeat(np.eye(3)[classes], 8, axis=1) + noise
    labels = make_boxes(GRID_XYXY + np.array([-3, 0, 3, 0]), classes=classes).take(classes < 2)
    return make_proposals(GRID_XYXY, embeddings=embeddings), labels


def make_shifted_proposals(labelled_signal):
    """Return class 0 objects with a feature that no label has, plus some of the labelled one."""
    embeddings = np.random.default_rng(0).normal(0, 0.3, (PROPOSAL_COUNT, EMBEDDING_SIZE))
    embeddings[:, :8] += labelled_signal
    embeddings[:, 16:] += 2 * np.array([1, -1] * 4)
    return make_proposals(GRID_XYXY, embeddings=embeddings)


def has_same_weights(probe_a, probe_b):
    return all(map(np.array_equal, astuple(probe_a), astuple(probe_b)))


@pytest.fixture(scope="module")
def examples():
    return [build_examples(*make_labelled_tile(seed), NO_BOXES, 100, 0) for seed in range(8)]


@pytest.fixture(scope="module")
def probe(examples):
    return train_probe(examples, class_count=2, seed=0)


@pytest.fixture(scope="module")
def three_class_probe(examples):
    """A probe whose class 2 has no examples."""
    return train_probe(examples, class_count=3, seed=0)


@pytest.fixture(scope="module")
def self_trained_probe(examples, probe):
    proposals = make_shifted_proposals(labelled_signal=1)
    pseudo_labels = probe.detect(TILE, proposals, min_confidence=0.4)
    pseudo_examples = build_pseudo_examples(proposals, pseudo_labels, 100, 0)
    return train_probe(examples, 2, 0, [pseudo_examples] * 8)


@pytest.fixture(scope="module")
def validation_result(three_class_probe):
    """The labels of a tile outside the training set, and its confident detections."""
    proposals, labels = make_labelled_tile(99)
    detections = three_class_probe.detect(TILE, proposals)
    return labels, detections.take(detections.scores > 0.5)


def test_probe_detects_each_object_with_its_class(validation_result):
    labels, detections = validation_result
    detection_indices = compute_iou(labels.xyxy, detections.xyxy).argmax(axis=1)
    assert len(detections.xyxy) == len(labels.xyxy)
    assert np.array_equal(detections.classes[detection_indices], labels.classes)


def test_probe_regresses_boxes_towards_labels(validation_result):
    labels, detections = validation_result
    # The proposals have IoU 20 / 26 = 0.77.
    assert compute_iou(labels.xyxy, detections.xyxy).max(axis=1).min() > 0.85


def test_probe_never_predicts_class_without_examples(three_class_probe):
    proposals, _ = make_labelled_tile(99)
    assert 2 not in three_class_probe.detect(TILE, proposals).classes


def test_probe_detects_nothing_without_proposals(three_class_probe):
    proposals = make_proposals([], embeddings=np.zeros((0, EMBEDDING_SIZE)))
    assert len(three_class_probe.detect(TILE, proposals).xyxy) == 0


def test_self_training_extends_class_to_unlabelled_features(probe, self_trained_probe):
    proposals = make_shifted_proposals(labelled_signal=0)

    def compute_recall(detector):
        detections = detector.detect(TILE, proposals, min_confidence=0.5)
        return (detections.classes == 0).sum() / PROPOSAL_COUNT

    assert compute_recall(probe) < 1 / 3
    assert compute_recall(self_trained_probe) > 2 / 3


def test_self_training_does_not_change_box_regressor(probe, self_trained_probe):
    assert np.array_equal(probe.box_weight, self_trained_probe.box_weight)


def test_training_with_same_seed_gives_same_weights(examples, probe):
    assert has_same_weights(probe, train_probe(examples, class_count=2, seed=0))


def test_training_with_different_seed_gives_different_weights(examples, probe):
    assert not has_same_weights(probe, train_probe(examples, class_count=2, seed=1))


@pytest.fixture(scope="module")
def partly_searched_examples():
    """Tiles 0 and 1 have labels of both classes. The other 14 lack those of class 1."""
    examples = []
    for seed in range(16):
        proposals, labels = make_labelled_tile(seed)
        labels = labels.take((labels.classes == 0) | (seed < 2))
        examples.append(build_examples(proposals, labels, NO_BOXES, 100, 0))
    return examples


def compute_class_recall(probe, class_index):
    detected_count = object_count = 0
    for proposals, labels in map(make_labelled_tile, range(100, 110)):
        detections = probe.detect(TILE, proposals, min_confidence=0.5)
        label_xyxy = labels.xyxy[labels.classes == class_index]
        ious = compute_iou(label_xyxy, detections.xyxy[detections.classes == class_index])
        detected_count += (ious > 0.5).any(axis=1).sum()
        object_count += len(label_xyxy)
    return detected_count / object_count


def test_training_without_searched_masks_learns_unlabelled_objects_as_background(
    partly_searched_examples,
):
    assert compute_class_recall(train_probe(partly_searched_examples, 2, 0), 1) < 0.3


def test_training_does_not_learn_unsearched_class_as_background(partly_searched_examples):
    searched_masks = np.array([[True, seed < 2] for seed in range(16)])
    probe = train_probe(partly_searched_examples, 2, 0, searched_masks=searched_masks)
    assert compute_class_recall(probe, 0) > 0.9
    assert compute_class_recall(probe, 1) > 0.9


def test_training_with_every_class_searched_gives_default_weights(examples, probe):
    searched_masks = np.ones((len(examples), 2), bool)
    assert has_same_weights(probe, train_probe(examples, 2, 0, searched_masks=searched_masks))


def test_training_returns_none_with_too_few_objects():
    proposals, labels = make_labelled_tile(0)
    examples = build_examples(proposals, labels.take([0]), NO_BOXES, 100, 0)
    assert train_probe([examples], class_count=2, seed=0) is None
