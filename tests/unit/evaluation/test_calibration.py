import numpy as np
import pytest

from alround.evaluation.calibration import apply_temperature, calibrate, evaluate_gate


def make_calibrated_sample(detection_count, seed=0):
    rng = np.random.default_rng(seed)
    confidences = rng.random(detection_count)
    return confidences, rng.random(detection_count) < confidences


def make_overconfident_sample(detection_count, seed, temperature):
    confidences, correct_mask = make_calibrated_sample(detection_count, seed)
    return apply_temperature(confidences, temperature), correct_mask


@pytest.fixture(scope="module")
def overconfident_folds():
    return [make_overconfident_sample(900, seed, temperature=1 / 2) for seed in range(3)]


def test_gate_passes_calibrated_confidences():
    assert evaluate_gate(*make_calibrated_sample(500)).open


def test_gate_fails_without_detections():
    assert not evaluate_gate(*make_calibrated_sample(0)).open


@pytest.mark.parametrize("factor", [np.nan, 100])
def test_gate_fails_nan_or_percentage_confidences(factor):
    confidences, correct_mask = make_calibrated_sample(500)
    assert not evaluate_gate(confidences * factor, correct_mask).open


def test_gate_detects_overconfidence_among_many_low_confidence_detections():
    rng = np.random.default_rng(0)
    confidences = np.r_[np.full(9700, 0.01), rng.uniform(0.9, 1, 300)]
    gate = evaluate_gate(confidences, rng.random(10_000) < np.minimum(confidences, 0.6))
    assert not gate.open
    assert gate.confident == 300
    assert gate.calibration_error > 0.25


def test_gate_fails_calibrated_but_constant_confidence():
    gate = evaluate_gate(np.full(500, 0.6), np.arange(500) % 5 < 3)
    assert not gate.open
    assert gate.calibration_error == 0
    assert gate.auc == 0.5


@pytest.mark.parametrize(("correct", "expected_auc"), [(True, 1), (False, 0)])
def test_gate_auc_is_defined_with_one_outcome_only(correct, expected_auc):
    assert evaluate_gate(np.full(200, 0.9), np.full(200, correct)).auc == expected_auc


def test_gate_tolerates_sampling_noise():
    gates = [evaluate_gate(*make_calibrated_sample(500, seed)) for seed in range(200)]
    assert np.mean([gate.open for gate in gates]) >= 0.98


def test_gate_fails_nearly_all_overconfident_samples():
    gates = [evaluate_gate(*make_overconfident_sample(500, seed, 0.33)) for seed in range(200)]
    assert np.mean([gate.open for gate in gates]) <= 0.02


def test_calibrate_corrects_overconfidence(overconfident_folds):
    temperature, gate = calibrate(overconfident_folds)
    assert temperature == pytest.approx(2, abs=0.25)
    assert gate.open


def test_calibrate_does_not_scale_fold_by_temperature_fitted_on_it(overconfident_folds):
    _, gate = calibrate(overconfident_folds[:1])
    assert not gate.open


def test_calibrate_without_folds_returns_temperature_one():
    temperature, _ = calibrate([])
    assert temperature == 1
