"""Finds the proposals, and so the tiles, that most resemble a class's known objects."""
