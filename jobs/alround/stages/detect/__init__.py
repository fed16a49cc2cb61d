"""Stage 4: train the detector on all the labels, and evaluate it."""
