"""Runs tasks, actors and training groups on Ray or in this process."""
