"""Runs a detector over the entire archive, and publishes each object once.

chunks.py            divides scenes into chunks, and finds those that are cached
merging.py           tiles -> each chunk's detections, with tile seams merged
partitions.py        chunks -> output files, and the overlapping chunks that each needs
detection_files.py   merges across scenes, adds the scenes' columns, and writes GeoParquet
"""
