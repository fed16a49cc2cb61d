"""Stage 7: write the tiles, pre-labels and task files that annotators open."""
