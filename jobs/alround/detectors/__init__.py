"""The detectors that a round can train and run."""
