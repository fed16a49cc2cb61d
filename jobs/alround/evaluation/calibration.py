"""Temperature scaling, and the calibration gate: whether confidence is fit for ranking tiles."""

from collections.abc import Sequence

import numpy as np

from alround.arrays import Array
from alround.core.detector_record import Gate

# Detections below this are so numerous that they would dominate the calibration error.
MIN_CALIBRATION_CONFIDENCE = 0.25
# The same threshold for the AUC and the reliability diagram.
MIN_RANKING_CONFIDENCE = 0.02
MIN_CONFIDENT_COUNT = 100
MAX_CALIBRATION_ERROR = 0.05
MIN_AUC = 0.65
CALIBRATION_BIN_COUNT = 5
DIAGRAM_BIN_COUNT = 8
TEMPERATURE_BOUNDS = (0.25, 8)
MIN_COUNT_PER_OUTCOME = 10


def apply_temperature(confidences: Array, temperature: float) -> Array:
    """Return float64 confidences whose logits are divided by `temperature`."""
    probabilities = confidences.clip(1e-7, 1 - 1e-7).astype(float)
    return np.asarray(1 / (1 + ((1 - probabilities) / probabilities) ** (1 / temperature)))


def fit_temperature(confidences: Array, correct_mask: Array) -> float:
    """Return the temperature that minimises log loss, or 1 with too few of either outcome."""
    from scipy.optimize import minimize_scalar

    if min(correct_mask.sum(), (~correct_mask).sum()) < MIN_COUNT_PER_OUTCOME:
        return 1.0

    def compute_log_loss(temperature: float) -> float:
        probabilities = apply_temperature(confidences, temperature)
        likelihoods = np.where(correct_mask, probabilities, 1 - probabilities)
        return float(-np.log(likelihoods.clip(min=1e-12)).mean())

    return round(float(minimize_scalar(compute_log_loss, bounds=TEMPERATURE_BOUNDS).x), 2)


def calibrate(folds: Sequence[tuple[Array, Array]]) -> tuple[float, Gate]:
    """Return the temperature and the gate, from each fold's confidences and true-positive mask.

    The temperature is fitted on all folds. The gate evaluates each fold at a temperature that is
    fitted on the other folds.
    """
    folds = [(np.zeros(0), np.zeros(0, bool)), *folds]  # np.concatenate needs at least one
    confidences, correct_mask = map(np.concatenate, zip(*folds, strict=True))
    fold_indices = np.repeat(np.arange(len(folds)), [len(mask) for _, mask in folds])
    scaled_confidences = np.empty(len(confidences))
    for fold_index in range(len(folds)):
        fold_mask = fold_indices == fold_index
        temperature = fit_temperature(confidences[~fold_mask], correct_mask[~fold_mask])
        scaled_confidences[fold_mask] = apply_temperature(confidences[fold_mask], temperature)
    gate = evaluate_gate(scaled_confidences, correct_mask)
    return fit_temperature(confidences, correct_mask), gate


def evaluate_gate(confidences: Array, correct_mask: Array) -> Gate:
    """Return the gate, which passes if enough confidences are calibrated and discriminative."""
    if not ((confidences >= 0) & (confidences <= 1)).all():
        return Gate(open=False, reason="confidences are not all between 0 and 1")
    reliability = _compute_reliability_diagram(confidences, correct_mask)
    confident_mask = confidences >= MIN_CALIBRATION_CONFIDENCE
    confident_count = int(confident_mask.sum())
    if confident_count < MIN_CONFIDENT_COUNT:
        reason = (
            f"{confident_count} confident detections are too few to evaluate; "
            f"the minimum is {MIN_CONFIDENT_COUNT}"
        )
        return Gate(open=False, reason=reason, confident=confident_count, reliability=reliability)

    error = _compute_calibration_error(confidences[confident_mask], correct_mask[confident_mask])
    auc = _compute_auc(confidences, correct_mask)
    if error > MAX_CALIBRATION_ERROR:
        reason = f"calibration error {error} is over {MAX_CALIBRATION_ERROR}"
    elif auc < MIN_AUC:
        reason = f"confidence does not rank detections: AUC {auc} is under {MIN_AUC}"
    else:
        reason = f"calibration error {error}, AUC {auc}"
    return Gate(
        open=error <= MAX_CALIBRATION_ERROR and auc >= MIN_AUC,
        reason=reason,
        calibration_error=error,
        auc=auc,
        confident=confident_count,
        reliability=reliability,
    )


def _compute_calibration_error(confidences: Array, correct_mask: Array) -> float:
    """Return the expected calibration error over equal-count bins, less sampling noise."""
    excess_error = 0.0
    order = np.argsort(confidences, kind="stable")
    for bin_members in np.array_split(order, CALIBRATION_BIN_COUNT):
        probabilities = confidences[bin_members]
        # The mean absolute deviation of a perfectly calibrated detector's true-positive count.
        noise = np.sqrt(2 / np.pi * (probabilities * (1 - probabilities)).sum())
        excess_error += abs(correct_mask[bin_members].sum() - probabilities.sum()) - noise
    return round(max(0.0, float(excess_error) / len(confidences)), 3)


def _compute_auc(confidences: Array, correct_mask: Array) -> float:
    from scipy.stats import mannwhitneyu

    # The threshold is lowered if it would drop all false positives.
    threshold = min(MIN_RANKING_CONFIDENCE, confidences[~correct_mask].max(initial=0))
    ranked_mask = confidences >= threshold
    # SciPy sums the ranks in the input's dtype, and float32 would round large sums.
    positives = confidences[ranked_mask & correct_mask].astype(float)
    negatives = confidences[ranked_mask & ~correct_mask].astype(float)
    if not (len(positives) and len(negatives)):
        return float(len(positives) > 0)
    # The p-value is unused, and the exact method is slow.
    u_statistic = mannwhitneyu(positives, negatives, method="asymptotic").statistic
    return round(float(u_statistic / (len(positives) * len(negatives))), 3)


def _compute_reliability_diagram(
    confidences: Array, correct_mask: Array
) -> list[tuple[float, float, int]]:
    """Return (mean confidence, precision, detection count) for each non-empty bin."""
    bin_indices = (confidences * DIAGRAM_BIN_COUNT).astype(int).clip(max=DIAGRAM_BIN_COUNT - 1)
    included_mask = confidences >= MIN_RANKING_CONFIDENCE
    diagram = []
    for bin_index in np.unique(bin_indices[included_mask]):
        bin_mask = included_mask & (bin_indices == bin_index)
        mean_confidence = round(float(confidences[bin_mask].mean()), 3)
        precision = round(float(correct_mask[bin_mask].mean()), 3)
        diagram.append((mean_confidence, precision, int(bin_mask.sum())))
    return diagram
