"""Reads and renders pixels with GDAL, in isolated subprocesses."""
