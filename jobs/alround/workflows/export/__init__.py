"""`alround export`."""
