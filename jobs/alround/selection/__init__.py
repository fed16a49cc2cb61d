"""FDSU, OCDS, DSBS and the holdout, as pure functions. docs/methods.md has the formulas."""
