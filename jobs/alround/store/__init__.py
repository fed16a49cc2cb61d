"""Schemas, readers and writers of the files in a project and its cache."""
