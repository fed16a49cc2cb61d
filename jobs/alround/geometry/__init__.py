"""Boxes, polygons, windows, georeferencing and geometry on the sphere."""
