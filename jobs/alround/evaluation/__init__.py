"""Average precision, cross-validation folds and calibration."""
