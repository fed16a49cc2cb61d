"""The stages of a round. Each takes values and returns values, and calls no later stage."""
