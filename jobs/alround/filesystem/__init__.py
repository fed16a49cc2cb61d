"""Local, cloud and HTTP file access. Use `location.Location`; `schemes.py` lists the backends."""
