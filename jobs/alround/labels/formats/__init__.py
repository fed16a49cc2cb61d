"""Readers and writers of label formats. To add a format, start at the table in `readers.py`."""
