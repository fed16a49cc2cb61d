"""`alround simulate`."""
