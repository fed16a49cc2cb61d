"""The controller framework, which is independent of the resource kinds that it serves."""
