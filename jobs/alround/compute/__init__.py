"""Runs tasks and models over tiles, through the cache."""
