"""The HTML pages: a round report and simulation curves."""
